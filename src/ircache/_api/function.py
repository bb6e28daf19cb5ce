"""The object that a decorator returns."""

import dataclasses
import functools
import sys
import weakref
from collections.abc import Callable
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    overload,
)

from .._call import BaseCache, CallableBase, Options, adopt, attach
from .._observe import CacheInfo, CacheStats, EntryInfo, Explanation
from .autospec import CallWithSignature
from .options import check_ir
from .pickling import pickles_by_name

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
S = TypeVar("S")
S_contra = TypeVar("S_contra", contravariant=True)

MakeCache = Callable[[Any, Options], BaseCache]

functions: "weakref.WeakValueDictionary[int, CachedFunction[..., Any]]" = (
    weakref.WeakValueDictionary()
)


class _TakesFirst(Protocol[S_contra]):
    def __call__(self, first: S_contra, /, *args: Any, **kwargs: Any) -> Any: ...


class CachedFunction(CallableBase, Generic[P, R]):
    """A function with a cache, as every decorator returns it. Do not construct one yourself.

    It has the name, docstring and signature of the function, which is its `__wrapped__`. `pickle`
    stores it by name. cloudpickle sends one that is local or in `__main__` with its options and an
    empty cache.

    Example:
        >>> @ircache.lru_cache_ir(maxsize=8)
        ... def square(n):
        ...     return n * n
        >>> square(3), square(3)
        (9, 9)
        >>> square.cache_info()
        CacheInfo(hits=1, misses=1, maxsize=8, currsize=1)
    """

    __slots__ = ("__dict__", "__weakref__", "_at_clear", "_is_in_class", "_make_cache")

    def __init__(self, make_cache: MakeCache, options: Options, function: Callable[P, R]) -> None:
        attach(self, make_cache(function, options))
        self._make_cache = make_cache
        self._at_clear = (0, 0)
        self._is_in_class = False
        functools.update_wrapper(self, function)
        for name in [name for name in vars(self) if name.startswith("cache_")]:
            if hasattr(CachedFunction, name):  # It was copied from a cache that this one wraps.
                delattr(self, name)
        functions[id(self)] = self

    def cache_info(self) -> CacheInfo:
        """Return the hits and misses since the last `cache_clear()`, as in `functools`."""
        stats, (hits, misses) = self.cache_stats(), self._at_clear
        maxsize = self._cache.options.maxsize
        return CacheInfo(stats.hits - hits, stats.misses - misses, maxsize, stats.size)

    def cache_parameters(self) -> dict[str, Any]:
        """Return a new dict with the `maxsize` and `typed` options, as in `functools`."""
        return {"maxsize": self._cache.options.maxsize, "typed": self._cache.options.typed}

    def cache_clear(self) -> None:
        """Evict every entry in every scope, and reset `cache_info()`."""
        self._at_clear = self._cache.metrics.counters.hits, self._cache.metrics.counters.misses
        self._cache.clear()

    def cache_stats(self) -> CacheStats:
        """Return the counts since decoration, with bypasses by reason and evictions by cause."""
        sizes = self._cache.sizes()
        return self._cache.metrics.stats(sum(sizes), len(sizes))

    def cache_entries(self) -> list[EntryInfo]:
        """Describe every entry, scope by scope, the least recently used first."""
        return self._cache.entries()

    def cache_explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Say whether a call with these arguments would hit, and why, without making it.

        For a method, pass the instance first.

        Example:
            >>> @ircache.lru_cache_ir
            ... def square(n):
            ...     return n * n
            >>> square(3), square.cache_explain(3).outcome, square.cache_explain(3.0).outcome
            (9, 'hit', 'miss')
        """
        return self._cache.explain(args, kwargs)

    def __set_name__(self, owner: type, name: str) -> None:
        self._is_in_class = True

    def __reduce__(self) -> str | tuple[Any, ...]:
        if pickles_by_name(self, pickler=sys._getframe().f_back):
            return self.__qualname__
        # A binding is not picklable, but its `ir` module is.
        options = self._cache.options
        ir = options.binding and options.binding.ir
        unbound = dataclasses.replace(options, binding=None)
        # A method's `__annotate__` holds the namespace of its class, which may not be picklable.
        attributes = {name: value for name, value in vars(self).items() if name != "__annotate__"}
        # The function goes in the state, since a recursive one refers back to this object.
        return _new, (), (self._make_cache, unbound, ir, self._cache.function, attributes)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        make_cache, options, ir, function, attributes = state
        options = dataclasses.replace(options, binding=check_ir(ir))
        CachedFunction.__init__(self, make_cache, options, function)
        vars(self).update(attributes)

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
        def __get__(self: _TakesFirst[S], instance: object, owner: S) -> "_BoundMethod[P, R]": ...
        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(
            self: _TakesFirst[S], instance: S, owner: type | None = None
        ) -> "_BoundMethod[P, R]": ...
        @overload
        def __get__(self, instance: object, owner: type | None = None) -> Self: ...
        def __get__(self, instance: Any, owner: Any = None) -> Any: ...

    else:
        __call__ = CallWithSignature(CallableBase.__call__)


if TYPE_CHECKING:

    class _BoundMethod(CachedFunction[..., R], Generic[P, R]):
        """The type of a cached method on an instance. `P` still has the first parameter.

        If `__get__` dropped that itself, mypy would lose the method's own type variables.
        """

        def __call__(
            self: "_BoundMethod[Concatenate[Any, Q], R]", /, *args: Q.args, **kwargs: Q.kwargs
        ) -> R: ...


def _new() -> CachedFunction[..., Any]:
    return CachedFunction.__new__(CachedFunction)


adopt(CachedFunction)
