"""The object that a decorator returns."""

import functools
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, Self, TypeVar, overload

from . import _callable, _hashers
from ._cache import Cache
from ._describe import describe
from ._explain import explain
from ._records import CacheInfo, CacheStats, EntryInfo, EvictionCause, Explanation

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
S = TypeVar("S")
R_co = TypeVar("R_co", covariant=True)
S_contra = TypeVar("S_contra", contravariant=True)

functions: "weakref.WeakValueDictionary[int, CachedFunction[..., Any]]" = (
    weakref.WeakValueDictionary()
)


class _Takes(Protocol[S_contra, Q, R_co]):
    def __call__(self, first: S_contra, /, *args: Q.args, **kwargs: Q.kwargs) -> R_co: ...


class CachedFunction(_callable.Callable, Generic[P, R]):
    """A decorated function."""

    __slots__ = ("__dict__", "__weakref__", "_at_clear")

    def __init__(self, cache: Cache) -> None:
        _callable.attach(self, cache)
        self._at_clear = (0, 0)
        functools.update_wrapper(self, cache.function)
        for name in [name for name in vars(self) if name.startswith("cache_")]:
            if hasattr(CachedFunction, name):  # Copied from a cache that this one wraps.
                delattr(self, name)
        functions[id(self)] = self

    def cache_info(self) -> CacheInfo:
        """Hits and misses since the last `cache_clear()`, as in `functools`."""
        stats, (hits, misses) = self.cache_stats(), self._at_clear
        maxsize = self._cache.options.maxsize
        return CacheInfo(stats.hits - hits, stats.misses - misses, maxsize, stats.size)

    def cache_parameters(self) -> dict[str, Any]:
        return {"maxsize": self._cache.options.maxsize, "typed": self._cache.options.typed}

    def cache_clear(self) -> None:
        """Evict every entry in every scope, and reset `cache_info()`."""
        self._at_clear = self._cache.counters.hits, self._cache.counters.misses
        self._cache.stores.clear(EvictionCause.CLEARED)
        _hashers.forget_unused()

    def cache_stats(self) -> CacheStats:
        sizes = [len(store) for store in self._cache.stores.live()]
        return self._cache.metrics.stats(sum(sizes), len(sizes))

    def cache_entries(self) -> list[EntryInfo]:
        """Every entry, scope by scope, the least recently used first."""
        stores, now = self._cache.stores.live(), time.perf_counter()
        return [
            EntryInfo(store.scope, describe(e.tokens, e.objects), e.hits, max(now - e.born, 0.0))
            for store in stores
            for e in store.entries()
        ]

    def cache_explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Say whether this call would hit, and why, without making it."""
        return explain(self._cache, args, kwargs)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<cached function {self._cache.metrics.name}>"

    if TYPE_CHECKING:
        __name__: str
        __qualname__: str

        @property
        def __wrapped__(self) -> Callable[P, R]: ...

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

        # In order: a class method, access through the class, a method, a static method.
        @overload
        def __get__(
            self: _Takes[S, Q, R], instance: object, owner: S
        ) -> "CachedFunction[Q, R]": ...
        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(
            self: _Takes[S, Q, R], instance: S, owner: type | None = None
        ) -> "CachedFunction[Q, R]": ...
        @overload
        def __get__(self, instance: object, owner: type | None = None) -> Self: ...
        def __get__(self, instance: Any, owner: Any = None) -> Any: ...


_callable.adopt(CachedFunction)
