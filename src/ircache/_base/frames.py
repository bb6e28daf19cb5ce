"""Finding the user's code in the Python stack."""

import sys
from types import FrameType


def caller() -> str:
    """The file and line of the innermost frame that is neither ircache's nor a binding's."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        parts = str(frame.f_globals.get("__name__")).split(".")
        if parts[0] not in ("ircache", "contextlib") and "dialects" not in parts[1:]:
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return "an unknown line"
