"""The in-memory decorators, and the step that every decorator ends with."""

import functools
import inspect
import math
import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from types import ModuleType
from typing import Any, Literal, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, overload

from .._call import Cache, Options
from .._keys import Hasher
from .._observe import OnEvict
from .._stores import Factory, PolicyStore, WeakStore
from .function import CachedFunction, MakeCache
from .options import (
    ScopeName,
    check_choice,
    check_factory,
    check_function,
    check_maxsize,
    check_options,
    check_ttl,
)

P = ParamSpec("P")
R = TypeVar("R")

_DEFAULT_MAXSIZE = 128


class Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> CachedFunction[P, R]: ...


class _Shared(TypedDict, total=False):
    scope: ScopeName
    ir: ModuleType | None
    key: Callable[..., object] | None
    ignore: Iterable[str]
    depends_on: Callable[[], object] | None
    hasher: Hasher | None
    name: str | None
    on_evict: OnEvict | None


def _takes_shared_options(decorator: Callable[P, R]) -> Callable[P, R]:
    """Spell out `**options` in a decorator's signature, and refuse any other keyword.

    A binding's `ir` module may also come first: `decorator(ir, ...)` is `decorator(..., ir=ir)`.
    """
    *own, _ = inspect.signature(decorator).parameters.values()
    checked = inspect.signature(check_options).parameters
    signature = inspect.signature(decorator).replace(
        parameters=[*own, *(checked[name] for name in _Shared.__annotations__)]
    )

    @functools.wraps(decorator)
    def with_options(*args: Any, **kwargs: Any) -> R:
        if args and isinstance(args[0], ModuleType):
            if "ir" in kwargs:
                raise TypeError("ir was given twice: first, and by name")
            args, kwargs["ir"] = args[1:], args[0]
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{decorator.__name__}(): {error}") from None
        return decorator(*args, **kwargs)

    vars(with_options)["__signature__"] = signature
    return with_options


@overload
def lru_cache_ir(
    maxsize: Callable[P, R], typed: bool = ..., **options: Unpack[_Shared]
) -> CachedFunction[P, R]: ...
@overload
def lru_cache_ir(
    maxsize: int | None = ..., typed: bool = ..., **options: Unpack[_Shared]
) -> Decorator: ...
@overload
def lru_cache_ir(
    binding: ModuleType, /, maxsize: int | None = ..., typed: bool = ..., **options: Unpack[_Shared]
) -> Decorator: ...
@_takes_shared_options  # type: ignore[misc]
def lru_cache_ir(
    maxsize: Any = _DEFAULT_MAXSIZE, typed: bool = True, **options: Unpack[_Shared]
) -> Any:
    """Cache a function, and keep the most recently used entries of each scope.

    Use it bare or with options, on a function, a method or a property's getter.

    Args:
        maxsize: The most entries in each scope. `None` is no bound, and 0 caches nothing.
        typed: Whether equal numbers of different classes, such as 1 and 1.0, are different keys.
        scope: Which calls share entries: those of one "insertion_point", "module" or "context".
        ir: A binding's `ir` module. By default it is the one whose `with` block is innermost.
        key: Called with the call's arguments. Its result is keyed in place of them.
        ignore: The names of parameters to leave out of the key.
        depends_on: Called with no arguments at each call. Its result joins the key, so return
            the values that the body reads, and not a plain object that holds them.
        hasher: A hasher's name, or a function from bytes to bytes, that digests long text in keys.
        name: The cache's name in reports and metrics. By default it is `module.qualname`.
        on_evict: Called with an `EvictionEvent` for each entry that leaves.

    Raises:
        TypeError: An option has the wrong type, or the function is a generator or a coroutine.
        ValueError: An option has a bad value, or `key` and `ignore` are both given.

    Example:
        >>> @ircache.lru_cache_ir
        ... def constant(number):
        ...     return arith.ConstantOp(ir.IndexType.get(), number).result
        >>> with ir.Context(), ir.Location.unknown():
        ...     module = ir.Module.create()
        ...     with ir.InsertionPoint(module.body):
        ...         constant(4) is constant(4)
        True
        >>> len(module.body.operations)
        1
    """
    function, size = _function_and_size(maxsize)
    return decorate(Cache, check_options(maxsize=size, typed=typed, **options), function)


