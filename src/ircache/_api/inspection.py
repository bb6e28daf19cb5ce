"""Looking at all caches at once, and listening to them."""

import contextlib
from typing import Any, Self

from .._observe import CallEvent, EvictionEvent, Listener, listeners
from .function import CachedFunction, functions


def caches() -> list[CachedFunction[..., Any]]:
    """Return every cached function that is alive, the oldest first.

    Example:
        >>> cached = ircache.lru_cache_ir(abs)
        >>> ircache.caches()[-1] is cached
        True
    """
    return [function for reference in functions.valuerefs() if (function := reference())]


def clear_all() -> None:
    """Call `cache_clear()` on every in-memory cache. Persistent entries stay.

    Example:
        >>> cached = ircache.lru_cache_ir(abs)
        >>> cached(-1)
        1
        >>> ircache.clear_all()
        >>> cached.cache_info().currsize
        0
    """
    for function in caches():
        if not function._cache.is_persistent:
            function.cache_clear()


class Subscription:
    """What `subscribe` returns. Call it or its `unsubscribe()`, or leave its `with` block, to stop.

    Example:
        >>> events = []
        >>> subscription = ircache.subscribe(events.append)
        >>> subscription.unsubscribe()
        >>> ircache.lru_cache_ir(abs)(-1), events
        (1, [])
    """

    def __init__(self, listener: Listener) -> None:
        self._listener: Listener | None = listener
        listeners.append(self._deliver)

    def _deliver(self, event: CallEvent | EvictionEvent) -> None:
        if (listener := self._listener) is not None:  # An earlier listener may have ended this.
            listener(event)

    def unsubscribe(self) -> None:
        """Stop the events. A second call does nothing."""
        self._listener = None
        with contextlib.suppress(ValueError):
            listeners.remove(self._deliver)

    __call__ = unsubscribe

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.unsubscribe()


def subscribe(listener: Listener) -> Subscription:
    """Send the events of every cache to a listener, until the returned `Subscription` ends.

    Cached calls are slower while there is a listener.

    Args:
        listener: Called with each `CallEvent` and `EvictionEvent`, in the thread that caused it.
            An exception from it is logged to the `ircache` logger.

    Raises:
        TypeError: `listener` is not callable.

    Example:
        >>> cached = ircache.lru_cache_ir(abs)
        >>> with ircache.subscribe(lambda event: print(event.kind)):
        ...     results = cached(-1), cached(-1)
        miss
        hit
    """
    if not callable(listener):
        raise TypeError(f"listener must be callable, not {type(listener).__name__}")
    return Subscription(listener)
