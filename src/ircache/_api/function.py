"""The object that a decorator returns."""

import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, Self, TypeVar, overload

from .._call import BaseCache, CallableBase, Options, adopt, attach
from .._observe import CacheInfo, CacheStats, EntryInfo, Explanation

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
S = TypeVar("S")
R_co = TypeVar("R_co", covariant=True)
S_contra = TypeVar("S_contra", contravariant=True)

MakeCache = Callable[[Any, Options], BaseCache]

functions: "weakref.WeakValueDictionary[int, CachedFunction[..., Any]]" = (
    weakref.WeakValueDictionary()
)


class _Takes(Protocol[S_contra, Q, R_co]):
    def __call__(self, first: S_contra, /, *args: Q.args, **kwargs: Q.kwargs) -> R_co: ...


class CachedFunction(CallableBase, Generic[P, R]):
    """A decorated function."""

    __slots__ = ("__dict__", "__weakref__", "_at_clear")

    def __init__(self, make_cache: MakeCache, options: Options, function: Callable[P, R]) -> None:
        cache = make_cache(function, options)
        attach(self, cache)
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
        self._at_clear = self._cache.metrics.counters.hits, self._cache.metrics.counters.misses
        self._cache.clear()

    def cache_stats(self) -> CacheStats:
        sizes = self._cache.sizes()
        return self._cache.metrics.stats(sum(sizes), len(sizes))

    def cache_entries(self) -> list[EntryInfo]:
        """Every entry, scope by scope, the least recently used first."""
        return self._cache.entries()

    def cache_explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Say whether this call would hit, and why, without making it."""
        return self._cache.explain(args, kwargs)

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


adopt(CachedFunction)
