"""The object that a decorator returns, and the cache behind it."""

import abc
import functools
import inspect
import operator
import sys
import weakref
from collections.abc import Callable
from types import FrameType, MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    overload,
)

from . import public
from .arguments import Args, Kwargs, signature
from .dynamo import support_torch_compile
from .metrics import Metrics, register, retire
from .options import Options
from .records import CacheInfo, CacheStats, EntryInfo, Explanation

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
S = TypeVar("S")
S_contra = TypeVar("S_contra", contravariant=True)


_functions: "weakref.WeakValueDictionary[int, CachedFunction[..., Any]]" = (
    weakref.WeakValueDictionary()
)


class BaseCache(abc.ABC):
    """All that stands behind one `CachedFunction`."""

    function_class: ClassVar[type["CachedFunction[..., Any]"]]
    # `clear_all()` passes over a cache whose entries outlive the process.
    is_persistent = False
    # Whether the function is defined in a class.
    is_in_class = False
    # The hits and misses at the last `cache_clear()`.
    counts_at_clear = (0, 0)

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self.function = function
        self.options = options
        self.metrics = Metrics(options.name or _default_name(function))
        register(self.metrics, self)

    @abc.abstractmethod
    def call(self, args: Args, kwargs: Kwargs) -> Any:
        """Make the call, and count it as a hit, a miss or a bypass."""

    @abc.abstractmethod
    def explain(self, args: Args, kwargs: Kwargs) -> Explanation:
        """Say what the call would do, without making it."""

    @abc.abstractmethod
    def entries(self) -> list[EntryInfo]:
        """Describe every entry, the least recently used first."""

    @abc.abstractmethod
    def sizes(self) -> list[int]:
        """Count the entries of each live scope."""

    @abc.abstractmethod
    def clear(self) -> None:
        """Evict every entry."""

    def release(self) -> None:
        """Let go of whatever ends with the function, which has been dropped."""
        retire(self.metrics)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing() and hasattr(self, "metrics"):
            self.release()


