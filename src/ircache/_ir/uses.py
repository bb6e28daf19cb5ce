"""What lies inside a live operation, and what depends on it.

Each answer is a set of addresses, which can be compared with a cached handle's without touching
its IR. An answer is None where finding it would take too long, or the binding has disowned an op.
"""

from typing import Any

from .binding import Handle, Role, address, ancestors, classify, owner_of, parent_of

_MAX_OPS = 1000
_MAX_DEPENDENTS = 200


class _TooLarge(Exception):
    pass


def uncast(values: Any) -> list[Handle]:
    """The Values in a list of results, operands or block arguments.

    Indexing or iterating would run a DSL's value caster, which may emit ops, and the bindings abort
    if it raises. Concatenation runs none.
    """
    found: list[Handle] = values + values[:0]
    return found


def value_address(ir: Any, value: Handle) -> int:
    return int(ir.Value.__hash__(value))


def handle_address(handle: Handle) -> int | None:
    """The address of a Value or an operation, which may be dead. None for other handles."""
    found = classify(type(handle))
    if found and found.role is Role.VALUE:
        return value_address(found.binding.ir, handle)
    try:
        return address(handle) if found and found.role is Role.OPERATION else None
    except RuntimeError:  # The binding has disowned it.
        return None


def users_of(ir: Any, value: Handle) -> list[Handle]:
    return [use.owner.operation for use in ir.Value.uses.fget(value)]


def root_of(handle: Handle) -> Handle | None:
    """The outermost operation around a live handle. None if the handle does not tell."""
    try:
        return None if (op := op_of(handle)) is None else ancestors(op)[-1]
    except RuntimeError:  # The binding has disowned it.
        return None


def op_of(handle: Handle) -> Handle | None:
    """The operation that a live handle is, or is a part of. None if the handle does not tell."""
    found = classify(type(handle))
    if found is None:
        return None
    ir, op = found.binding.ir, None
    try:
        if found.base is ir.InsertionPoint:
            op = owner_of(handle)
        elif found.base in (ir.Value, ir.Block, ir.Region):
            op = found.base.owner.fget(handle)
            op = op.owner if isinstance(op, ir.Block) else op
        else:
            op = getattr(handle, "operation", None)
        return op
    except RuntimeError:  # The binding has disowned it.
        return None


def dependents_of(ir: Any, op: Handle) -> set[int] | None:
    """`op`, the operations around it, those that use any of these, and all their Values."""
    found: set[int] = set()
    queue = [op]
    try:
        for each in queue:
            if (at := address(each)) in found:
                continue
            if len(queue) > _MAX_DEPENDENTS:
                return None
            found.add(at)
            for value in uncast(each.results):
                found.add(value_address(ir, value))
                queue += users_of(ir, value)
            if (parent := parent_of(each)) is not None:
                queue.append(parent)
    except RuntimeError:
        return None
    return found


def addresses_of(ir: Any, values: Any) -> set[int]:
    """Those of a list of results, operands or block arguments."""
    return set(map(ir.Value.__hash__, uncast(values)))


def addresses_in(ir: Any, root: Handle, limit: int | None = None) -> set[int]:
    """`root`, and the operations, blocks and Values inside it."""
    found: set[int] = set()
    for op in nested_ops(ir, root, limit):
        found.update([address(op)], addresses_of(ir, op.results))
        for block in blocks_of(op):
            found.update([hash(block)], addresses_of(ir, block.arguments))
    return found


def contents_of(ir: Any, root: Handle) -> set[int] | None:
    try:
        return addresses_in(ir, root, _MAX_OPS)
    except (_TooLarge, RuntimeError):
        return None


def built_in(ir: Any, block: Handle) -> set[int] | None:
    """The operations directly in `block`, their results, and its arguments."""
    try:
        found = addresses_of(ir, block.arguments)
        for op in block.operations:
            found.update([address(op)], addresses_of(ir, op.operation.results))
    except RuntimeError:
        return None
    return found


def nested_ops(ir: Any, root: Handle, limit: int | None = None) -> list[Handle]:
    """`root` and the operations inside it, each after those that it holds."""
    found: list[Handle] = []
    results = ir.WalkResult

    def add(op: Handle) -> Any:
        found.append(op)
        return results.INTERRUPT if len(found) == limit else results.ADVANCE

    root.operation.walk(add)
    if len(found) == limit:
        raise _TooLarge
    return found


def blocks_of(op: Handle) -> list[Handle]:
    return [block for region in items(op.regions) for block in region.blocks]


def items(sequence: Any) -> list[Any]:
    """Iterating ends in a C++ exception, which takes longer than the rest."""
    return [sequence[index] for index in range(len(sequence))]


def defined_in(ir: Any, root: Handle) -> list[Handle]:
    """The results and block arguments of `root` and of the operations inside it."""
    ops = nested_ops(ir, root)
    lists = [op.results for op in ops] + [block.arguments for op in ops for block in blocks_of(op)]
    return [value for values in lists for value in uncast(values)]
