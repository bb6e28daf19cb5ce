"""Check mode, in which a hit runs the body too, and the two results are compared."""

from .._base import local


class CacheMismatch(AssertionError):
    """In check mode, a body gave another result than the one that was cached."""


def is_checking() -> bool:
    """Whether this thread's hits are to be checked."""
    return local.thread.checking > 0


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
