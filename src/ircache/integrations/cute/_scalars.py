"""Shares the scalars in a helper's result between the same callers as CuTe DSL's own cache does.

`cute.assume(x, divby=8)` changes the scalar `x` in place, so all who were given that object learn
the fact. Kernels rely on this, and sharing more or less widely than stock would change their code.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from ..._core.classes import register_key
from ._layout import SCALARS


class _Result:
    """A method's result. Check mode compares it as it was made, before any `cute.assume`."""

    def __init__(self, value: object) -> None:
        self.value = value
        self.as_made = _contents(value)


def _contents(value: Any) -> object:
    if type(value) is tuple:
        return tuple(map(_contents, value))
    return (type(value), value.value) if isinstance(value, sys.modules[SCALARS].Numeric) else value


def register_keys(scalar_class: type) -> None:
    """Key a scalar by what it holds, since its `==` emits IR."""
    register_key(scalar_class, _scalar_key)
    register_key(_Result, _result_key)


def _scalar_key(scalar: Any) -> object:
    return scalar.value


def _result_key(result: _Result) -> object:
    return result.as_made


def cache_as_stock(function: Any, cache: Callable[[Any], Any]) -> tuple[Any, Any]:
    """Return a wrapper that skips the cache where stock does, and the cache behind it."""
    # A method makes new scalars. A function such as `cute.shape` passes on those of its argument.
    is_method = function.__qualname__ != function.__name__

    @functools.wraps(function)
    def make(*args: Any, **kwargs: Any) -> _Result:
        return _Result(function(*args, **kwargs))

    cached = cache(make if is_method else function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not _is_hashable((*args, *kwargs.values())):
            return function(*args, **kwargs)
        result = cached(*args, **kwargs)
        return result.value if is_method else result

    return call, cached


def _is_hashable(arguments: tuple[object, ...]) -> bool:
    try:
        hash(arguments)
    except TypeError:
        return False
    return True
