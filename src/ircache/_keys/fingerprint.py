"""Digests of IR that do not depend on the context or the process.

They are taken from bytecode, which spells each distinct type and attribute once. Where bytecode
would leave something out, they are taken from the generic text.
"""

import hashlib
from typing import Any

from .._mlir import (
    Binding,
    Handle,
    Role,
    bytecode,
    classify,
    generic_text,
    is_lossy,
    lost_properties,
    problem_with,
    require_valid,
)
from .hashers import encode
from .scratch import blocks_of, cut_loose, nested_ops, scratch


def fingerprint(x: object) -> str:
    """Return a SHA-256, in hex, of a piece of IR or of text.

    For IR it is the same in every context and process that uses one build of a binding. Locations
    do not count, and of an operand from outside an operation only the type does.

    Args:
        x: A Type, Attribute, Operation, Module, str or bytes.

    Raises:
        TypeError: If `x` is anything else.
        ValueError: If `x` is an operation or a Module that does not verify.

    Example:
        >>> ircache.fingerprint("tuple<i32, f32>") == ircache.fingerprint("tuple<i32, f64>")
        False
    """
    if isinstance(x, str | bytes):
        return _digest("str" if isinstance(x, str) else "bytes", encode(x))
    if digest := ir_digest(x, locations=False):
        return digest
    raise TypeError(
        f"fingerprint takes a Type, Attribute, Operation, Module, str or bytes, "
        f"not {type(x).__name__}"
    )


def ir_digest(x: Any, *, locations: bool) -> str | None:
    """The fingerprint of IR, with or without its locations. None if `x` can have none."""
    if handle := classify(type(x)):
        ir = handle.binding.ir
        if isinstance(x, ir.Type):
            return _digest("type", _attribute_bytes(ir, ir.TypeAttr.get(x, x.context)))
        if isinstance(x, ir.Attribute):
            return _digest("attribute", _attribute_bytes(ir, x))
        if handle.role is Role.OPERATION or isinstance(x, ir.Module):
            return _digest("operation", _operation_bytes(handle.binding, x.operation, locations))
    return None


def _digest(kind: str, data: bytes) -> str:
    digest = hashlib.sha256(f"{kind}:".encode())
    digest.update(data)
    return digest.hexdigest()


def _exact_bytes(holder: Handle) -> bytes:
    data = bytecode(holder)
    return generic_text(holder) if is_lossy(data) else data


def _attribute_bytes(ir: Any, attribute: Handle) -> bytes:
    with scratch(ir, attribute.context) as block:
        holder = block.owner.operation
        holder.attributes["ircache.value"] = attribute
        return _exact_bytes(holder)


def _operation_bytes(binding: Binding, op: Handle, locations: bool) -> bytes:
    ir = binding.ir
    require_valid(op)
    with scratch(ir, op.context) as block:
        holder = block.owner.operation
        copy = op.clone(ir.InsertionPoint(block)).operation
        is_whole = not lost_properties(op, copy)
        if not _is_self_contained(copy, holder):
            cut_loose(ir, copy, block)
            _replace_successors(copy, block)
        if not locations:
            _strip_locations(binding, holder)
        data = _exact_bytes(holder)
    return data if is_whole else data + generic_text(op, locations=locations)


def _is_self_contained(copy: Handle, holder: Handle) -> bool:
    """True only if `copy` uses no Value or block from outside itself.

    The holder is isolated from above, so its verifier finds such a use, and does it many times
    as fast as a walk in Python.
    """
    if copy.name == "builtin.module":
        return True
    return not (len(copy.operands) or len(copy.successors) or problem_with(holder))


def _replace_successors(copy: Handle, block: Handle) -> None:
    targets = list(copy.successors)
    blocks = [block.region.blocks.append() for _ in targets]
    for index, target in enumerate(targets):
        copy.successors[index] = blocks[targets.index(target)]


def _strip_locations(binding: Binding, holder: Handle) -> None:
    ir = binding.ir
    try:
        passes = binding.sibling("passmanager").PassManager.parse("any(strip-debuginfo)")
    except ValueError:  # jaxlib lacks the pass, but has setters.
        ops, unknown = nested_ops(ir, holder), ir.Location.unknown()
        for op in ops:
            op.location = unknown
        for block in blocks_of(ops):
            for argument in block.arguments:
                argument.set_location(unknown)
    else:
        passes.enable_verifier(False)
        passes.run(holder)
