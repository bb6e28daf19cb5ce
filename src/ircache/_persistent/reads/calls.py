"""What each intercepted call of the standard library means for a recording."""

import os
import re
import threading
from collections.abc import Iterable
from types import FrameType
from typing import TYPE_CHECKING, Any

from ..key.bytecode import names_of
from ..key.origins import STANDARD, USER, Origin, Origins
from ..options import PersistentOptions
from ..storage.stores import THREAD_PREFIX
from . import history
from .manifest import Changed, Read, Refusal, describe
from .observer import Observer, names_digest, variable_digest
from .packages import is_script, package_with

if TYPE_CHECKING:
    from .recording import Recording

# These parts of the standard library read files and variables for their own ends.
_OWN_MODULES = re.compile(
    r"(logging|tempfile|linecache|traceback|warnings|inspect|zipimport|sysconfig|platform|site|locale"
    r"|gettext|mimetypes|uuid|getpass|ctypes|importlib._bootstrap\w*|coverage|_?pydev\w*|debugpy|[bp]db)\b"
).match
_OWN_FUNCTIONS = re.compile(
    r"(realpath|makedirs|mkdir|_?rmtree\w*|which|get_terminal_size|_execute_child)$"
).match
_OWN_VARIABLES = re.compile(
    r"(PATH|HOME|TE?MP(DIR)?|USER(NAME)?|LO?G?NAME|LANG(UAGE)?|LC_\w+|COLUMNS|LINES|TERM|\w+_COLORS?"
    r"|_?PYTHON\w*)$"
).match
_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]{2,}$").match
# A status that one of these asks for is only an answer to whether the path exists.
_PROBES = re.compile(
    r"_?(l?exists|is_?(file|dir|link|symlink)|samefile|_samefile|_stat|_lexists)$"
).match


