"""Looking at all caches at once, and listening to them."""

import contextlib
from typing import Any, Self

from .._observe import CallEvent, EvictionEvent, Listener, listeners
from .function import CachedFunction, functions


def caches() -> list[CachedFunction[..., Any]]:
    """Every decorated function that is alive, the oldest first."""
    return [function for reference in functions.valuerefs() if (function := reference())]


def clear_all() -> None:
    """Call `cache_clear()` on every cache."""
    for function in caches():
        if not function._cache.is_persistent:
            function.cache_clear()


class Subscription:
    """Call it, call its `unsubscribe()`, or leave its `with` block, to stop the events."""

    def __init__(self, listener: Listener) -> None:
        self._listener: Listener | None = listener
        listeners.append(self._deliver)

    def _deliver(self, event: CallEvent | EvictionEvent) -> None:
        if (listener := self._listener) is not None:  # An earlier listener may have ended this.
            listener(event)

    def unsubscribe(self) -> None:
        self._listener = None
        with contextlib.suppress(ValueError):
            listeners.remove(self._deliver)

    __call__ = unsubscribe

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.unsubscribe()


def subscribe(listener: Listener) -> Subscription:
    """Call `listener` with a `CallEvent` or an `EvictionEvent` for all that any cache does."""
    if not callable(listener):
        raise TypeError(f"listener must be callable, not {type(listener).__name__}")
    return Subscription(listener)
