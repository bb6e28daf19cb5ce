"""What lies inside a live operation, and what depends on it.

Each answer is a set of addresses, which can be compared with a cached handle's without touching
its IR. An answer is None where finding it would take too long or would run a DSL's value caster.
"""

from collections.abc import Callable
from typing import Any

from .binding import Handle, Role, address, ancestors, classify, owner_of, parent_of
from .building import EmitsIR, without_ops

_MAX_OPS = 1000
_MAX_DEPENDENTS = 200


class _TooLarge(Exception):
    pass


def unwrap_value(ir: Any, value: Any) -> Handle:
    """Some DSLs cast a Value to an object that has it in `value`."""
    return value if issubclass(type(value), ir.Value) else value.value


def value_address(ir: Any, value: Any) -> int:
    return int(ir.Value.__hash__(unwrap_value(ir, value)))


def handle_address(handle: Handle) -> int | None:
    """The address of a Value or an operation, which may be dead. None for other handles."""
    found = classify(type(handle))
    if found and found.role is Role.VALUE:
        return value_address(found.binding.ir, handle)
    try:
        return address(handle) if found and found.role is Role.OPERATION else None
    except RuntimeError:  # The binding has disowned it.
        return None


def users_of(ir: Any, value: Any) -> list[Handle]:
    uses = ir.Value.uses.fget(unwrap_value(ir, value))
    return [use.owner.operation for use in uses]


def root_of(handle: Handle) -> Handle | None:
    """The outermost operation around a live handle. None if the handle does not tell."""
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
        return None if op is None else ancestors(op)[-1]
    except RuntimeError:  # The binding has disowned it.
        return None


def dependents_of(ir: Any, op: Handle) -> set[int] | None:
    """`op`, the operations around it, those that use any of these, and all their Values."""

    def search(found: set[int]) -> None:
        queue = [op]
        for each in queue:
            if (at := address(each)) in found:
                continue
            if len(queue) > _MAX_DEPENDENTS:
                raise _TooLarge
            found.add(at)
            for value in items(each.results):
                found.add(value_address(ir, value))
                queue += users_of(ir, value)
            if (parent := parent_of(each)) is not None:
                queue.append(parent)

    return collect(search)


def addresses_in(ir: Any, root: Handle, limit: int | None = None) -> set[int]:
    """`root`, and the operations, blocks and Values inside it. This may run a DSL's caster."""
    found: set[int] = set()
    for op in nested_ops(ir, root, limit):
        blocks = blocks_of(op)
        values = [*items(op.results), *(arg for block in blocks for arg in items(block.arguments))]
        found.update([address(op), *map(hash, blocks)], (value_address(ir, v) for v in values))
    return found


def contents_of(ir: Any, root: Handle, limit: int | None = _MAX_OPS) -> set[int] | None:
    return collect(lambda found: found.update(addresses_in(ir, root, limit)))


def built_in(ir: Any, block: Handle) -> set[int] | None:
    """The operations directly in `block`, their results, and its arguments."""

    def search(found: set[int]) -> None:
        found.update(value_address(ir, value) for value in items(block.arguments))
        for op in block.operations:
            found.add(address(op))
            found.update(value_address(ir, value) for value in items(op.operation.results))

    return collect(search)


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


def collect(search: Callable[[set[int]], None]) -> set[int] | None:
    found: set[int] = set()
    try:
        without_ops(search, found)
    except (EmitsIR, Exception):  # A caster may raise anything.
        return None
    return found
