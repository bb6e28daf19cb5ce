"""Caches CuTe DSL's helpers in memory and its compiled kernels on disk, with no edit to it."""

import sys

from .._extras import require
from . import _layout

__all__ = ["install"]

_share_locations: bool | None = None
_is_persistent = _skips_tracing = False


def install(
    *, share_locations: bool = False, persistent: bool = False, skip_tracing: bool = False
) -> None:
    """Put ircache behind CuTe DSL. Call it before `import cutlass`.

    A later call can turn `persistent` or `skip_tracing` on, and otherwise does nothing.

    Args:
        share_locations: Calls that differ only in `loc=` share an op, which keeps the first.
        persistent: Also keep compiled kernels for other processes, in the folder `IRCACHE_DIR`
            and on the server `IRCACHE_REMOTE`. A release of CuTe DSL whose compiler is not known
            gets one warning, and compiles as usual.
        skip_tracing: Also let `cute.compile` skip tracing, if all that an earlier trace read is as
            it was. It implies `persistent`.

    Raises:
        ModuleNotFoundError: CuTe DSL is not installed.
        RuntimeError: It is too late, this release is laid out differently, or an earlier call
            gave another `share_locations`. Nothing is changed.

    Example:
        >>> from ircache.integrations import cute
        >>> cute.install(persistent=True)
        >>> import cutlass.cute
    """
    global _share_locations, _is_persistent, _skips_tracing
    if _share_locations is None:
        if "cutlass" in sys.modules:
            raise RuntimeError(
                "ircache.integrations.cute.install() came too late: call it before "
                "`import cutlass`, which applies the decorator. Nothing was changed."
            )
        require("cutlass", package="nvidia-cutlass-dsl", extra="cute")
        _layout.check_helpers()
        _share_locations = bool(share_locations)
        from . import _helpers

        _helpers.install(_share_locations)
    elif _share_locations != bool(share_locations):
        raise RuntimeError(f"already installed with share_locations={_share_locations}")
    if (persistent or skip_tracing) and not _is_persistent:
        from . import _compiler

        _compiler.install()
        _is_persistent = True
    if skip_tracing and not _skips_tracing:
        from . import _traces

        _traces.install()
        _skips_tracing = True
