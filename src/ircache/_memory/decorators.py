"""The in-memory decorators."""

import functools
import math
import time
from collections.abc import Callable
from datetime import timedelta
from types import ModuleType
from typing import Any, Literal, ParamSpec, TypeVar, Unpack, cast, overload

from .._core.function import CachedFunction, Decorator, decorate
from .._core.options import takes_options
from .cache import Cache
from .options import (
    MemoryKeywords,
    MemoryOptions,
    ScopeName,
    check_choice,
    check_factory,
    check_maxsize,
    check_ttl,
)
from .policy import Factory

P = ParamSpec("P")
R = TypeVar("R")

_DEFAULT_MAXSIZE = 128


class _Keywords(MemoryKeywords, total=False):
    scope: ScopeName
    pure: bool


_takes_options = takes_options(MemoryOptions, _Keywords)


@overload
def lru_cache_ir(
    maxsize: Callable[P, R], typed: bool = ..., **options: Unpack[_Keywords]
) -> CachedFunction[P, R]: ...
@overload
def lru_cache_ir(
    maxsize: int | None = ..., typed: bool = ..., **options: Unpack[_Keywords]
) -> Decorator: ...
@overload
def lru_cache_ir(
    binding: ModuleType,
    /,
    maxsize: int | None = ...,
    typed: bool = ...,
    **options: Unpack[_Keywords],
) -> Decorator: ...
@_takes_options  # type: ignore[misc]
def lru_cache_ir(
    maxsize: Any = _DEFAULT_MAXSIZE, typed: bool = True, **options: Unpack[_Keywords]
) -> Any:
    """Cache a function, and keep the most recently used entries of each scope.

    Use it bare or with options, on a function, a method or a property's getter.

    Args:
        maxsize: The most entries in each scope. `None` is no bound, and 0 caches nothing.
        typed: Whether equal numbers of different classes, such as 1 and 1.0, are different keys.
        scope: Which calls share entries: those of one "insertion_point", "module" or "context".
        pure: Cache the body even if MLIR cannot tell that its ops have no effects, as for a call.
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
    checked = MemoryOptions(maxsize=size, typed=typed, **options)
    return decorate(Cache, checked, function)


@overload
def ttl_cache_ir(
    maxsize: Callable[P, R],
    ttl: float | timedelta = ...,
    timer: Callable[[], Any] = ...,
    typed: bool = ...,
    **options: Unpack[_Keywords],
) -> CachedFunction[P, R]: ...
@overload
def ttl_cache_ir(
    maxsize: int | None = ...,
    ttl: float | timedelta = ...,
    timer: Callable[[], Any] = ...,
    typed: bool = ...,
    **options: Unpack[_Keywords],
) -> Decorator: ...
@_takes_options
def ttl_cache_ir(
    maxsize: Any = _DEFAULT_MAXSIZE,
    ttl: float | timedelta = 600,
    timer: Callable[[], Any] = time.monotonic,
    typed: bool = True,
    **options: Unpack[_Keywords],
) -> Any:
    """Cache a function as `lru_cache_ir` does, and end each entry some time after it was made.

    Args:
        ttl: How long an entry lasts: a number in the timer's unit, or a `timedelta`.
        timer: Returns the time. With a `timedelta` it returns seconds or a `datetime`.
        maxsize, typed, scope, pure, ir, key, ignore, depends_on, hasher, name, on_evict:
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
    function, size = _function_and_size(maxsize)
    lifetime = check_ttl(ttl, timer)
    if timer is time.monotonic:
        checked = MemoryOptions(ttl=lifetime, maxsize=size, typed=typed, **options)
    else:
        from cachetools import TTLCache

        bound = math.inf if size is None else size
        factory: Factory = functools.partial(TTLCache, bound, lifetime, timer)
        checked = MemoryOptions(policy=factory, maxsize=size, typed=typed, **options)
    return decorate(Cache, checked, function)


@overload
def weak_cache_ir(
    maxsize: Callable[P, R],
    typed: bool = ...,
    *,
    weak: Literal["keys", "values"] = ...,
    **options: Unpack[_Keywords],
) -> CachedFunction[P, R]: ...
@overload
def weak_cache_ir(
    maxsize: int | None = ...,
    typed: bool = ...,
    *,
    weak: Literal["keys", "values"] = ...,
    **options: Unpack[_Keywords],
) -> Decorator: ...
@_takes_options
def weak_cache_ir(
    maxsize: Any = _DEFAULT_MAXSIZE,
    typed: bool = True,
    *,
    weak: Literal["keys", "values"] = "keys",
    **options: Unpack[_Keywords],
) -> Any:
    """Cache a function as `lru_cache_ir` does, without keeping its arguments or result alive.

    Args:
        weak: With "keys" an entry ends when an argument is collected, and with "values" when its
            result is. Objects that take no weak reference are held until their scope ends.
        maxsize, typed, scope, pure, ir, key, ignore, depends_on, hasher, name, on_evict:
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
    checked = MemoryOptions(weak=weak, maxsize=size, typed=typed, **options)
    return decorate(Cache, checked, function)


@_takes_options
def cached_ir(factory: Factory, typed: bool = True, **options: Unpack[_Keywords]) -> Decorator:
    """Cache a function, and let a cachetools cache choose what to evict in each scope.

    Args:
        factory: Returns a new, empty `cachetools.Cache`. It is called for each scope.
        typed, scope, pure, ir, key, ignore, depends_on, hasher, name, on_evict:
            As for `lru_cache_ir`.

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
    checked = MemoryOptions(policy=factory, maxsize=size, typed=typed, **options)
    return cast(Decorator, decorate(Cache, checked))


def _function_and_size(first: Any) -> tuple[Any, int | None]:
    """Tell the two uses of `maxsize` apart, since a bare decorator gets the function there."""
    if callable(first) or isinstance(first, classmethod | staticmethod | property):
        return first, _DEFAULT_MAXSIZE
    return None, check_maxsize(first)
