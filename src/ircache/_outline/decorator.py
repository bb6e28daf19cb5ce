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
    key: Callable[..., object] | None
    ignore: Iterable[str]
    depends_on: Callable[[], object] | None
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
    key: Callable[..., object] | None = None,
    ignore: Iterable[str] = (),
    depends_on: Callable[[], object] | None = None,
    hasher: Hasher | None = None,
    name: str | None = None,
    on_evict: OnEvict | None = None,
) -> Any:
    """Emit the body once a module as a private function, and a call to it on each call.

    Values among the arguments become parameters. Their types and the other arguments choose the
    function. Use it bare or with options.

    Args:
        ops: Emits the function, its return and the call, in place of the func dialect's ops.
        attributes: Attributes for each function, by name, in MLIR's syntax.
        ir: A binding's `ir` module. By default it is the one whose `with` block is innermost.
        key: Called with the call's arguments. Its result is keyed in place of them, beside the
            types of their Values.
        ignore: The names of parameters to leave out of the key.
        depends_on: Called with no arguments at each call. Its result joins the key, so return
            the values that the body reads, and not a plain object that holds them.
        hasher: A hasher's name, or a function from bytes to bytes, that digests long text in keys.
        name: The cache's name, and the start of each symbol.
        on_evict: Called with an `EvictionEvent` for each entry that leaves.

    Raises:
        TypeError: An option has the wrong type, or a call's result cannot leave the function.
        ValueError: An option has a bad value, or a call's body cannot stand alone. It uses a Value
            from outside, lets its own stack memory out, or makes invalid IR.

    Example:
        >>> @ircache.outline
        ... def double(x):
        ...     return arith.AddIOp(x, x).result
        >>> with ir.Context(), ir.Location.unknown():
        ...     module = ir.Module.create()
        ...     with ir.InsertionPoint(module.body):
        ...         result = double(double(arith.ConstantOp(ir.IndexType.get(), 1).result))
        >>> str(module).count("arith.addi"), str(module).count("call @double_")
        (1, 2)
    """
    if ops is not None and (isinstance(ops, type) or not isinstance(ops, FunctionOps)):
        raise TypeError(f"ops must be an object with function, return_ and call, not {ops!r}")
    attributes = {} if attributes is None else attributes
    if not isinstance(attributes, Mapping) or not all(
        isinstance(text, str) for pair in attributes.items() for text in pair
    ):
        raise TypeError("attributes must map names to MLIR text, as {'no_inline': 'unit'} does")
    options = check_options(
        scope="module",
        ir=ir,
        key=key,
        ignore=ignore,
        depends_on=depends_on,
        hasher=hasher,
        name=name,
        on_evict=on_evict,
    )
    cache = functools.partial(OutlineCache, ops=ops, attributes=dict(attributes))
    return decorate(cache, options, function)
