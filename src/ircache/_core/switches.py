"""The switches that turn caching off and check mode on, for a process or for a `with` block."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from . import public
from .lock import advance
from .records import Bypass, BypassReason
from .variables import env_flag

DISABLED = Bypass(BypassReason.DISABLED, "caching is turned off")

# This names the switch of each open `with` block. An asyncio task and `to_thread` get a copy of it.
_blocks: ContextVar[tuple[str, ...]] = ContextVar("ircache.blocks", default=())
# The accelerator finds it here from the first block on, so that other programs' hits need not ask.
used_blocks: list[ContextVar[tuple[str, ...]]] = []

_is_on = {name: env_flag(name) for name in ("IRCACHE_DISABLE", "IRCACHE_CHECK")}


def is_disabled() -> bool:
    """Whether caching is turned off for this call."""
    return _is_on["IRCACHE_DISABLE"] or "IRCACHE_DISABLE" in _blocks.get()


def is_checking() -> bool:
    """Whether a hit of this call is to be checked."""
    return _is_on["IRCACHE_CHECK"] or "IRCACHE_CHECK" in _blocks.get()


def check_all_threads() -> None:
    """Turn check mode on, as `IRCACHE_CHECK=1` does."""
    _is_on["IRCACHE_CHECK"] = True
    advance()


def _block(switch: str) -> Iterator[None]:
    used_blocks[:] = [_blocks]
    _blocks.set((*_blocks.get(), switch))
    try:
        yield
    finally:
        # A token would not do, since a generator's block may end out of turn or in another task.
        others = list(_blocks.get())
        if switch in others:
            others.remove(switch)
        _blocks.set(tuple(others))


@public
@contextlib.contextmanager
def disabled() -> Iterator[None]:
    """Make the calls skip every cache inside a `with` block. Entries stay as they are.

    It also covers the asyncio tasks and `to_thread` calls that start in the block.
    `IRCACHE_DISABLE=1` does the same for a whole process.

    Example:
        >>> cached = ircache.lru_cache_ir(abs)
        >>> with ircache.disabled():
        ...     cached(-1)
        1
        >>> cached.cache_stats().bypasses
        {'disabled': 1}
    """
    yield from _block("IRCACHE_DISABLE")


@public
@contextlib.contextmanager
def checking() -> Iterator[None]:
    """Run the body on each hit inside a `with` block too, and compare the two results.

    A match returns the cached result, and leaves no extra IR behind. It reaches as far as
    `disabled()`. `IRCACHE_CHECK=1` and `ircache run --check` do the same for a whole process.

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
    yield from _block("IRCACHE_CHECK")
