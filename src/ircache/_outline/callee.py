"""Building one private function, and naming it."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._keys import cut_loose, fingerprint, quietly, values_of
from .._mlir import MODULE_OPS, Handle, ancestors
from .escapes import Watch
from .ops import FunctionOps

# The module's symbols, and the digest of each that is known to be an unchanged callee.
Symbols = dict[str, str | None]

_DIGEST_CHARS = 16
_pending = itertools.count()


class Builder:
    """Adds a function to the module around the current insertion point."""

    def __init__(self, ir: Any, ops: FunctionOps, stem: str) -> None:
        self._ir = ir
        self._ops = ops
        self._stem = stem
        chain = ancestors(ir.InsertionPoint.current.block.owner)
        self._module = next(op for op in chain if op.name in MODULE_OPS)

    def trace(
        self, inputs: Sequence[Handle], body: Callable[[list[Handle]], list[Handle]], watch: Watch
    ) -> Handle:
        """Make a function of `body`. On an error, nothing is left in the module."""
        # The result types are not known until the body has run, and it runs inside the module,
        # where its own outlined calls go. So its block starts out in a stand-in.
        stand_in = self._function(self._unused_name(), inputs, [])
        entry = stand_in.regions[0].blocks.append(*inputs)
        try:
            with self._ir.InsertionPoint(entry):
                results = body(list(entry.arguments))
                self._ops.return_(results)
            self._check_isolated(stand_in, watch)
            function = self._function(self._stem, inputs, [value.type for value in results])
        except BaseException:
            # Not erased: the traceback holds its Values, and through this frame now holds it too.
            with quietly():
                watch.undo_escapes(values_of(self._ir, stand_in).defined)
                cut_loose(self._ir, stand_in, entry)
                stand_in.detach_from_parent()
            raise
        with quietly():
            for block in list(stand_in.regions[0].blocks):
                block.append_to(function.regions[0])
            stand_in.erase()
        return function

    def _function(self, name: str, inputs: Sequence[Handle], results: Sequence[Handle]) -> Handle:
        ir, body = self._ir, self._module.regions[0].blocks[0]
        try:
            end = ir.InsertionPoint.at_block_terminator(body)
        except ValueError:
            end = ir.InsertionPoint(body)
        with end:
            return self._ops.function(name, inputs, results).operation

    def _unused_name(self) -> str:
        return f"{self._stem}.pending.{next(_pending)}"

    def _check_isolated(self, function: Handle, watch: Watch) -> None:
        defined, captures = values_of(self._ir, function)
        if captures:
            op, index, _ = captures[0]
            raise ValueError(
                f"the outlined function {self._stem} captures an SSA value from outside its body, "
                f"as operand {index} of {op.name}; pass the Value as an argument, alone or in a "
                f"tuple, list, dict or dataclass"
            )
        if holders := watch.undo_escapes(defined):
            raise ValueError(
                f"the outlined function {self._stem} left one of its own Values in its caller's "
                f"{holders[0]}, where it cannot be used; return the Value instead"
            )

    def publish(self, function: Handle, attributes: Mapping[str, str], symbols: Symbols) -> str:
        """Name the function for its content, or drop it for its twin. Return the symbol."""
        with quietly():
            try:
                for name, text in attributes.items():
                    function.attributes[name] = self._ir.Attribute.parse(text)
                digest = fingerprint(function)
                symbol = self._choose_symbol(function, digest, symbols)
            except BaseException:
                function.erase()
                raise
            if symbol in symbols:
                function.erase()
            else:
                self._rename(function, symbol)
        symbols[symbol] = digest
        return symbol

    def _choose_symbol(self, function: Handle, digest: str, symbols: Symbols) -> str:
        if not symbols:
            symbols.update(dict.fromkeys(self._scan()))
        symbol = first = f"{self._stem}_{digest[:_DIGEST_CHARS]}"
        for suffix in itertools.count(1):
            known = symbols.get(symbol, digest)
            if known == digest or (known is None and self._is_twin(function, symbol)):
                break
            symbol = f"{first}_{suffix}"
        return symbol

    def _is_twin(self, function: Handle, symbol: str) -> bool:
        """A pass may have specialised a function's body to its callers, and kept its signature."""
        self._rename(function, self._unused_name())  # A symbol table takes no name twice.
        other = self._ir.SymbolTable(self._module)[symbol]
        self._rename(function, symbol)  # The name is part of a fingerprint.
        return fingerprint(other) == fingerprint(function)

    def _rename(self, function: Handle, name: str) -> None:
        function.attributes["sym_name"] = self._ir.StringAttr.get(name)

    def _scan(self) -> list[str]:
        every = (op.operation.attributes for op in self._module.regions[0].blocks[0].operations)
        return [self._ir.StringAttr(each["sym_name"]).value for each in every if "sym_name" in each]
