"""Looking at IR, and running others' code, without leaving a trace in either."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ._mlir.binding import Handle
from ._threads import local


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Let ircache edit IR that only it has seen, without ending anyone's entries."""
    thread = local.thread
    thread.quiet += 1
    try:
        yield
    finally:
        thread.quiet -= 1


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


def outside_operands(ir: Any, ops: list[Handle]) -> list[tuple[Handle, int, Handle]]:
    """Each op, operand number and Value where one of `ops` uses what none of them defines."""
    # Merely reading a Value runs a DSL's caster, which may emit ops.
    with scratch(ir, ops[0].context):
        defined = {plain(ir, value) for op in ops for value in op.results}
        defined.update(plain(ir, value) for block in blocks_of(ops) for value in block.arguments)
        uses = [(op, i, plain(ir, value)) for op in ops for i, value in enumerate(op.operands)]
    return [use for use in uses if use[2] not in defined]
