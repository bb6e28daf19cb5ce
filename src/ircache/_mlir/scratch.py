"""Looking at IR, and running others' code, without leaving a trace in either."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from .binding import Handle
from .building import unrecorded
from .serialize import quietly
from .uses import blocks_of, nested_ops, unwrap_value


@contextlib.contextmanager
def scratch(ir: Any, context: Handle) -> Iterator[Handle]:
    """Build into a block outside every module, and erase it afterwards."""
    with quietly(), unrecorded(), ir.Location.unknown(context):
        holder = ir.Operation.create("builtin.module", regions=1, ip=False)
        try:
            block = holder.regions[0].blocks.append()
            with ir.InsertionPoint(block):
                yield block
        finally:
            holder.operation.erase()


def plain(ir: Any, value: Any) -> Handle:
    """A Value without a DSL's wrapper."""
    return ir.Value(unwrap_value(ir, value))


class Values(NamedTuple):
    defined: set[Handle]
    # Each op, operand number and Value where one from outside is used.
    captures: list[tuple[Handle, int, Handle]]


def values_of(ir: Any, root: Handle) -> Values:
    ops = nested_ops(ir, root)
    # Merely reading a Value runs a DSL's caster, which may emit ops.
    with scratch(ir, root.context):
        defined = {plain(ir, value) for op in ops for value in op.results}
        blocks = [block for op in ops for block in blocks_of(op)]
        defined.update(plain(ir, value) for block in blocks for value in block.arguments)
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
