"""Looking at IR, and running others' code, without leaving a trace in either."""

import contextlib
import copy
from collections import deque
from collections.abc import Callable, Iterator
from types import CellType
from typing import Any, NamedTuple

from .._base import contents, state_of
from .._mlir import Handle, quietly
from .rules import rule_for


@contextlib.contextmanager
def scratch(ir: Any, context: Handle) -> Iterator[Handle]:
    """Build into a block outside every module, and erase it afterwards."""
    with quietly(), ir.Location.unknown(context):
        holder = ir.Operation.create("builtin.module", regions=1, ip=False)
        try:
            block = holder.regions[0].blocks.append()
            with ir.InsertionPoint(block):
                yield block
        finally:
            holder.operation.erase()


def saved(obj: Any) -> Callable[[], None]:
    """A function that puts the attributes and items of `obj` back as they are now."""
    attributes = state_of(obj) if rule_for(type(obj)).is_opened else None
    has_items = issubclass(type(obj), list | dict | set | deque)
    items = copy.copy(obj) if has_items else contents(obj) if type(obj) is CellType else ()

    def restore() -> None:
        if has_items:
            obj.clear()
            (obj.extend if isinstance(obj, list | deque) else obj.update)(items)
        elif type(obj) is CellType:
            obj.cell_contents = next(iter(items), None)
        if attributes is not None:
            for name in state_of(obj).keys() - attributes.keys():
                object.__delattr__(obj, name)
            for name, value in attributes.items():
                object.__setattr__(obj, name, value)

    return restore


def plain(ir: Any, value: Any) -> Handle:
    """A Value without a DSL's wrapper. Some DSLs cast it to an object with the Value in `value`."""
    return ir.Value(value if issubclass(type(value), ir.Value) else value.value)


def nested_ops(ir: Any, op: Handle) -> list[Handle]:
    found = []

    def visit(inner: Handle) -> Any:
        found.append(inner)
        return ir.WalkResult.ADVANCE

    op.operation.walk(visit)
    return found


def blocks_of(ops: list[Handle]) -> list[Handle]:
    return [block for op in ops for region in op.regions for block in region.blocks]


class Values(NamedTuple):
    defined: set[Handle]
    # Each op, operand number and Value where one from outside is used.
    captures: list[tuple[Handle, int, Handle]]


def values_of(ir: Any, root: Handle) -> Values:
    ops = nested_ops(ir, root)
    # Merely reading a Value runs a DSL's caster, which may emit ops.
    with scratch(ir, root.context):
        defined = {plain(ir, value) for op in ops for value in op.results}
        defined.update(plain(ir, value) for block in blocks_of(ops) for value in block.arguments)
        uses = [(op, i, plain(ir, value)) for op in ops for i, value in enumerate(op.operands)]
    return Values(defined, [use for use in uses if use[2] not in defined])


def cut_loose(ir: Any, root: Handle, block: Handle) -> None:
    """Replace the Values that `root` captures with stand-ins at the start of `block`."""
    captures = values_of(ir, root).captures
    values = list(dict.fromkeys(value for _, _, value in captures))
    if not values:
        return
    with scratch(ir, root.context):
        source = ir.Operation.create(
            "builtin.unrealized_conversion_cast",
            results=[value.type for value in values],
            ip=ir.InsertionPoint.at_block_begin(block),
        )
        stand_ins = {old: plain(ir, new) for old, new in zip(values, source.results, strict=True)}
        for op, index, value in captures:
            op.operands[index] = stand_ins[value]
