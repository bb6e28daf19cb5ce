"""Finding the user's code in the Python stack."""

import sys
import warnings
from types import CodeType, FrameType
from typing import TypeAlias

# A code object and the offset of an instruction. That is cheaper to take than a line number.
Origin: TypeAlias = tuple[CodeType, int] | None

_INSTALLED = ("site", "dist")


def origin() -> Origin:
    """The innermost call that is neither ircache's nor a binding's."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        module = f"{frame.f_globals.get('__name__')}."
        if not module.startswith(("ircache.", "contextlib.")) and ".dialects." not in module:
            return frame.f_code, frame.f_lasti
        frame = frame.f_back
    return None


def file_and_line(place: Origin) -> str:
    if place is None:
        return "an unknown line"
    code, offset = place
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return f"{code.co_filename}:{next(lines, None) or code.co_firstlineno}"


def caller() -> str:
    """The file and line of the innermost call that is neither ircache's nor a binding's."""
    return file_and_line(origin())


def users_line() -> str:
    """Like `caller()`, but it passes over installed packages, such as a DSL that calls ircache."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_installed = any(f"{kind}-packages" in frame.f_code.co_filename for kind in _INSTALLED)
        if not (is_installed or package == "ircache" or package in sys.stdlib_module_names):
            return file_and_line((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return caller()


def warn(message: str) -> None:
    """Warn at the line that called into ircache."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] == "ircache":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def warn_only(message: str) -> None:
    """As `warn`, but show the warning where a filter such as `-W error` would raise it."""
    try:
        warn(message)
    except RuntimeWarning as warning:
        file, _, line = caller().rpartition(":")
        warnings.showwarning(warning, RuntimeWarning, file, int(line) if file else 0)
