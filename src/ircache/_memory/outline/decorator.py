"""The public function."""

from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from ..._core.function import CachedFunction, Decorator, decorate
from ..._core.options import takes_options
from ..options import MemoryKeywords
from .cache import OutlineCache, OutlineOptions
from .ops import FunctionOps

P = ParamSpec("P")
R = TypeVar("R")


class _Keywords(MemoryKeywords, total=False):
    ops: FunctionOps | None
    attributes: Mapping[str, str] | None


@overload
def outline(function: Callable[P, R], /, **options: Unpack[_Keywords]) -> CachedFunction[P, R]: ...
@overload
def outline(**options: Unpack[_Keywords]) -> Decorator: ...
@takes_options(OutlineOptions, _Keywords)
def outline(function: Any = None, /, **options: Unpack[_Keywords]) -> Any:
    """Emit the body once a module as a private function, and a call to it on each call.

    Values among the arguments become parameters. Their types and the other arguments choose the
    function. Use it bare or with options.

    Args:
        ops: Emits the function, its return and the call, in place of the func dialect's ops.
        attributes: Attributes for each function, by name, in MLIR's syntax.
        key: Called with the call's arguments. Its result is keyed in place of them, beside the
            types of their Values.
        name: The cache's name, and the start of each symbol.
        ir, ignore, depends_on, hasher, on_evict: As for `lru_cache_ir`.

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
    return decorate(OutlineCache, OutlineOptions(**options), function)
