"""Telling listeners of calls and evictions."""

import contextlib
import threading
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeAlias

from . import public
from .records import CallEvent, EvictionEvent

Listener: TypeAlias = Callable[[CallEvent | EvictionEvent], object]
OnEvict: TypeAlias = Callable[[EvictionEvent], object]
listeners: list[Listener] = []


class _Delivery(threading.local):
    is_active = False


_delivery = _Delivery()


def publish_call(event: CallEvent) -> None:
    # A listener may call a cache. Telling it of that call would never end.
    if not _delivery.is_active:
        _publish(event, listeners)


def publish_eviction(event: EvictionEvent, own: OnEvict | None) -> None:
    """Tell a function's `on_evict`, and then the listeners."""
    _publish(event, [own, *listeners] if own else listeners)


def _publish(event: CallEvent | EvictionEvent, audience: Iterable[Callable[[Any], object]]) -> None:
    was_active, _delivery.is_active = _delivery.is_active, True
    try:
        for listener in list(audience):
            try:
                listener(event)
            except Exception:
                import logging  # Few programs get here, and it is slow to import.

                logging.getLogger("ircache").exception("A listener failed on %r", event)
    finally:
        _delivery.is_active = was_active


@public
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


@public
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
