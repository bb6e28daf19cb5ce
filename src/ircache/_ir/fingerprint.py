"""Digests of IR that do not depend on the context or the process.

They are taken from bytecode, which spells each distinct type and attribute once. Where bytecode
would leave something out, they are taken from the generic text.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from .._core import public
from .._core.names import as_bytes
from .binding import Binding, Handle, Role, ancestors, bindings, classify, ir_of
from .locations import strip_locations
from .scratch import cut_loose, scratch
from .serialize import (
    bytecode,
    canonical_text,
    copy_use_order,
    generic_text,
    is_lossy,
    lost_properties,
    problem_with,
    require_valid,
)


@public
def fingerprint(x: object) -> str:
    """Return a SHA-256, in hex, of a piece of IR or of text.

    For IR it is the same in every context and process that uses one build of a binding. Locations
    do not count, and of an operand from outside an operation only the type does.

    Args:
        x: A Type, Attribute, Operation, Module, str or bytes.

    Raises:
        TypeError: If `x` is anything else.
        ValueError: If `x` is an operation or a Module that does not verify, or if it needs
            printing and one of the process's printer flags cannot be overridden.

    Example:
        >>> ircache.fingerprint("tuple<i32, f32>") == ircache.fingerprint("tuple<i32, f64>")
        False
    """
    if isinstance(x, str | bytes):
        return _digest("str" if isinstance(x, str) else "bytes", as_bytes(x))
    if digest := _ir_digest(x, _operation_bytes):
        return digest
    raise TypeError(
        f"fingerprint takes a Type, Attribute, Operation, Module, str or bytes, "
        f"not {type(x).__name__}"
    )


def exact_digest(x: Any, *, locations: bool) -> str | None:
    """A digest of IR in which the order of each Value's uses counts. None for other objects."""

    def exact_bytes(binding: Binding, op: Handle) -> bytes:
        if locations and op.name == "builtin.module":
            require_valid(op)
            data = bytecode(op)
            return data + canonical_text(op) if is_lossy(data) else data
        return _operation_bytes(binding, op, locations=locations, use_order=True)

    return _ir_digest(x, exact_bytes)


def joint_digests(handles: Sequence[Handle]) -> tuple[str, ...]:
    """A digest of the IR of each context that has several pieces of it among `handles`.

    It tells which `distinct` attributes they have in common, which their own digests cannot.
    """
    digests = []
    for context in {id(handle.context): handle.context for handle in handles}.values():
        ir, inside = ir_of(context), [handle for handle in handles if handle.context is context]
        if len(inside) < 2:
            continue
        with scratch(ir, context) as block:
            holder = block.owner.operation
            for number, handle in enumerate(inside):
                if isinstance(handle, ir.Type | ir.Attribute):
                    is_type = isinstance(handle, ir.Type)
                    attribute = ir.TypeAttr.get(handle, context) if is_type else handle
                    holder.attributes[f"ircache.{number}"] = attribute
                else:
                    copy = handle.operation.clone(ir.InsertionPoint(block)).operation
                    if copy.name != "builtin.module":
                        cut_loose(ir, copy, block)
                        _replace_successors(copy, block)
            strip_locations(bindings[ir.__name__], holder)
            digests.append(_digest("joint", _exact_bytes(holder)))
    return tuple(digests)


def _ir_digest(x: Any, operation_bytes: Callable[[Binding, Handle], bytes]) -> str | None:
    if handle := classify(type(x)):
        ir = handle.binding.ir
        if isinstance(x, ir.Type):
            return _digest("type", _attribute_bytes(ir, ir.TypeAttr.get(x, x.context)))
        if isinstance(x, ir.Attribute):
            return _digest("attribute", _attribute_bytes(ir, x))
        if handle.role is Role.OPERATION or isinstance(x, ir.Module):
            return _digest("operation", operation_bytes(handle.binding, x.operation))
    return None


def _digest(kind: str, data: bytes) -> str:
    digest = hashlib.sha256(f"{kind}:".encode())
    digest.update(data)
    return digest.hexdigest()


def _exact_bytes(holder: Handle) -> bytes:
    data = bytecode(holder)
    return canonical_text(holder) if is_lossy(data) else data


def _attribute_bytes(ir: Any, attribute: Handle) -> bytes:
    with scratch(ir, attribute.context) as block:
        holder = block.owner.operation
        holder.attributes["ircache.value"] = attribute
        return _exact_bytes(holder)


def _operation_bytes(
    binding: Binding, op: Handle, *, locations: bool = False, use_order: bool = False
) -> bytes:
    ir = binding.ir
    require_valid(op)
    with scratch(ir, op.context) as block:
        holder = block.owner.operation
        copy = op.clone(ir.InsertionPoint(block)).operation
        is_whole = not lost_properties(op, copy)
        if use_order:
            copy_use_order(op, copy)
        if not _is_self_contained(op, holder):
            cut_loose(ir, copy, block)
            _replace_successors(copy, block)
        if not locations:
            strip_locations(binding, holder)
        data = _exact_bytes(holder) + (bytecode(holder) if use_order else b"")
    return data if is_whole else data + generic_text(op, locations=locations)


def _is_self_contained(op: Handle, holder: Handle) -> bool:
    """True only if `op`, whose copy is in `holder`, uses no Value or block from outside itself."""
    if op.name == "builtin.module":
        return True
    if len(op.operands) or len(op.successors):
        return False
    # The holder is isolated from above, so its verifier finds such a use, many times as fast as
    # a walk in Python. But a verifier may crash if its op has another kind of parent than before.
    around = [parent.name for parent in ancestors(op)[1:]]
    return set(around) <= {"builtin.module"} and not problem_with(holder)


def _replace_successors(copy: Handle, block: Handle) -> None:
    targets = list(copy.successors)
    blocks = [block.region.blocks.append() for _ in targets]
    for index, target in enumerate(targets):
        copy.successors[index] = blocks[targets.index(target)]
