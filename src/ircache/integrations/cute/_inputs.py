"""Finds what decides a CuTe kernel's cubin besides its traced IR, and what asks for a real compile.

CuTe DSL turns its options and most of its environment variables into the text of a pass pipeline.
What that text does not show is the contents of the files that it names, and the variables that the
native compiler reads for itself.
"""

import hashlib
import io
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from ..._persistent.key.parts import Part
from ._layout import IR, NATIVE

# A pass or an option, and the option's value.
_WORD = re.compile(r"""([\w.-]+)(?:=('[^']*'|"[^"]*"|\{[^}]*\}|[^\s}]*))?""")
# Passes and options that write something besides the module.
_WRITES = re.compile(r"dump|print(?!f)|output|remark|diag|snapshot|statistics|view-op-graph")
# Flags of ptxas and NVVM that write something, or that read more flags from a file.
_TOOL_USES_FILES = re.compile(r"dump|print|output|verbose|warn|stats|trace|file|^-(v|o|optf)$")
# Passes and options that copy locations into the code.
_READS_LOCATIONS = re.compile(r"line-?info|debug|assert|iket")
# Bytecode ends each of its strings with a zero.
_SOURCE_FILE = re.compile(rb"(?<=\0)(?:/[^\0]+|[^\0]+\.py)(?=\0)")

DIAGNOSTIC_ARGUMENTS = ("collect_compiler_diagnostics", "remark_output")
_DUMP_VARIABLE = "DUMP_KNOBS_TO_FILE"
_VARIABLES = re.compile(
    r"CUTE_DSL_|(LIB)?NVVM_|PTXAS_|LLVM_OVERRIDE_|CUDA_(HOME|PATH|ROOT|TOOLKIT_PATH)$"
)
# These reach the compiler only through its arguments, if at all, and often differ between machines.
_NOT_FOR_THE_COMPILER = re.compile(
    r"CUTE_DSL_(ARCH|LIBS|KEEP.*|LOG_.*|PRINT_.*|.*_DIR|.*CACH.*|.*STACKTRACE|JIT_TIME_PROFILING)"
)


class Pipeline:
    """The passes and options in the text of a pass pipeline."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._words = [
            (word[1], "true" if word[2] is None else word[2].strip("'\"{}"))
            for word in _WORD.finditer(text)
        ]
        self.architecture = " ".join(self._values("cubin-chip"))

    def has_side_effects(self) -> bool:
        """Whether a pass or a tool writes a dump, or reads a file that may name other files."""
        flags = re.findall(r"[^\s=,]+", " ".join(self._values("ptx-options", "nvvm-options")))
        return self._turns_on(_WRITES) or any(
            _TOOL_USES_FILES.search(flag) or os.path.isfile(flag) for flag in flags
        )

    def reads_locations(self) -> bool:
        """Whether locations may reach the code. A pipeline that does not say is assumed to."""
        return not self._values("preserve-line-info") or self._turns_on(_READS_LOCATIONS)

    def file_digests(self) -> list[str]:
        """A digest of each file that an option names, such as a library to link."""
        paths = [
            path.strip() for _, value in self._words for path in value.split(",") if "/" in path
        ]
        # CuTe DSL escapes nothing in a library's path, so any stretch of the text may be one.
        rest = self.text.partition("link-libraries")[2]
        ends = [end.start() for end in re.finditer(r"""['",} ]|$""", rest)]
        for start in re.finditer(r"""(?:^=|,) *['"{]?""", rest):
            paths += (rest[start.end() : end] for end in ends if end > start.end())
        digests = []
        for path in filter(os.path.isfile, dict.fromkeys(paths)):
            with open(path, "rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        return digests

    def _values(self, *names: str) -> list[str]:
        return [value for name, value in self._words if name in names]

    def _turns_on(self, pattern: re.Pattern[str]) -> bool:
        return any(
            pattern.search(name) for name, value in self._words if value not in ("", "false")
        )


def wants_output(pipeline: Pipeline, arguments: Mapping[str, object], ir: Any) -> bool:
    """Whether the user has asked for dumps, remarks or diagnostics, which only a compile gives."""
    return (
        pipeline.has_side_effects()
        or any(arguments.get(name) for name in DIAGNOSTIC_ARGUMENTS)
        or _DUMP_VARIABLE in os.environ
        or bool(ir._GlobalDebug.flag)  # A program's `-diagnostic` flag sets this.
    )


def environment() -> dict[str, str]:
    """The environment variables that the compiler may read."""
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if _VARIABLES.match(name) and not _NOT_FOR_THE_COMPILER.fullmatch(name)
    }


def locations(module: Any) -> tuple[str, list[tuple[int, int]]]:
    """A digest of the module with its locations, and the size and time of each file that they name.

    ptxas writes that size and time into the cubin's line table.
    """
    file = io.BytesIO()
    module.operation.write_bytecode(file)
    bytecode = file.getvalue()
    sources = [os.stat(path) for path in _SOURCE_FILE.findall(bytecode) if os.path.isfile(path)]
    stamps = [(source.st_size, int(source.st_mtime)) for source in sources]
    return hashlib.sha256(bytecode).hexdigest(), stamps


def compiler_parts() -> list[Part]:
    """The native compiler and its variables, which every key of the integration has."""
    # Builds for two CUDA versions can be installed side by side, and the driver picks one.
    build = sys.modules[IR].Context, os.path.basename(str(sys.modules[NATIVE].__file__))
    return [Part("the compiler's variables", environment()), Part("the compiler", build)]
