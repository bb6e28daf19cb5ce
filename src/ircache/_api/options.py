"""Checking the decorators' options, so that a mistake is an error at decoration."""

import inspect
import numbers
import operator
from collections.abc import Callable, Iterable
from datetime import timedelta
from types import ModuleType
from typing import Any, Literal, TypeAlias, get_args

from .._call import Options
from .._keys import Hasher, resolve
from .._mlir import Binding, binding_of
from .._observe import OnEvict
from .._scopes import hooks
from .._stores import Factory, MakeStore, Store

ScopeName: TypeAlias = Literal["insertion_point", "module", "context"]


def check_options(
    *,
    store: MakeStore = Store,
    maxsize: int | None = None,
    typed: bool = True,
    scope: ScopeName = "insertion_point",
    ir: ModuleType | None = None,
    key: Callable[..., object] | None = None,
    ignore: Iterable[str] = (),
    depends_on: Callable[[], object] | None = None,
    hasher: Hasher | None = None,
    name: str | None = None,
    on_evict: OnEvict | None = None,
) -> Options:
    if typed not in (True, False):
        raise TypeError(f"typed must be True or False, not {typed!r}")
    for option, value in (("key", key), ("depends_on", depends_on), ("on_evict", on_evict)):
        if value is not None and not callable(value):
            raise TypeError(f"{option} must be a callable or None, not {type(value).__name__}")
    if name is not None and not isinstance(name, str):
        raise TypeError(f"name must be a str or None, not {type(name).__name__}")
    if name == "":
        raise ValueError("name must be a non-empty str or None")
    ignored = _check_ignore(ignore)
    if key and ignored:
        raise ValueError("give key or ignore, not both: key= stands in for all the arguments")
    check_choice("scope", scope, get_args(ScopeName))
    return Options(
        store=store,
        maxsize=maxsize,
        typed=bool(typed),
        scope=scope,
        binding=check_ir(ir),
        key=key,
        ignore=ignored,
        depends_on=depends_on,
        hasher=resolve(hasher),
        name=name,
        on_evict=on_evict,
    )


def check_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_maxsize(maxsize: Any) -> int | None:
    try:
        return None if maxsize is None else max(operator.index(maxsize), 0)
    except TypeError:
        raise TypeError(f"maxsize must be an int or None, not {type(maxsize).__name__}") from None


def check_ttl(ttl: Any, timer: Any) -> Any:
    """Return `ttl` in a form that can be added to what `timer` returns."""
    if not callable(timer):
        raise TypeError(f"timer must be a callable, not {type(timer).__name__}")
    if not isinstance(ttl, numbers.Real | timedelta):
        raise TypeError(f"ttl must be a number or a timedelta, not {type(ttl).__name__}")
    amount = ttl.total_seconds() if isinstance(ttl, timedelta) else float(ttl)
    if not amount > 0:
        raise ValueError(f"ttl must be above zero, not {ttl!r}")
    return amount if isinstance(ttl, timedelta) and isinstance(timer(), numbers.Real) else ttl


def check_factory(factory: Factory) -> int | None:
    """Try the factory, and return the `maxsize` of what it makes."""
    import cachetools

    expected = "factory must return a new, empty cachetools cache, as `lambda: LFUCache(64)` does"
    if not callable(factory):
        raise TypeError(f"{expected}; a {type(factory).__name__} is not callable")
    try:
        first = factory()
    except TypeError as error:
        raise TypeError(f"{expected}; calling it failed: {error}") from error
    if not isinstance(first, cachetools.Cache):
        raise TypeError(f"{expected}, not a {type(first).__name__}")
    if first is factory() or len(first):
        raise ValueError(f"{expected}; each scope needs its own")
    return None if first.maxsize == float("inf") else max(int(first.maxsize), 0)


def check_function(function: Any) -> None:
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


def _check_ignore(ignore: Any) -> tuple[str, ...]:
    if isinstance(ignore, Iterable) and not isinstance(ignore, str):
        names = tuple(ignore)
        if all(isinstance(name, str) for name in names):
            return names
    raise TypeError(f"ignore must be a tuple of parameter names, such as ('loc',), not {ignore!r}")


def check_ir(ir: object) -> Binding | None:
    if ir is None:
        return None
    hooks.scan()
    if binding := binding_of(ir):
        return binding
    raise TypeError(f"ir must be a binding's `ir` module, such as mlir.ir, or None, not {ir!r}")
