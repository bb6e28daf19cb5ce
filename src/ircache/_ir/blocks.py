"""Where live IR lies: its block, the blocks around that, and its neighbours."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from .binding import Binding, Handle, address, ancestors, owner_of, parent_of, symbol_name

_MAX_OPS_AFTER = 16


def block_of(binding: Binding, handle: Handle) -> Handle | None:
    """The block that an operation or a Value is in. For a part of an operation, that operation's.

    None if it is detached or outermost, or if the handle does not tell.
    """
    ir = binding.ir
    try:
        if isinstance(handle, ir.Value):
            handle = ir.Value.owner.fget(handle)  # A DSL's subclass may override the property.
            if isinstance(handle, ir.Block):
                return handle
        elif isinstance(handle, ir.InsertionPoint):
            handle = owner_of(handle)
        elif not isinstance(handle, ir._OperationBase):
            handle = getattr(handle, "owner", None)
        # Asking an outermost op for its block crashes.
        is_placed = isinstance(handle, ir._OperationBase) and parent_of(handle) is not None
        return _block_around(binding, handle) if is_placed else None
    except RuntimeError:  # The binding has disowned it.
        return None


def _block_around(binding: Binding, op: Handle) -> Handle:
    return binding.InsertionPoint(op).block  # Older releases have no `Operation.block`.


def enclosing_blocks(binding: Binding, ip: Handle) -> Iterator[Handle]:
    """The block of `ip` and those around it, the innermost first."""
    yield ip.block
    for op in ancestors(owner_of(ip))[:-1]:
        yield _block_around(binding, op)


def ops_before(ip: Handle) -> Iterator[Handle] | None:
    """The operations before `ip`, the nearest first. None if it is far from its block's end."""
    try:
        ops, after = ip.block.operations, ip.ref_operation
        backwards = (ops[index].operation for index in reversed(range(len(ops))))
        if after is None or address(after) in map(address, islice(backwards, _MAX_OPS_AFTER)):
            return backwards
    except RuntimeError:  # The binding has disowned it.
        pass
    return None


def find_symbol(ir: Any, module: Handle, name: str) -> Handle:
    """The operation of this name, which must be in `module`."""
    try:
        return ir.SymbolTable(module)[name].operation
    except KeyError:  # Newer releases leave unregistered operations out of the table.
        ops = module.regions[0].blocks[0].operations
        return next(op.operation for op in ops if symbol_name(op) == name)
