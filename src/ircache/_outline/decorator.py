"""The public function."""

import functools
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any, ParamSpec, TypedDict, TypeVar, Unpack, overload

from .._api import CachedFunction, Decorator, check_options, decorate
from .._keys import Hasher
from .._observe import OnEvict
from .cache import OutlineCache
from .ops import FunctionOps

P = ParamSpec("P")
R = TypeVar("R")


class _Options(TypedDict, total=False):
    ops: FunctionOps | None
    attributes: Mapping[str, str] | None
    ir: ModuleType | None
    ignore: Iterable[str]
    hasher: Hasher | None
    name: str | None
    on_evict: OnEvict | None


@overload
def outline(function: Callable[P, R], /, **options: Unpack[_Options]) -> CachedFunction[P, R]: ...
@overload
def outline(**options: Unpack[_Options]) -> Decorator: ...
def outline(
    function: Any = None,
    /,
    *,
    ops: FunctionOps | None = None,
    attributes: Mapping[str, str] | None = None,
    ir: ModuleType | None = None,
    ignore: Iterable[str] = (),
    hasher: Hasher | None = None,
    name: str | None = None,
    on_evict: OnEvict | None = None,
) -> Any:
    """Emit the body once a module as a private function, and a call to it on each call.

    `ops` replaces the func dialect's ops. `attributes` go on each function, in MLIR's syntax.
    """
    if ops is not None and (isinstance(ops, type) or not isinstance(ops, FunctionOps)):
        raise TypeError(f"ops must be an object with function, return_ and call, not {ops!r}")
    attributes = {} if attributes is None else attributes
    if not isinstance(attributes, Mapping) or not all(
        isinstance(text, str) for pair in attributes.items() for text in pair
    ):
        raise TypeError("attributes must map names to MLIR text, as {'no_inline': 'unit'} does")
    options = check_options(
        scope="module", ir=ir, ignore=ignore, hasher=hasher, name=name, on_evict=on_evict
    )
    cache = functools.partial(OutlineCache, ops=ops, attributes=dict(attributes))
    return decorate(cache, options, function)