class CallLog:
    """Has a method for each intercepted function, which takes the caller's frame and the arguments.

    Attributes:
        variables: The digest of each variable that has been read, as it was at the start.
        assigned: For each variable that the body has set, whether only libraries did.
        imports: The names of the modules that the body has looked for.
    """

    def __init__(self, recording: "Recording", options: PersistentOptions) -> None:
        self.variables: dict[Read, str] = {}
        self.imports: set[str] = set()
        self._recording, self._files, self._origins = recording, recording.files, recording.origins
        self._ignore, self._has_depends_on = options.ignore, options.depends_on is not None
        self._environment = dict(os.environ)
        self._carried: dict[Read, str] = {}
        self.assigned: dict[str, bool] = {}
        self._is_copied_by_user = False
        # These are the instructions that are going through the whole environment.
        self._copiers: set[tuple[int, int]] = set()

    def reader(self, frame: FrameType | None) -> Origin | None:
        """The origin of the code that a call is for. None if it is the standard library's own."""
        while frame:
            origin = self._origins.of(frame.f_globals)
            if origin is not STANDARD:
                return origin
            module = str(frame.f_globals.get("__name__"))
            if _OWN_MODULES(module) or _OWN_FUNCTIONS(frame.f_code.co_name):
                return None
            frame = frame.f_back
        return USER

    def _read(self, aspect: str, frame: FrameType, path: Any, dir_fd: int | None = None) -> None:
        if _is_under(frame, "importlib.metadata", self._origins):
            if str(path).endswith("entry_points.txt"):
                return self._recording.note(("plugins",))
            if aspect != "content" or not os.path.isfile(path):
                return None
        if reader := self.reader(frame):
            self._files.read(aspect, path, reader, dir_fd)

    def _write(self, frame: FrameType, path: Any, dir_fd: int | None = None) -> None:
        is_scratch = _is_under(frame, "tempfile", self._origins)
        self._files.write(path, self.reader(frame), dir_fd, is_scratch)

    def open(
        self, frame: FrameType, file: Any = None, mode: str = "r", *_: Any, **options: Any
    ) -> None:
        if isinstance(file, int) or _is_under(frame, "tempfile", self._origins):
            return
        if "a" in mode:
            self._files.append(file)
        if "r" in mode or ("a" in mode and "+" in mode):
            self._read("content", frame, file)
        if "a" not in mode and set(mode) & set("wx+"):
            self._write(frame, file)

    def open_descriptor(
        self, frame: FrameType, path: Any, flags: int, mode: int = 0, *, dir_fd: int | None = None
    ) -> None:
        access = flags & os.O_ACCMODE
        if flags & os.O_APPEND:
            self._files.append(path, dir_fd)
        elif flags & os.O_TMPFILE != os.O_TMPFILE:
            if access != os.O_WRONLY and not flags & (os.O_TRUNC | os.O_EXCL):
                self._read("content", frame, path, dir_fd)
            if access != os.O_RDONLY:
                self._write(frame, path, dir_fd)

    def load(self, frame: FrameType, loader: object, path: Any) -> None:
        self._read("content", frame, path)

    def status(self, frame: FrameType, path: Any, *, dir_fd: int | None = None, **_: Any) -> None:
        """The whole status has a file's size and time, so for its caller the content counts."""
        asker = (
            frame.f_back if frame.f_code.co_name in ("stat", "lstat") and frame.f_back else frame
        )
        if not isinstance(path, int):
            self._read("kind" if _PROBES(asker.f_code.co_name) else "content", frame, path, dir_fd)

    def probe(
        self, frame: FrameType, path: Any, *_: Any, dir_fd: int | None = None, **__: Any
    ) -> None:
        self._read("kind", frame, path, dir_fd)

    def link_target(self, frame: FrameType, path: Any, *, dir_fd: int | None = None) -> None:
        while frame.f_back and frame.f_globals.get("__name__") == "posixpath":
            frame = frame.f_back  # The caller of `realpath` is the reader.
        self._read("link", frame, path, dir_fd)

    def made_path(self, frame: FrameType, text: str | bytes) -> None:
        self._files.made_path(text)

    def listing(self, frame: FrameType, path: Any = None) -> None:
        self._read("listing", frame, "." if path is None else path)

    def make_folder(
        self, frame: FrameType, path: Any, *_: Any, dir_fd: int | None = None, **__: Any
    ) -> None:
        if not os.access(path, os.F_OK, dir_fd=dir_fd):
            self._write(frame, path, dir_fd)

    def link(self, frame: FrameType, src: Any, dst: Any, *_: Any, **options: Any) -> None:
        self._read("content", frame, src, options.get("src_dir_fd"))
        self._write(frame, dst, options.get("dst_dir_fd", options.get("dir_fd")))

    def move(self, frame: FrameType, src: Any, dst: Any, **options: Any) -> None:
        self.link(frame, src, dst, **options)
        self._write(frame, src, options.get("src_dir_fd"))

    def remove(self, frame: FrameType, path: Any, *, dir_fd: int | None = None) -> None:
        self._write(frame, path, dir_fd)

    def working_folder(self, frame: FrameType) -> None:
        if self.reader(frame) and "." not in self._files.anchors:
            self._files.anchors.append(".")

    def variable(self, frame: FrameType, environment: object, key: Any) -> None:
        name, caller = os.fsdecode(key), _outside_mappings(frame)
        if (id(caller), caller.f_lasti) in self._copiers:
            return
        is_standard = self._origins.of(caller.f_globals) is STANDARD
        if not (is_standard and _OWN_VARIABLES(name)) and (reader := self.reader(caller)):
            self.add_variable(name, reader.package)

    def all_variables(self, frame: FrameType, environment: object) -> None:
        """A copy is no read. But its holder may look up the names or prefixes in its own code."""
        caller = _outside_mappings(frame)
        self._copiers.add((id(caller), caller.f_lasti))
        origin = self._origins.of(caller.f_globals)
        self._is_copied_by_user |= not origin.is_library
        if origin.package:
            outer = caller.f_back if caller.f_code.co_name.endswith(("comp>", "expr>")) else None
            for text in names_of((outer or caller).f_code).texts:
                if _VARIABLE(text) and not _OWN_VARIABLES(text):
                    self.add_variables(text)

    def may_name_variables(self, texts: Iterable[str], users_words: Iterable[str]) -> None:
        """Count the variables that may have been read unseen.

        Args:
            texts: Those of code that has not run, which a cache may have kept from running.
            users_words: All that the user's code may have looked up in a copy of the environment.
        """
        for text in texts:
            if _VARIABLE(text) and not _OWN_VARIABLES(text):
                self.add_variable(text, None)
        for word in users_words if self._is_copied_by_user else ():
            if word.isupper() and not _OWN_VARIABLES(word):
                self.add_variables(word) if _VARIABLE(word) else self.add_variable(word, None)

    def add_variable(self, name: str, package: str | None) -> None:
        if f"${name}" not in self._ignore:
            value = self._environment.get(name)
            self.variables["variable", name] = digest = variable_digest(value)
            if package is not None:
                history.of_package[package].variables[name] = digest
            if value and os.path.isabs(value) and f"${name}" not in self._files.anchors:
                self._files.anchors.insert(0, f"${name}")

    def add_variables(self, start: str) -> None:
        names = [name for name in self._environment if name.startswith(start)]
        if not any(f"${name}" in self._ignore for name in names):
            self.variables["variables", start] = names_digest(names, start)
        for name in names:
            self.add_variable(name, None)

    def carry(self, package: str) -> None:
        """Count the variables that a package has read in earlier recordings, as they were then."""
        for name, digest in history.of_package[package].variables.copy().items():
            if f"${name}" not in self._ignore:
                self._carried["variable", name] = digest

    def set_variable(self, frame: FrameType, key: Any, value: object = None) -> None:
        name, is_librarys = os.fsdecode(key), (self.reader(frame) or STANDARD).is_library
        self.assigned[name] = is_librarys and self.assigned.get(name, True)

    def finish(self, later: Observer) -> dict[Read, list[str]]:
        """The digests that each variable may have. Raises `Changed`."""
        found = {read: [digest] for read, digest in (self._carried | self.variables).items()}
        for read, digest in self.variables.items():
            if (now := later.observe(read)) != digest:
                names = [name for name in self.assigned if name.startswith(read[1])]
                if not names:
                    raise Changed(describe(read), repr(f"${read[1]}"))
                # A library that gives a variable its default does the same with it set or not.
                if all(self.assigned[name] and name not in self._environment for name in names):
                    history.assigned[read] = digest, now
        for read, digests in found.items():
            if digests[0] in (both := history.assigned.get(read, ())):
                found[read] = list(both)
        return found

    def program(
        self, frame: FrameType, process: object, args: Any, executable: Any, *rest: Any
    ) -> None:
        """This takes the arguments of `Popen._execute_child`."""
        folder, environment, is_shell = rest[3], rest[4], rest[7]
        words = list(
            map(os.fsdecode, [args] if isinstance(args, str | bytes | os.PathLike) else args)
        )
        if is_shell:
            self._start(frame.f_back, "sh", [], None, None)
            words, executable = [*_shell_words(words[0]), *words[1:]], None
        self._start(
            frame.f_back, os.fsdecode(executable or words[0]), words[1:], folder, environment
        )

    def shell(self, frame: FrameType, command: Any) -> None:
        first, *others = _shell_words(os.fsdecode(command))
        self._start(frame, "sh", [], None, None)
        self._start(frame, first, others, None, None)

    def spawn(self, frame: FrameType, path: Any, argv: Any, env: Any, **_: Any) -> None:
        self._start(frame, os.fsdecode(path), list(map(os.fsdecode, argv[1:])), None, env)

    def _start(
        self, frame: FrameType | None, name: str, words: list[str], folder: Any, environment: Any
    ) -> None:
        import shutil

        if not (starter := self.reader(frame)):
            return
        folder = os.fsdecode(folder or "")
        search = os.pathsep.join(os.get_exec_path(environment))
        path = os.path.join(folder, name) if os.sep in name else shutil.which(name, path=search)
        package = path and package_with(os.path.abspath(path))
        if package:
            self._recording.code.use(package, starter)
        elif path and not starter.is_library:
            self.unseen(f"the body starts {name}", ", or `lambda: None` if its arguments name all")
        if os.sep not in name and path == shutil.which(name):
            self._recording.note(("program", name))
        elif path and not (package and is_script(path)):
            self._files.read("content", path, starter)
        for word in words:
            for text in {
                word,
                word.removeprefix("@"),
                word.partition("=")[2],
                word[2:] * word.startswith("-"),
            }:
                self._files.may_name(text, is_argument=True, folder=folder)

    def find_program(self, frame: FrameType, cmd: Any, mode: int = 0, path: Any = None) -> None:
        name = os.fsdecode(cmd)
        if reader := self.reader(frame):
            if path is None and os.sep not in name:
                self._recording.note(("program", name))
            for folder in (
                os.fsdecode(path or "").split(os.pathsep) if path or os.sep in name else ()
            ):
                self._files.read("kind", os.path.join(folder, name), reader)

    def unseen(self, action: str, advice: str = "") -> None:
        """Refuse to store a run with reads that cannot be seen, unless the user lists those."""
        if not self._has_depends_on:
            raise Refusal(
                f"{action}, and ircache cannot see what that reads. Give depends_on= a function "
                f"that returns those inputs{advice}"
            )

    def fork(self, frame: FrameType, *_: Any, **__: Any) -> None:
        if self.reader(frame):
            self.unseen("the body has another Python process do work")

    def use_pool(self, frame: FrameType, pool: Any) -> None:
        (self.hand_over if type(pool).__name__ == "ThreadPool" else self.fork)(frame)

    def hand_over(self, frame: FrameType, *_: Any, **__: Any) -> None:
        threads = {t for t in threading.enumerate() if not t.name.startswith(THREAD_PREFIX)}
        older = threads - self._recording.threads
        if older and self.reader(frame):
            action = f"the body may hand work to the older thread {older.pop().name}"
            self.unseen(action, ", or use a ThreadPoolExecutor")

    def logger_level(self, frame: FrameType, logger: Any, level: int = 0) -> None:
        if not self._origins.of(frame.f_globals).is_library:
            self._recording.note(("logger", logger.name))

    def import_module(self, frame: FrameType, name: str, package: str | None = None) -> None:
        import importlib.util

        if self.reader(frame):
            self._recording.held_modules.add(importlib.util.resolve_name(name, package))

    def warning(self, frame: FrameType, *arguments: Any) -> None:
        self._recording.messages.warning(frame, *arguments)

    def shown_warning(self, frame: None, shown: Any) -> None:
        self._recording.messages.shown_warning(shown)


def _outside_mappings(frame: FrameType) -> FrameType:
    """The caller of `os.environ.get`, `os.getenv` and their kin."""
    while frame.f_back and frame.f_globals.get("__name__") in (
        "os",
        "collections.abc",
        "_collections_abc",
    ):
        frame = frame.f_back
    return frame


def _is_under(frame: FrameType | None, module: str, origins: Origins) -> bool:
    """Whether a module of the standard library is making this call."""
    while frame and origins.of(frame.f_globals) is STANDARD:
        if str(frame.f_globals.get("__name__")).startswith(module):
            return True
        frame = frame.f_back
    return False


def _shell_words(command: str) -> list[str]:
    # This module loads at the first miss. By then the program may have become a user who cannot
    # read Python's own library.
    import shlex

    return shlex.split(command)
