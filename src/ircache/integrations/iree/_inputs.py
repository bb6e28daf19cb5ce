"""Finds what decides IREE's result besides the IR, and what asks for a real compile.

The compiler is native code, so no recording sees the files that it opens. Instead, each text in
the flags and in the IR is tried as a path, and so is each text in the IR that those paths hold.
"""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

from ..._core.records import Bypass, BypassReason
from ..._core.switches import DISABLED, is_disabled
from ..._ir.strings import strings_in, texts_in
from ..._persistent.cache import PersistentCache, Step
from ..._persistent.key import host
from ..._persistent.key.parts import Part, Unkeyable
from ..._persistent.options import PersistentOptions
from ..._persistent.reads import tracing
from ..._persistent.reads.digests import file_digest
from ..._persistent.storage.memo import DiskMemo

T = TypeVar("T")

_WANTS_OUTPUT = Bypass(BypassReason.DISABLED, "dumps, remarks or reports need a real compile")

# These flags and passes write something besides the result. `--mlir-print-*` mostly sets a style.
_WRITES = re.compile(
    r"dump|(?<!mlir-)print|print-ir|stacktrace|remark|statistics|stats|timing|time-passes|view-"
    r"|reproducer|debugger|jit-debug|^debug|actions-to|keep-linker|list-|listing|snapshot|notify"
    r"|output-(file|path)|parameter-(export|splat)$|(export|splat)-param|^(o|h|help.*|version)$"
)
_WRITING_VARIABLES = (
    "IREE_PRESERVE_DYLIB_TEMP_FILES",
    "IREE_COMPILER_DEBUG_CONSTEVAL",
    "LLD_REPRODUCE",
)
# With these IREE starts or loads a program of the machine's, whose own reads are unknown.
_OTHER_PROGRAMS = re.compile(
    r"(iree-llvmcpu-link-embedded=(false|0)|iree-cuda-use-ptxas=(true|1)|.*-triple=wasm.*"
    r"|.*(linker-path|executables-with|load-plugin|plugin-path)=(?!<iree>).+|load=.+)",
    re.IGNORECASE,
)
_PROGRAM_VARIABLES = ("IREE_LLVM_EMBEDDED_LINKER_PATH", "IREE_LOAD_PLUGINS")
# A target in the IR can ask for the same.
_OTHER_LINKER = re.compile(rb'link_embedded"?\s*=\s*false|link_static"?\s*=\s*true|= "wasm\d')
# These flags name a folder whose files are read. Any option of a pass in a pipeline may do so.
_READS_FOLDER = re.compile(r"-(dir|from|pipeline)$")
_HOST_CPU = {"host", "native"}
# Each of these may stand beside a path in a flag's value or in a pass's options.
_SEPARATORS = ("['\"]", "[{}()]", ",", "^[^=]*=", "=", "@", r"\s")
_HEAD_SIZE = 4096


def options(name: str) -> PersistentOptions:
    """`Flags.parts` says when the CPU counts. The caller's current Location never does."""
    return PersistentOptions(name=name, host=False, locations=False)


def skip(cache: PersistentCache, bypass: Bypass, work: Callable[[], T]) -> T:
    """Count a bypass, and do only what IREE does without a cache."""
    step: Step[Any] = Step(list, lambda run: (run(work), bypass), list)
    return cast(T, cache.skip(step, bypass))


def package_folder() -> str:
    return os.path.dirname(str(sys.modules["iree.compiler"].__file__))


def expand(words: Iterable[str], outer: Sequence[str] = ()) -> Iterator[str]:
    """Put the words of each response file in its place. Raises `OSError` or `ValueError`."""
    for word in words:
        if word.startswith("@") and word not in outer:
            if not os.path.isfile(word[1:]):  # Reading a pipe would leave nothing for IREE.
                raise ValueError(f"the response file {word[1:]} is no regular file")
            with open(word[1:], encoding="utf-8-sig") as file:
                lexer = shlex.shlex(file.read(), posix=True)
            # Unlike a shell, LLVM has no comments, and a backslash escapes in any quotes.
            lexer.whitespace_split, lexer.commenters, lexer.escapedquotes = True, "", "'\""
            yield from expand(lexer, (*outer, word))
        else:
            yield word


