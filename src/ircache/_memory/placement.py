"""Whether a result's IR lies in its scope's block, or in a block that encloses it.

Asking a Value for its op can take longer than making it did. So a body that has built at the
scope's insertion point, and nowhere else, is taken to return what it built.
"""

from typing import Any

from .._core.records import Bypass, BypassReason
from .._ir.binding import Binding, Handle, Role
from .._ir.blocks import block_of, enclosing_blocks
from .._ir.uses import built_in, handle_address
from .hooks.building import Footprint, Place
from .keys.key import Key
from .keys.rules import rule_for
from .scopes.visibility import visible_at

_ELSEWHERE = Bypass(
    BypassReason.BUILT_ELSEWHERE,
    "the result's IR is neither in the insertion point's block nor in one that encloses it",
)
_UNKNOWN = Bypass(
    BypassReason.BUILT_ELSEWHERE,
    "the body built at another insertion point, and the IR inside its result may be there",
)


def may_have_built_elsewhere(footprint: Footprint, ip: Handle) -> bool:
    return footprint.built_anywhere or bool(_other_places(footprint, ip))


def _other_places(footprint: Footprint, ip: Handle) -> list[Place]:
    found = [place for place in footprint.places.values() if place.ip is not ip]
    binding = rule_for(type(ip)).binding
    # A body that is passed `ip=` may ignore it, and build at the current insertion point.
    if footprint.built_here and id(ip) not in footprint.places and binding:
        current = binding.current_ip()
        if current is not ip and current is not None:
            found.append(Place(current, was_empty=False))
    return found


def check_placement(
    result: Any, handles: list[Any], key: Key, footprint: Footprint, ip: Handle
) -> Bypass | None:
    """`handles` are those in `result`. Only `result` itself may be asked where it is."""
    binding = rule_for(type(ip)).binding
    assert binding
    handles = [handle for handle in handles if not isinstance(handle, binding.ir.Module)]
    is_alive = bool(handles) and handles[0] is result
    is_only_here = not may_have_built_elsewhere(footprint, ip)
    if not handles or (is_only_here and (footprint.built_here or id(ip) in footprint.places)):
        return None
    if is_only_here and not is_alive:
        return _check_older(binding, handles, key, ip)
    try:
        allowed = {hash(block) for block in enclosing_blocks(binding, ip)}
        if is_alive and (block := block_of(binding, result)) is not None:
            return None if hash(block) in allowed else _ELSEWHERE
        if is_alive and rule_for(type(result)).role is not Role.IR_PART:
            return _ELSEWHERE
        others = [p for p in _other_places(footprint, ip) if hash(p.ip.block) not in allowed]
    except RuntimeError:  # The binding has disowned an insertion point.
        return _UNKNOWN
    return _UNKNOWN if footprint.built_anywhere else _search(binding, handles, others)


def _check_older(binding: Binding, handles: list[Any], key: Key, ip: Handle) -> Bypass | None:
    """The body has built nothing, so it has found its result, perhaps in a builder's state."""
    given = {handle_address(obj) for obj in key.objects if rule_for(type(obj)).is_ir}
    values = [h for h in handles if rule_for(type(h)).role is Role.VALUE]
    values = [value for value in values if handle_address(value) not in given]
    is_visible = visible_at(binding, ip) if values else None
    return None if is_visible is None or all(map(is_visible, values)) else _ELSEWHERE


def _search(binding: Binding, handles: list[Any], places: list[Place]) -> Bypass | None:
    """Look for the handles in the blocks that the body has filled."""
    addresses = set(map(handle_address, handles))
    for ip, was_empty in places:
        # Searching a block that holds more than the body's own ops would take unbounded time.
        found = built_in(binding.ir, ip.block) if was_empty else None
        if found is None or None in addresses:
            return _UNKNOWN
        if not found.isdisjoint(addresses):
            return _ELSEWHERE
    return None