def _default_name(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__qualname__", type(function).__qualname__)
    module = getattr(function, "__module__", None)
    module = "__main__" if module == "__mp_main__" else module  # It is in a spawned worker.
    return f"{module}.{name}" if module else name


class Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> "CachedFunction[P, R]": ...


class _TakesFirst(Protocol[S_contra]):
    def __call__(self, first: S_contra, /, *args: Any, **kwargs: Any) -> Any: ...


@public
class CachedFunction(Generic[P, R]):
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

    # A subclass has the slot for `_cache`, since `functools.wraps` copies all of `__dict__`.
    __slots__ = ("__dict__", "__weakref__")
    _cache: BaseCache

    def __init__(self, cache: BaseCache) -> None:
        self._cache = cache
        functools.update_wrapper(self, cache.function)
        for name in [name for name in vars(self) if name.startswith("cache_")]:
            if hasattr(CachedFunction, name):  # It was copied from a cache that this one wraps.
                delattr(self, name)
        _functions[id(self)] = self
        support_torch_compile(CachedFunction)

    def cache_info(self) -> CacheInfo:
        """Return the hits and misses since the last `cache_clear()`, as in `functools`."""
        stats, (hits, misses) = self.cache_stats(), self._cache.counts_at_clear
        maxsize = self._cache.options.maxsize
        return CacheInfo(stats.hits - hits, stats.misses - misses, maxsize, stats.size)

    def cache_parameters(self) -> dict[str, Any]:
        """Return a new dict with the `maxsize` and `typed` options, as in `functools`."""
        return {"maxsize": self._cache.options.maxsize, "typed": self._cache.options.typed}

    def cache_clear(self) -> None:
        """Evict every entry in every scope, and reset `cache_info()`."""
        self._cache.counts_at_clear = self._cache.metrics.calls()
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
        self._cache.is_in_class = True

    def __reduce__(self) -> str | tuple[Any, ...]:
        if _pickles_by_name(self, pickler=sys._getframe().f_back):
            return self.__qualname__
        # A method's `__annotate__` holds the namespace of its class, which may not be picklable.
        attributes = {name: value for name, value in vars(self).items() if name != "__annotate__"}
        # The function goes in the state, since a recursive one refers back to this object.
        cache = self._cache
        return _new, (type(self),), (type(cache), cache.options, cache.function, attributes)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        cache_class, options, function, attributes = state
        type(self).__init__(self, cache_class(function, options))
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

        def __get__(self, instance: object, owner: type | None = None) -> Any:
            return self if instance is None else MethodType(self, instance)


if TYPE_CHECKING:

    class _BoundMethod(CachedFunction[..., R], Generic[P, R]):
        """The type of a cached method on an instance. `P` still has the first parameter.

        If `__get__` dropped that itself, mypy would lose the method's own type variables.
        """

        def __call__(
            self: "_BoundMethod[Concatenate[Any, Q], R]", /, *args: Q.args, **kwargs: Q.kwargs
        ) -> R: ...


def _new(cls: type[CachedFunction[..., Any]]) -> CachedFunction[..., Any]:
    return cls.__new__(cls)


class CallWithSignature:
    """A `__call__` method that has the wrapped function's signature once it is bound.

    For anything but a plain function, `mock.create_autospec` checks arguments against that.
    """

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self._call if instance is None else _BoundCall(self._call, instance)


class _BoundCall(functools.partial[Any]):
    @property
    def __signature__(self) -> inspect.Signature | None:
        (function,) = self.args
        found = signature(function.__wrapped__)
        parameters = list(found.parameters.values())
        # A mock of a method is never passed the instance.
        if parameters and parameters[0].name == "self":
            return found.replace(parameters=parameters[1:])
        return None if function._cache.is_in_class else found


class PythonFunction(CachedFunction[P, R]):
    """A cached function whose every call goes to its cache's `call`."""

    __slots__ = ("_cache",)

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._cache.call(args, kwargs)

    if not TYPE_CHECKING:
        __call__ = CallWithSignature(_call)


def decorate(cache_class: type[BaseCache], options: Options, function: Any = None) -> Any:
    """Return the decorated function, or the decorator if `function` is None."""

    def wrap(function: Any) -> Any:
        if isinstance(function, property):
            return function.getter(wrap(function.fget))
        if isinstance(function, classmethod | staticmethod):
            return type(function)(wrap(function.__func__))
        _check_function(function)
        return cache_class.function_class(cache_class(function, options))

    return wrap if function is None else wrap(function)


def _check_function(function: Any) -> None:
    if not callable(function):
        raise TypeError(f"only a callable can be decorated, not a {type(function).__name__}")
    if (
        inspect.isgeneratorfunction(function)
        or inspect.iscoroutinefunction(function)
        or inspect.isasyncgenfunction(function)
    ):
        raise TypeError(
            f"{getattr(function, '__qualname__', function)} is a generator or coroutine function, "
            f"whose result can be used only once; return a tuple instead"
        )


@public
def caches() -> list[CachedFunction[..., Any]]:
    """Return every cached function that is alive, the oldest first.

    Example:
        >>> cached = ircache.lru_cache_ir(abs)
        >>> ircache.caches()[-1] is cached
        True
    """
    return [function for reference in _functions.valuerefs() if (function := reference())]


@public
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


def _pickles_by_name(function: Any, pickler: FrameType | None) -> bool:
    """Whether the pickler that runs in this frame would store a plain function by its name."""
    try:
        found = operator.attrgetter(function.__qualname__)(sys.modules[function.__module__])
    except (AttributeError, KeyError):
        return False
    if found is not function:
        return False
    parts = function.__module__.split(".")
    packages = {".".join(parts[:count]) for count in range(1, len(parts) + 1)}
    return packages.isdisjoint(_sent_by_value(pickler))


def _sent_by_value(pickler: FrameType | None) -> set[str]:
    """The modules whose functions this pickler sends by value.

    `__reduce__` is not told who calls it, and Ray, joblib and PySpark each have a copy of
    cloudpickle under another name, so the calling frame is the only way to know.
    """
    package = str(pickler and pickler.f_globals.get("__package__"))
    if package.rpartition(".")[2] != "cloudpickle":
        return set()
    registered = getattr(
        sys.modules.get(f"{package}.cloudpickle"), "list_registry_pickle_by_value", set
    )
    return {"__main__", *registered()}
