"""Check mode, in which a hit runs the body too, and the two results are compared."""

import contextlib
from collections.abc import Iterator

from .._base import Thread, advance, local


class CacheMismatch(AssertionError):
    """In check mode, a body gave another result than the one that was cached.

    The message names the cache, the arguments, where the entry was made and the first difference.

    Example:
        >>> issubclass(ircache.CacheMismatch, AssertionError)
        True
    """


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
    thread = local.thread
    thread.checks += 1
    try:
        advance()
        yield
    finally:
        thread.checks -= 1
        advance()


def check_all_threads() -> None:
    """Turn check mode on for good, as `IRCACHE_CHECK=1` does."""
    Thread.is_always_checking = True
    advance()


def is_checking() -> bool:
    """Whether this thread's hits are to be checked."""
    return local.thread.checks > 0 or Thread.is_always_checking


def is_disabled() -> bool:
    """Whether caching is turned off for this thread."""
    return local.thread.disabled > 0


def mismatch(cache: str, arguments: str, origin: str, difference: str) -> CacheMismatch:
    """The error for a hit on `arguments`, whose entry was made at `origin`."""
    return CacheMismatch(
        f"{cache}{arguments} gives another result than its entry, which was made at {origin}: "
        f"{difference}. The body reads something that is not in its key; pass it as an "
        f"argument, or name it with depends_on=."
    )
