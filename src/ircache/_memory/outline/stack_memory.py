"""Whether a function lets the address of its own stack memory out.

The bindings cannot be asked for an op's effects, so ops are known by their names.
"""

import re
from typing import Any

from ..._ir.binding import Handle, address, parent_of
from ..._ir.uses import addresses_of, blocks_of, items, nested_ops, uncast, value_address

# A buffer in a GPU's registers, shared memory or tensor memory belongs to one op, as a stack slot
# does, so two calls of a function would share it.
_ALLOCATES = re.compile(r"alloca$|stacksave$|alloc_[rst]mem$|make_fragment").search
_STORES = ("affine.store", "llvm.store", "memref.store", "ptr.store")
_COPIES = re.compile(r"\.(?:copy|memcpy|memmove)").search
_DATA = re.compile(r"b?f\d|tf32|i1$|(?:tensor|vector|complex)<[^!]*$").match
_INTEGER = re.compile(r"[su]?i\d+$|index$").match


def escaping_allocation(ir: Any, function: Handle, returned: list[Handle]) -> str | None:
    """The name of an op in `function` whose memory is returned, or has its address stored."""
    allocations = [op for op in nested_ops(ir, function) if _ALLOCATES(op.name)]
    if not allocations:
        return None
    wanted = {value_address(ir, value) for value in returned}
    # Memory gives an address back only if one has been stored.
    holds_addresses = any(_pointers_from(ir, op, function, False)[1] for op in allocations)
    reached = [(op, *_pointers_from(ir, op, function, holds_addresses)) for op in allocations]
    local = {at for op in allocations for at in addresses_of(ir, op.results)}
    escaping = (op for op, pointers, targets in reached if pointers & wanted or targets - local)
    return next((str(op.name) for op in escaping), None)


def _pointers_from(
    ir: Any, allocation: Handle, function: Handle, through_memory: bool
) -> tuple[set[int], set[int]]:
    """The Values that may point into an allocation, and those that its address is stored at."""
    pointers: set[int] = set()
    targets: set[int] = set()
    queue = uncast(allocation.results)
    for value in queue:
        if value_address(ir, value) in pointers:
            continue
        pointers.add(value_address(ir, value))
        for use in value.uses:
            user = use.owner.operation
            if user.name in _STORES and use.operand_number == 0:
                target = uncast(user.operands)[1]
                targets.add(value_address(ir, target))
                queue.append(target)
            elif through_memory and _COPIES(user.name):
                others = uncast(user.operands)[:2]
                targets.update(value_address(ir, each) for each in others)
                queue += others
            elif not through_memory and user.name.endswith(".load"):
                continue
            derived = _derived_from(user, function)
            queue += [each for each in derived if _may_point(user.name, value, each)]
    return pointers, targets


def _derived_from(user: Handle, function: Handle) -> list[Handle]:
    """The Values that an op may pass one of its operands on to."""
    blocks, results = [*blocks_of(user), *items(user.successors)], uncast(user.results)
    parent: Handle = parent_of(user)
    is_terminator = user.name.endswith(("yield", "condition", "return"))
    if is_terminator and address(parent) != address(function):
        blocks, results = blocks_of(parent), uncast(parent.results)
    return [*results, *(value for block in blocks for value in uncast(block.arguments))]


def _may_point(name: str, source: Handle, derived: Handle) -> bool:
    text = str(derived.type)
    if _DATA(text):
        return name == "bufferization.to_tensor"
    is_cast = "ptr" in name.partition(".")[2] or "pointer" in name
    return not _INTEGER(text) or is_cast or bool(_INTEGER(str(source.type)))