@overload
def ttl_cache_ir(
    maxsize: Callable[P, R],
    ttl: float | timedelta = ...,
    timer: Callable[[], Any] = ...,
    typed: bool = ...,
    **options: Unpack[_Shared],
) -> CachedFunction[P, R]: ...
@overload
def ttl_cache_ir(
    maxsize: int | None = ...,
    ttl: float | timedelta = ...,
    timer: Callable[[], Any] = ...,
    typed: bool = ...,
    **options: Unpack[_Shared],
) -> Decorator: ...
@_takes_shared_options
def ttl_cache_ir(
    maxsize: Any = _DEFAULT_MAXSIZE,
    ttl: float | timedelta = 600,
    timer: Callable[[], Any] = time.monotonic,
    typed: bool = True,
    **options: Unpack[_Shared],
) -> Any:
    """Cache a function as `lru_cache_ir` does, and end each entry some time after it was made.

    Args:
        ttl: How long an entry lasts: a number in the timer's unit, or a `timedelta`.
        timer: Returns the time. With a `timedelta` it returns seconds or a `datetime`.
        maxsize, typed, scope, ir, key, ignore, depends_on, hasher, name, on_evict:
            As for `lru_cache_ir`.

    Raises:
        TypeError, ValueError: As for `lru_cache_ir`, or `ttl` is not a time above zero.

    Example:
        >>> from datetime import timedelta
        >>> @ircache.ttl_cache_ir(ttl=timedelta(minutes=5))
        ... def targets():
        ...     return ("sm_90a", "sm_100a")
        >>> targets(), targets.cache_explain().outcome
        (('sm_90a', 'sm_100a'), 'hit')
    """
    from cachetools import TTLCache

    function, size = _function_and_size(maxsize)
    bound = math.inf if size is None else size
    factory: Factory = functools.partial(TTLCache, bound, check_ttl(ttl, timer), timer)
    store = functools.partial(PolicyStore, factory=factory)
    checked = check_options(store=store, maxsize=size, typed=typed, **options)
    return decorate(Cache, checked, function)


@overload
def weak_cache_ir(
    maxsize: Callable[P, R],
    typed: bool = ...,
    *,
    weak: Literal["keys", "values"] = ...,
    **options: Unpack[_Shared],
) -> CachedFunction[P, R]: ...
@overload
def weak_cache_ir(
    maxsize: int | None = ...,
    typed: bool = ...,
    *,
    weak: Literal["keys", "values"] = ...,
    **options: Unpack[_Shared],
) -> Decorator: ...
@_takes_shared_options
def weak_cache_ir(
    maxsize: Any = _DEFAULT_MAXSIZE,
    typed: bool = True,
    *,
    weak: Literal["keys", "values"] = "keys",
    **options: Unpack[_Shared],
) -> Any:
    """Cache a function as `lru_cache_ir` does, without keeping its arguments or result alive.

    Args:
        weak: With "keys" an entry ends when an argument is collected, and with "values" when its
            result is. Objects that take no weak reference are held until their scope ends.
        maxsize, typed, scope, ir, key, ignore, depends_on, hasher, name, on_evict:
            As for `lru_cache_ir`.

    Raises:
        TypeError, ValueError: As for `lru_cache_ir`, or `weak` is neither of its two choices.

    Example:
        >>> class Builder:
        ...     @ircache.weak_cache_ir
        ...     def width(self):
        ...         return 32
        >>> Builder().width()
        32
        >>> Builder.width.cache_stats().evictions
        {'collected': 1}
    """
    function, size = _function_and_size(maxsize)
    check_choice("weak", weak, ("keys", "values"))
    store = functools.partial(WeakStore, weak=weak)
    checked = check_options(store=store, maxsize=size, typed=typed, **options)
    return decorate(Cache, checked, function)


@_takes_shared_options
def cached_ir(factory: Factory, typed: bool = True, **options: Unpack[_Shared]) -> Decorator:
    """Cache a function, and let a cachetools cache choose what to evict in each scope.

    Args:
        factory: Returns a new, empty `cachetools.Cache`. It is called for each scope.
        typed, scope, ir, key, ignore, depends_on, hasher, name, on_evict: As for `lru_cache_ir`.

    Raises:
        TypeError, ValueError: As for `lru_cache_ir`, or `factory` returns anything else.

    Example:
        >>> import cachetools
        >>> @ircache.cached_ir(lambda: cachetools.LFUCache(64))
        ... def strides(rows, columns):
        ...     return (columns, 1)
        >>> strides(4, 8), strides.cache_info().maxsize
        ((8, 1), 64)
    """
    size = check_factory(factory)
    store = functools.partial(PolicyStore, factory=factory)
    checked = check_options(store=store, maxsize=size, typed=typed, **options)
    return functools.partial(_wrap, Cache, checked)


def decorate(make_cache: MakeCache, options: Options, function: Any) -> Any:
    """Return the decorated function, or the decorator if `function` is None.

    `make_cache` and `options` go with the function when it is pickled by value.
    """
    decorator = functools.partial(_wrap, make_cache, options)
    return decorator if function is None else decorator(function)


def _wrap(make_cache: MakeCache, options: Options, function: Any) -> Any:
    if isinstance(function, property):
        return function.getter(_wrap(make_cache, options, function.fget))
    if isinstance(function, classmethod | staticmethod):
        return type(function)(_wrap(make_cache, options, function.__func__))
    check_function(function)
    return CachedFunction(make_cache, options, function)


def _function_and_size(first: Any) -> tuple[Any, int | None]:
    """Tell the two uses of `maxsize` apart, since a bare decorator gets the function there."""
    if callable(first) or isinstance(first, classmethod | staticmethod | property):
        return first, _DEFAULT_MAXSIZE
    return None, check_maxsize(first)
