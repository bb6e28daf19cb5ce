"""The ops that an outlined function is made of."""

import contextlib
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from ..._core import public
from ..._ir.binding import Handle


@public
@runtime_checkable
class FunctionOps(Protocol):
    """A dialect's function, return and call. Each method emits at the current insertion point.

    Pass an object that has these three methods to `outline` as `ops=`.

    Example:
        >>> isinstance(object(), ircache.FunctionOps)
        False
    """

    def function(self, name: str, inputs: Sequence[Handle], results: Sequence[Handle]) -> Handle:
        """Emit a private function of these types, with an empty first region, and return the op."""

    def return_(self, values: Sequence[Handle]) -> object:
        """Emit the terminator that returns `values`."""

    def call(
        self, name: str, operands: Sequence[Handle], results: Sequence[Handle]
    ) -> Sequence[Handle]:
        """Emit a call, and return one Value for each type in `results`."""


class FuncDialect:
    """Through the generic builder, since not every binding ships the dialect's Python module."""

    def __init__(self, ir: Any) -> None:
        self._ir = ir

    def function(self, name: str, inputs: Sequence[Handle], results: Sequence[Handle]) -> Handle:
        ir = self._ir
        _load_dialect(ir.Context.current)
        attributes = {
            "sym_name": ir.StringAttr.get(name),
            "sym_visibility": ir.StringAttr.get("private"),
            "function_type": ir.TypeAttr.get(ir.FunctionType.get(list(inputs), list(results))),
        }
        return ir.Operation.create("func.func", attributes=attributes, regions=1)

    def return_(self, values: Sequence[Handle]) -> object:
        return self._ir.Operation.create("func.return", operands=list(values))

    def call(
        self, name: str, operands: Sequence[Handle], results: Sequence[Handle]
    ) -> Sequence[Handle]:
        callee = {"callee": self._ir.FlatSymbolRefAttr.get(name)}
        call = self._ir.Operation.create("func.call", list(results), list(operands), callee)
        return list(call.results)


def _load_dialect(context: Handle) -> None:
    """The generic builder loads no dialect, and CIRCT leaves this one unloaded."""
    # Loading a dialect would break any of its ops that were made as unregistered ones.
    if not context.allow_unregistered_dialects:
        with contextlib.suppress(ValueError):  # The verifier then names the missing dialect.
            context.get_dialect_descriptor("func")
