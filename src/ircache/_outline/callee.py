"""Building one private function, and naming it."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._fingerprint import fingerprint
from .._mlir.binding import MODULE_OPS, Handle, ancestors
from .._scratch import nested_ops, outside_operands, quietly
from .ops import FunctionOps

_DIGEST_CHARS = 16
_pending = itertools.count()


class Builder:
    """Adds functions to the module around the current insertion point."""

    def __init__(self, ir: Any, ops: FunctionOps, attributes: Mapping[str, str]) -> None:
        self._ir = ir
        self._ops = ops
        self._attributes = attributes
        chain = ancestors(ir.InsertionPoint.current.block.owner)
        self._module = next(op for op in chain if op.name in MODULE_OPS)

    def build(
        self,
        stem: str,
        inputs: Sequence[Handle],
        body: Callable[[list[Handle]], list[Handle]],
        symbols: Callable[[], dict[str, str | None]],
    ) -> str:
        """Trace `body` into a function, and return its symbol. On an error, nothing is left."""
        ir = self._ir
        # The result types are not known until the body has run, and it runs inside the module,
        # where its own outlined calls go. So its block starts out in a stand-in.
        stand_in = self._function(f"{stem}.pending.{next(_pending)}", inputs, [])
        try:
            block = stand_in.regions[0].blocks.append(*inputs)
            with ir.InsertionPoint(block):
                results = body(list(block.arguments))
                self._ops.return_(results)
            self._check_isolated(stem, stand_in)
            function = self._function(stem, inputs, [value.type for value in results])
            with quietly():
                for block in list(stand_in.regions[0].blocks):
                    block.append_to(function.regions[0])
        finally:
            _erase(stand_in)
        try:
            return self._name(function, stem, symbols())
        except BaseException:
            _erase(function)
            raise

    def _function(self, name: str, inputs: Sequence[Handle], results: Sequence[Handle]) -> Handle:
        ir, body = self._ir, self._module.regions[0].blocks[0]
        try:
            end = ir.InsertionPoint.at_block_terminator(body)
        except ValueError:
            end = ir.InsertionPoint(body)
        with end:
            return self._ops.function(name, inputs, results).operation

    def _check_isolated(self, stem: str, function: Handle) -> None:
        for op, index, _ in outside_operands(self._ir, nested_ops(self._ir, function)):
            raise ValueError(
                f"the outlined function {stem} captures an SSA value from outside its body, as "
                f"operand {index} of {op.name}; pass that Value as an argument"
            )

    def _name(self, function: Handle, stem: str, symbols: dict[str, str | None]) -> str:
        """Name the function for its content, or drop it for its twin in the module.

        `symbols` has the module's names, and the digest of each that is known to be unchanged.
        """
        ir = self._ir
        if not symbols:
            symbols.update(dict.fromkeys(self._scan()))
        with quietly():
            for name, text in self._attributes.items():
                function.attributes[name] = ir.Attribute.parse(text)
            digest = fingerprint(function)
            first = f"{stem}_{digest[:_DIGEST_CHARS]}"
            name, suffix = first, 0
            while name in symbols and not self._is_twin(function, name, digest, symbols):
                suffix += 1
                name = f"{first}_{suffix}"
            if name in symbols:
                function.erase()
            else:
                function.attributes["sym_name"] = ir.StringAttr.get(name)
        symbols[name] = digest
        return name

    def _is_twin(
        self, function: Handle, name: str, digest: str, symbols: dict[str, str | None]
    ) -> bool:
        """A pass may have specialised a function's body to its callers, and kept its signature."""
        if symbols[name] is not None:
            return symbols[name] == digest
        ir = self._ir
        function.attributes["sym_name"] = ir.StringAttr.get(f"{name}.pending.{next(_pending)}")
        other = ir.SymbolTable(self._module)[name]
        function.attributes["sym_name"] = ir.StringAttr.get(name)
        return fingerprint(other) == fingerprint(function)

    def _scan(self) -> list[str]:
        ops = self._module.regions[0].blocks[0].operations
        names = (op.operation.attributes for op in ops)
        return [self._ir.StringAttr(name["sym_name"]).value for name in names if "sym_name" in name]


def _erase(op: Handle) -> None:
    with quietly():
        op.erase()
