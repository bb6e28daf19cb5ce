"""The switches that turn caching off and check mode on, for a process or for a `with` block."""

import contextlib
import threading
from collections.abc import Iterator

from . import public
from .lock import advance
from .records import Bypass, BypassReason
from .variables import env_flag

DISABLED = Bypass(BypassReason.DISABLED, "caching is turned off")


class _Switches(threading.local):
    """Each thread starts with the process's settings, and counts its own blocks on top."""

    disabled = int(env_flag("IRCACHE_DISABLE"))
    checks = int(env_flag("IRCACHE_CHECK"))


_switches = _Switches()


def is_disabled() -> bool:
    """Whether caching is turned off for this thread."""
    return _switches.disabled > 0


def is_checking() -> bool:
    """Whether this thread's hits are to be checked."""
    return _switches.checks > 0


def check_all_threads() -> None:
    """Turn check mode on, as `IRCACHE_CHECK=1` does. Call it before any `checking()` block."""
    _Switches.checks = 1
    advance()


@public
@contextlib.contextmanager
def disabled() -> Iterator[None]:
    """Make this thread's calls skip every cache inside a `with` block. Entries stay as they are.

    `IRCACHE_DISABLE=1` does the same for a whole process.

    Example:
        >>> cached = ircache.lru_cache_ir(abs)
        >>> with ircache.disabled():
        ...     cached(-1)
        1
        >>> cached.cache_stats().bypasses
        {'disabled': 1}
    """
    _switches.disabled += 1
    try:
        advance()
        yield
    finally:
        _switches.disabled -= 1


@public
@contextlib.contextmanager
def checking() -> Iterator[None]:
    """Run the body on each of this thread's hits too, and compare the two results.

    A match returns the cached result, and leaves no extra IR behind. `IRCACHE_CHECK=1` and
    `ircache run --check` do the same for a whole process.

    Raises:
        CacheMismatch: From a call inside the `with` block whose results differ.

    Example:
        >>> settings = {"width": 32}
        >>> width = ircache.lru_cache_ir(lambda: settings["width"])
        >>> width()
        32
        >>> settings["width"] = 64
        >>> with ircache.checking():
        ...     width()
        Traceback (most recent call last):
        ircache.CacheMismatch: ...the result is now 64, and was 32...
    """
    _switches.checks += 1
    try:
        advance()
        yield
    finally:
        _switches.checks -= 1
        advance()
