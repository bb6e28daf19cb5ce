"""Building one private function, and naming it."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..._ir.binding import MODULE_OPS, Handle, ancestors, symbol_name
from ..._ir.blocks import find_symbol
from ..._ir.comparison import IRComparison
from ..._ir.fingerprint import fingerprint
from ..._ir.scratch import (
    cut_loose,
    drop_uses_outside,
    private_edits,
    scratch,
    uses_outside,
    values_of,
)
from ..._ir.serialize import problem_with
from ..._ir.uses import addresses_in, nested_ops, value_address
from ..check.snapshot import Snapshot
from .ops import FunctionOps
from .stack_memory import escaping_allocation

# The module's symbols, and the digest of each that is known to be an unchanged callee.
Symbols = dict[str, str | None]

_DIGEST_CHARS = 16
_pending = itertools.count()


class Builder:
    """Adds a function to the module around the current insertion point."""

    def __init__(self, ir: Any, ops: FunctionOps, name: str, attributes: Mapping[str, str]) -> None:
        self.name = name
        self._ir = ir
        self._ops = ops
        self._attributes = attributes
        self._caller = ir.InsertionPoint.current.block
        chain = ancestors(self._caller.owner)
        self._module = next(op for op in chain if op.name in MODULE_OPS)
        self._is_called_in_module = chain[0] is self._module
        self._ops_before = self._ops_at_caller()

    def _ops_at_caller(self) -> int:
        """A module's own block is left out, since a body may add symbols to it."""
        return 0 if self._is_called_in_module else len(self._caller.operations)

    def trace(
        self,
        inputs: Sequence[Handle],
        body: Callable[[list[Handle]], list[Handle]],
        snapshot: Snapshot,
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
            self._check_isolated(stand_in, snapshot)
            self._check_memory(stand_in, results)
            function = self._function(self.name, inputs, [value.type for value in results])
        except BaseException:
            # It is not erased, since the traceback holds its Values. This frame now holds it too.
            with private_edits():
                defined = values_of(self._ir, stand_in).defined
                self._undo_escapes(snapshot, defined)
                drop_uses_outside(self._ir, stand_in, defined)
                cut_loose(self._ir, stand_in, entry)
                stand_in.detach_from_parent()
            raise
        with private_edits():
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
        return f"{self.name}.pending.{next(_pending)}"

    def _check_isolated(self, function: Handle, snapshot: Snapshot) -> None:
        defined, captures = values_of(self._ir, function)
        if self._ops_at_caller() != self._ops_before or uses_outside(self._ir, function, defined):
            raise ValueError(
                f"the outlined function {self.name} built outside its body; have it build at "
                f"the current insertion point, or at one that it is passed as ip="
            )
        if captures:
            op, index, _ = captures[0]
            raise ValueError(
                f"the outlined function {self.name} captures an SSA value from outside its body, "
                f"as operand {index} of {op.name}; pass the Value as an argument, alone or in a "
                f"tuple, list, dict or dataclass"
            )
        if holders := self._undo_escapes(snapshot, defined):
            raise ValueError(
                f"the outlined function {self.name} left one of its own Values in its caller's "
                f"{holders[0]}, where it cannot be used; return the Value instead"
            )

    def _undo_escapes(self, snapshot: Snapshot, defined: set[Handle]) -> list[str]:
        return snapshot.undo_where_gained({value_address(self._ir, value) for value in defined})

    def _check_memory(self, function: Handle, results: list[Handle]) -> None:
        if allocation := escaping_allocation(self._ir, function, results):
            raise ValueError(
                f"the outlined function {self.name} lets the memory of its own {allocation} out, "
                f"whose life ends with the call; allocate it in the caller, and pass it in"
            )

    def _finish(self, function: Handle) -> None:
        for name, text in self._attributes.items():
            function.attributes[name] = self._ir.Attribute.parse(text)
        if problem := problem_with(function):
            raise ValueError(f"the outlined function {self.name} made invalid IR: {problem}")

    def compare_and_erase(self, function: Handle, symbol: str) -> None:
        """Raise `Difference` unless `function` is the same as the module's `symbol`."""
        with private_edits():
            try:
                self._finish(function)
                with scratch(self._ir, function.context):
                    new = addresses_in(self._ir, function)
                    IRComparison(self._ir, new, set()).compare(
                        self._find_and_take_name(function, symbol), function
                    )
            finally:
                function.erase()

    def publish(self, function: Handle, symbols: Symbols) -> str:
        """Name the function for its content, or drop it as a duplicate. Return the symbol."""
        with private_edits():
            try:
                self._finish(function)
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
        symbol = first = f"{self.name}_{digest[:_DIGEST_CHARS]}"
        for suffix in itertools.count(1):
            if symbol not in symbols or self._is_same_as(function, digest, symbol, symbols[symbol]):
                break
            symbol = f"{first}_{suffix}"
        return symbol

    def _is_same_as(self, function: Handle, digest: str, symbol: str, known: str | None) -> bool:
        """`known` is the digest of the module's `symbol`, if nothing can have changed that."""
        if known not in (None, digest):
            return False
        other = self._find_and_take_name(function, symbol)
        # A pass may have specialised a function's body to its callers, and kept its signature.
        if not known and (problem_with(other) or fingerprint(other) != fingerprint(function)):
            return False
        # A fingerprint tells `distinct` attributes apart within one function, but not across two.
        return self._attributes_in(other) == self._attributes_in(function)

    def _find_and_take_name(self, function: Handle, symbol: str) -> Handle:
        """Find the module's `symbol`, and give `function` its name, which is part of its IR."""
        self._rename(function, self._unused_name())  # A symbol table takes no name twice.
        other = find_symbol(self._ir, self._module, symbol)
        self._rename(function, symbol)
        return other

    def _attributes_in(self, function: Handle) -> list[Handle]:
        maps = (op.attributes for op in nested_ops(self._ir, function))
        return [each[index].attr for each in maps for index in range(len(each))]

    def _rename(self, function: Handle, name: str) -> None:
        function.attributes["sym_name"] = self._ir.StringAttr.get(name)

    def _scan(self) -> list[str]:
        names = map(symbol_name, self._module.regions[0].blocks[0].operations)
        return [name for name in names if name is not None]
