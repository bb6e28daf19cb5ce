"""The decorator family. docs/api.md describes the options that all four share."""

import functools
import math
import time
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, Literal, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, overload

from .._call import BaseCache, Cache, Options
from .._keys import Hasher
from .._observe import OnEvict
from .._stores import Factory, PolicyStore, Store, WeakStore
from . import options as _options
from .function import CachedFunction
from .options import ScopeName

P = ParamSpec("P")
R = TypeVar("R")

_DEFAULT_MAXSIZE = 128
_METHOD_KINDS = (classmethod, staticmethod, property)


class Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> CachedFunction[P, R]: ...


class _Shared(TypedDict, total=False):
    scope: ScopeName
    ir: ModuleType | None
    key: Callable[..., object] | None
    ignore: Iterable[str]
    hasher: Hasher | None
    name: str | None
    on_evict: OnEvict | None


def _takes_binding_first(decorator: Callable[P, R]) -> Callable[P, R]:
    """Allow `decorator(ir, ...)` for `decorator(..., ir=ir)`."""

    @functools.wraps(decorator)
    def with_binding(*args: Any, **kwargs: Any) -> R:
        if args and isinstance(args[0], ModuleType):
            if "ir" in kwargs:
                raise TypeError("ir was given twice: first, and by name")
            args, kwargs["ir"] = args[1:], args[0]
        return decorator(*args, **kwargs)

    return with_binding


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
@_takes_binding_first  # type: ignore[misc]
def lru_cache_ir(
    maxsize: Any = _DEFAULT_MAXSIZE,
    typed: bool = True,
    *,
    scope: ScopeName = "insertion_point",
    ir: ModuleType | None = None,
    key: Callable[..., object] | None = None,
    ignore: Iterable[str] = (),
    hasher: Hasher | None = None,
    name: str | None = None,
    on_evict: OnEvict | None = None,
) -> Any:
    """Cache a function, and keep the `maxsize` most recently used entries of each scope."""
    function, size = _function_or_size(maxsize)
    options = _options.check_options(
        store=Store,
        maxsize=size,
        typed=typed,
        scope=scope,
        ir=ir,
        key=key,
        ignore=ignore,
        hasher=hasher,
        name=name,
        on_evict=on_evict,
    )
    return decorate(Cache, options, function)


@overload
def ttl_cache_ir(
    maxsize: Callable[P, R],
    ttl: float = ...,
    timer: Callable[[], float] = ...,
    typed: bool = ...,
    **options: Unpack[_Shared],
) -> CachedFunction[P, R]: ...
@overload
def ttl_cache_ir(
    maxsize: int | None = ...,
    ttl: float = ...,
    timer: Callable[[], float] = ...,
    typed: bool = ...,
    **options: Unpack[_Shared],
) -> Decorator: ...
@_takes_binding_first
def ttl_cache_ir(
    maxsize: Any = _DEFAULT_MAXSIZE,
    ttl: float = 600,
    timer: Callable[[], float] = time.monotonic,
    typed: bool = True,
    *,
    scope: ScopeName = "insertion_point",
    ir: ModuleType | None = None,
    key: Callable[..., object] | None = None,
    ignore: Iterable[str] = (),
    hasher: Hasher | None = None,
    name: str | None = None,
    on_evict: OnEvict | None = None,
) -> Any:
    """As `lru_cache_ir`, and end each entry `ttl` after it was made, by `timer`."""
    from cachetools import TTLCache

    function, size = _function_or_size(maxsize)
    _options.check_ttl(ttl, timer)
    factory: Factory = functools.partial(TTLCache, math.inf if size is None else size, ttl, timer)
    store = functools.partial(PolicyStore, factory=factory)
    options = _options.check_options(
        store=store,
        maxsize=size,
        typed=typed,
        scope=scope,
        ir=ir,
        key=key,
        ignore=ignore,
        hasher=hasher,
        name=name,
        on_evict=on_evict,
    )
    return decorate(Cache, options, function)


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
@_takes_binding_first
def weak_cache_ir(
    maxsize: Any = _DEFAULT_MAXSIZE,
    typed: bool = True,
    *,
    weak: Literal["keys", "values"] = "keys",
    scope: ScopeName = "insertion_point",
    ir: ModuleType | None = None,
    key: Callable[..., object] | None = None,
    ignore: Iterable[str] = (),
    hasher: Hasher | None = None,
    name: str | None = None,
    on_evict: OnEvict | None = None,
) -> Any:
    """As `lru_cache_ir`, and end each entry when an argument, or its result, is collected."""
    function, size = _function_or_size(maxsize)
    _options.check_choice("weak", weak, ("keys", "values"))
    store = functools.partial(WeakStore, weak=weak)
    options = _options.check_options(
        store=store,
        maxsize=size,
        typed=typed,
        scope=scope,
        ir=ir,
        key=key,
        ignore=ignore,
        hasher=hasher,
        name=name,
        on_evict=on_evict,
    )
    return decorate(Cache, options, function)


def cached_ir(
    factory: Factory,
    typed: bool = True,
    *,
    scope: ScopeName = "insertion_point",
    ir: ModuleType | None = None,
    key: Callable[..., object] | None = None,
    ignore: Iterable[str] = (),
    hasher: Hasher | None = None,
    name: str | None = None,
    on_evict: OnEvict | None = None,
) -> Decorator:
    """Cache a function, and let a cachetools cache from `factory()` evict in each scope."""
    size = _options.check_factory(factory)
    store = functools.partial(PolicyStore, factory=factory)
    options = _options.check_options(
        store=store,
        maxsize=size,
        typed=typed,
        scope=scope,
        ir=ir,
        key=key,
        ignore=ignore,
        hasher=hasher,
        name=name,
        on_evict=on_evict,
    )
    return functools.partial(_wrap, Cache, options)


def _function_or_size(first: Any) -> tuple[Any, int | None]:
    """Used bare, a decorator gets the function in place of `maxsize`."""
    if callable(first) or isinstance(first, _METHOD_KINDS):
        return first, _DEFAULT_MAXSIZE
    return None, _options.check_maxsize(first)


def decorate(cache: Callable[[Any, Options], BaseCache], options: Options, function: Any) -> Any:
    """The decorated function if there is one already, else the decorator."""
    decorator = functools.partial(_wrap, cache, options)
    return decorator if function is None else decorator(function)


def _wrap(cache: Callable[[Any, Options], BaseCache], options: Options, function: Any) -> Any:
    if isinstance(function, property):
        return function.getter(_wrap(cache, options, function.fget))
    if isinstance(function, classmethod | staticmethod):
        return type(function)(_wrap(cache, options, function.__func__))
    _options.check_function(function)
    return CachedFunction(cache(function, options))
