"""Whether MLIR's own CSE would merge two copies of an operation, whatever lies between them."""

from typing import Any, TypeAlias

from .binding import Binding, Handle
from .passes import pass_manager
from .scratch import private_edits, replace_uses, values_of
from .serialize import problem_with
from .uses import nested_ops, uncast

# What MLIR has said of each signature. It holds types, so it must not outlive its context's scope.
Answers: TypeAlias = dict[tuple[Any, ...], bool]

_MAX_ANSWERS = 4096
# These hold an operation's data or its position in a shape, and never say what it may do.
_DATA = ("FloatAttr", "DenseI64ArrayAttr", "DenseIntElementsAttr", "DenseFPElementsAttr")
# These edits neither free nor move an op, so an unfinished one can wait to be judged.
KEEPS_OPS = ("ir.OpOperandList.", "ir.Value.")


def is_pure(binding: Binding, op: Handle, answers: Answers) -> bool:
    """False if `op`, or anything inside it, has effects or unknown ones, or is not valid."""
    if len(op.regions):
        ops = nested_ops(binding.ir, op)
        signature = tuple([_signature(binding.ir, each) for each in ops])
    else:
        ops, signature = [op], _signature(binding.ir, op)
    answer = answers.get(signature)
    if answer is None:
        if any(map(_is_unknown, ops)):
            answer = False
        elif problem_with(op):  # Asking could crash, and a valid op may have the same signature.
            return False
        else:
            answer = _is_merged(binding, op)
        if len(answers) >= _MAX_ANSWERS:
            answers.clear()
        answers[signature] = answer
    return answer


def _is_unknown(op: Handle) -> bool:
    """A cast of nothing is a placeholder, as for CIRCT's backedges, and may become any Value."""
    is_placeholder = op.name == "builtin.unrealized_conversion_cast" and not len(op.operands)
    return is_placeholder or not op.context.is_registered_operation(op.name)


def _signature(ir: Any, op: Handle) -> tuple[Any, ...]:
    """An operation's name, operand types and attributes."""
    operands, attributes = op.operands, op.attributes
    parts = [op.name]
    if len(operands):
        parts += map(ir.Value.type.fget, uncast(operands))
    elif len(attributes) == 1 and "value" in attributes:
        return (*parts, "value")  # A program has a great many constants, and they are all alike.
    for index in range(len(attributes)):
        attribute = attributes[name := attributes[index].name]
        parts += (name, None if type(attribute).__name__ in _DATA else attribute)
    return tuple(parts)


def _is_merged(binding: Binding, op: Handle) -> bool:
    ir, manager = binding.ir, pass_manager(binding)
    try:
        passes = manager.parse("builtin.module(cse)", op.context)
    except ValueError:  # The binding has no such pass, so every effect is unknown.
        return False
    passes.enable_verifier(False)
    # By default older releases disown handles after a run, those of open insertion points too.
    options = {"invalidate_ops": False} if "invalidate_ops" in manager.run.__doc__ else {}
    # No `with` block of the binding's is entered, since an interrupt could leave that open.
    with private_edits():
        holder = _unknown_effect(ir, op, [], False)
        try:
            block = holder.regions[0].blocks[0]
            # Nothing could be appended after a terminator, so the copies go before another op.
            ip = ir.InsertionPoint(_unknown_effect(ir, op, [], ir.InsertionPoint(block)))
            for _ in range(2):  # No handle is kept, since the pass may erase a copy.
                _unknown_effect(ir, op, uncast(op.clone(ip).operation.results), ip)
            del ip
            replace_uses(
                ir, values_of(ir, holder).captures, ir.InsertionPoint.at_block_begin(block)
            )
            before = len(block.operations)
            passes.run(holder, **options)
            return len(block.operations) < before
        finally:
            holder.erase()


def _unknown_effect(ir: Any, like: Handle, operands: list[Handle], ip: Handle) -> Handle:
    """Make an op that keeps its operands in use, and stands for any store. Every context has it."""
    op = ir.Operation.create("builtin.module", [], operands, regions=1, loc=like.location, ip=ip)
    op.regions[0].blocks.append()
    return op.operation
