"""Caches CuTe DSL's helpers in memory and its compiled kernels on disk, with no edit to it."""

import sys

from .._extras import require
from . import _helpers, _layout

__all__ = ["install"]

_share_locations: bool | None = None


def install(*, share_locations: bool = False) -> None:
    """Put ircache behind CuTe DSL. Call it before `import cutlass`; a second call does nothing.

    Args:
        share_locations: Calls that differ only in `loc=` share an op, which keeps the first.

    Raises:
        ModuleNotFoundError: CuTe DSL is not installed.
        RuntimeError: It is too late, this release is laid out differently, or an earlier call
            gave another `share_locations`. Nothing is changed.

    Example:
        >>> from ircache.integrations import cute
        >>> cute.install()
        >>> import cutlass.cute
    """
    global _share_locations
    if _share_locations is None:
        if "cutlass" in sys.modules:
            raise RuntimeError(
                "ircache.integrations.cute.install() came too late: call it before "
                "`import cutlass`, which applies the decorator. Nothing was changed."
            )
        require("cutlass", package="nvidia-cutlass-dsl", extra="cute")
        _layout.check()
        _share_locations = bool(share_locations)
        _helpers.install(_share_locations)
    elif _share_locations != bool(share_locations):
        raise RuntimeError(f"already installed with share_locations={_share_locations}")
