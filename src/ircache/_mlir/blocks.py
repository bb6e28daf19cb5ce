"""Which block a live handle is in, and which blocks enclose an insertion point."""

from collections.abc import Iterator

from .binding import Binding, Handle, ancestors, owner_of, parent_of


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
