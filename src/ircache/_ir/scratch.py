"""IR that ircache builds for its own use, and that the program never sees."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from .binding import Handle, address
from .uses import defined_in, nested_ops, uncast

# An op, the number of one of its operands, and that operand.
Use: TypeAlias = tuple[Handle, int, Handle]


class _Private(threading.local):
    depth = 0


_private = _Private()


@contextlib.contextmanager
def private_edits() -> Iterator[None]:
    """Mark a block that builds and edits only such IR, so that it ends nobody's entries."""
    _private.depth += 1
    try:
        yield
    finally:
        _private.depth -= 1


def is_private() -> bool:
    """Whether this thread is inside such a block."""
    return _private.depth > 0


@contextlib.contextmanager
def scratch(ir: Any, context: Handle) -> Iterator[Handle]:
    """Build into a block outside every module, and erase it afterwards."""
    with private_edits(), ir.Location.unknown(context):
        holder = ir.Operation.create("builtin.module", regions=1, ip=False)
        try:
            block = holder.regions[0].blocks.append()
            with ir.InsertionPoint(block):
                yield block
        finally:
            holder.operation.erase()


def plain(ir: Any, value: Any) -> Handle:
    """A Value without a DSL's wrapper. Some DSLs cast to an object that has it in `value`."""
    return ir.Value(value if issubclass(type(value), ir.Value) else value.value)


class Values(NamedTuple):
    defined: set[Handle]
    # These are the uses of Values from outside.
    captures: list[Use]


def values_of(ir: Any, root: Handle) -> Values:
    ops, defined = nested_ops(ir, root), set(defined_in(ir, root))
    uses = [(op, index, value) for op in ops for index, value in enumerate(uncast(op.operands))]
    return Values(defined, [use for use in uses if use[2] not in defined])


def uses_outside(ir: Any, root: Handle, defined: set[Handle]) -> list[Use]:
    """Where ops outside `root` use its Values."""
    inside = set(map(address, nested_ops(ir, root)))
    uses = ((use.owner.operation, use.operand_number, v) for v in defined for use in v.uses)
    return [use for use in uses if address(use[0]) not in inside]


def cut_loose(ir: Any, root: Handle, block: Handle) -> None:
    """Replace the Values that `root` captures with stand-ins at the start of `block`."""
    if captures := values_of(ir, root).captures:
        with scratch(ir, root.context):
            replace_uses(ir, captures, ir.InsertionPoint.at_block_begin(block))


def drop_uses_outside(ir: Any, root: Handle, defined: set[Handle]) -> None:
    """Give stand-ins to the ops that use Values of `root`, so that it can be freed."""
    with scratch(ir, root.context):
        for use in uses_outside(ir, root, defined):
            replace_uses(ir, [use], ir.InsertionPoint(use[0]))


def replace_uses(ir: Any, uses: list[Use], ip: Handle) -> None:
    """Give these uses stand-ins, which are made at `ip`."""
    if not uses:
        return
    values = list(dict.fromkeys(value for _, _, value in uses))
    types = [value.type for value in values]
    loc = ir.Location.unknown(uses[0][0].context)
    source = ir.Operation.create("builtin.unrealized_conversion_cast", types, loc=loc, ip=ip)
    stand_ins = dict(zip(values, uncast(source.results), strict=True))
    for op, index, value in uses:
        op.operands[index] = stand_ins[value]
