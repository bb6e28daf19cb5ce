"""Digests of IR that do not depend on the context or the process.

They are taken from bytecode, which spells each distinct type and attribute once and elides nothing.
"""

import hashlib
import io
from typing import Any

from .._mlir import Binding, Handle, Role
from .hashers import encode
from .rules import rule_for
from .scratch import blocks_of, cut_loose, nested_ops, scratch


def fingerprint(x: object) -> str:
    """A SHA-256, in hex, of a Type, Attribute, Operation, Module, str or bytes.

    For IR it is the same in every context and process of one build of a binding. Locations do
    not count, and of an operand from outside an operation only the type does.
    """
    if isinstance(x, str | bytes):
        return _digest("str" if isinstance(x, str) else "bytes", encode(x))
    rule = rule_for(type(x))
    if binding := rule.binding:
        ir = binding.ir
        if isinstance(x, ir.Type):
            return _digest("type", _attribute_bytecode(ir, ir.TypeAttr.get(x, x.context)))
        if isinstance(x, ir.Attribute):
            return _digest("attribute", _attribute_bytecode(ir, x))
        if rule.role is Role.OPERATION or isinstance(x, ir.Module):
            return _digest("operation", _operation_bytecode(binding, x))
    raise TypeError(
        f"fingerprint takes a Type, Attribute, Operation, Module, str or bytes, "
        f"not {type(x).__name__}"
    )


def _digest(kind: str, data: bytes) -> str:
    digest = hashlib.sha256(f"{kind}:".encode())
    digest.update(data)
    return digest.hexdigest()


def _bytecode(op: Handle) -> bytes:
    file = io.BytesIO()
    op.write_bytecode(file)
    return file.getvalue()


def _attribute_bytecode(ir: Any, attribute: Handle) -> bytes:
    with scratch(ir, attribute.context) as block:
        holder = block.owner
        holder.attributes["ircache.value"] = attribute
        return _bytecode(holder)


def _operation_bytecode(binding: Binding, op: Handle) -> bytes:
    ir = binding.ir
    with scratch(ir, op.context) as block:
        copy = op.operation.clone(ir.InsertionPoint(block)).operation
        if not isinstance(op, ir.Module):
            cut_loose(ir, copy, block)
            _replace_successors(copy, block)
        _strip_locations(binding, block.owner.operation)
        return _bytecode(block.owner)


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