class Flags:
    """The words of a command line that has no response file."""

    def __init__(self, words: Iterable[str]) -> None:
        self._words = list(words)
        self._values: list[tuple[str, str]] = []
        for before, word in zip(["", *self._words], self._words, strict=False):
            name, has_value, value = word.lstrip("-").partition("=")
            if word.startswith("-"):
                self._values.append((name, value if has_value else "true"))
            elif before.startswith("-") and "=" not in before:
                self._values.append((before.lstrip("-"), word))
            else:
                self._values.append(("", word))

    def bypass(self) -> Bypass | None:
        """A reason if caching is off, or the user wants what only a real compile gives."""
        if is_disabled():
            return DISABLED
        names = [name for name, value in self._values if value not in ("", "false")]
        for name, value in self._values:
            names += re.findall(r"([\w-]+)(?:[{(),]|$)", value) if "pipeline" in name else ()
        writes = any(map(_WRITES.search, names)) or any(map(os.getenv, _WRITING_VARIABLES))
        return _WANTS_OUTPUT if writes else None

    def parts(self, ir_texts: set[str], memo: DiskMemo) -> list[Part]:
        """All that decides the result for IR with these texts, but for that IR and the compiler.

        Raises:
            Unkeyable: The compile would start a program from outside IREE's package.
        """
        settings = [_respell(f"{name}={value}") for name, value in self._values]
        causes = filter(_OTHER_PROGRAMS.fullmatch, settings)
        if cause := next(causes, None) or next(filter(os.getenv, _PROGRAM_VARIABLES), None):
            raise Unkeyable(f"with {cause}, IREE runs a program whose reads ircache cannot see.")
        texts = {piece for _, value in self._values for piece in _pieces(value)}
        linker = os.path.join(package_folder(), "_mlir_libs", "iree-lld")
        folders = (_pieces(value) for name, value in self._values if _READS_FOLDER.search(name))
        texts = texts.union([linker], ir_texts, *map(_files_in, folders))
        with tracing.suspended():
            files = self._find_files(texts, memo)
        for recording in tracing.thread.recordings:
            for path in files:
                recording.files.may_name(path, is_argument=True)
        # IREE folds constants by running code for this machine's CPU, unless that is turned off.
        folds = dict(self._values).get("iree-opt-const-eval") != "false"
        return [
            Part("the flags", [_respell(word) for word in self._words]),
            Part("cpu", (folds or not texts.isdisjoint(_HOST_CPU)) and host.cpu()),
            Part("variable LLD_VERSION", os.getenv("LLD_VERSION")),
            *(Part(f"file {_respell(path)}", digest) for path, digest in files.items()),
        ]

    def _find_files(self, texts: set[str], memo: DiskMemo) -> dict[str, str]:
        """The digest of each file that a text names. The texts of those that hold IR are added."""
        searched = (value for name, value in self._values if name.endswith("search-path"))
        folders = {"", *(piece for value in searched for piece in _pieces(value))}
        files, pending = {}, set(texts)
        while pending:
            text = pending.pop()
            # Locations name Python files, which the compiler does not read.
            for path in (os.path.join(f, text) for f in folders if not text.endswith(".py")):
                if path not in files and os.path.isfile(path):
                    files[path] = file_digest(path, memo)
                    found = texts_of(_ir_in(path)) - texts
                    texts |= found
                    pending |= found
        return dict(sorted(files.items()))


def _respell(text: str) -> str:
    """Leave out where IREE is installed. Its files count by their contents."""
    return text.replace(package_folder(), "<iree>")


def _pieces(text: str) -> set[str]:
    pieces = {text}
    for separator in _SEPARATORS:
        pieces |= {part for piece in pieces for part in re.split(separator, piece)}
    return pieces


def _files_in(texts: set[str]) -> set[str]:
    """The paths in each folder that one of these texts names."""
    folders = filter(os.path.isdir, texts)
    return {os.path.join(folder, name) for folder in folders for name in os.listdir(folder)}


def _ir_in(path: str) -> bytes:
    """A file's content if it may be IR. Text has no zero, and a large archive has one early."""
    with open(path, "rb") as file:
        head = file.read(_HEAD_SIZE)
        return head + file.read() if head.startswith(b"ML\xefR") or b"\0" not in head else b""


def texts_of(ir: bytes) -> set[str]:
    """The strings of some IR, and the pieces of those that may be a pass's options."""
    if any(map(_OTHER_LINKER.search, texts_in(ir))):
        raise Unkeyable("a target in the IR asks for a linker whose reads ircache cannot see.")
    strings = strings_in(ir)
    strings = strings.union(*(_pieces(string) for string in strings if "=" in string))
    # A transform script may run a pass that reads a folder.
    return strings | _files_in(strings) if b"apply_registered_pass" in ir else strings
