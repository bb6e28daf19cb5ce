"""Whether a result's IR lies in its scope's block, or in a block that encloses it.

Asking a Value for its op can take longer than making it did. So a body that has built at the
scope's insertion point, and nowhere else, is taken to return what it built.
"""

from typing import Any

from .._keys import Key, rule_for
from .._mlir import (
    ANYWHERE,
    HERE,
    Binding,
    Handle,
    Role,
    Visit,
    Visits,
    block_of,
    built_in,
    enclosing_blocks,
    handle_address,
    visible_at,
)
from .._observe import Bypass, BypassReason

_ELSEWHERE = Bypass(
    BypassReason.BUILT_ELSEWHERE,
    "the result's IR is neither in the insertion point's block nor in one that encloses it",
)
_UNKNOWN = Bypass(
    BypassReason.BUILT_ELSEWHERE,
    "the body built at another insertion point, and the IR inside its result may be there",
)


def may_have_built_elsewhere(visits: Visits, ip: Handle) -> bool:
    return ANYWHERE in visits or bool(_other_visits(visits, ip))


def _other_visits(visits: Visits, ip: Handle) -> list[Visit]:
    found = [visit for visit in visits.values() if visit and visit.ip is not ip]
    binding = rule_for(type(ip)).binding
    # A body that is passed `ip=` may ignore it, and build at the current insertion point.
    if HERE in visits and id(ip) not in visits and binding:
        current = binding.current_ip()
        if current is not ip and current is not None:
            found.append(Visit(current, was_empty=False))
    return found


def check_placement(
    result: Any, handles: list[Any], key: Key, visits: Visits, ip: Handle
) -> Bypass | None:
    """`handles` are those in `result`. Only `result` itself may be asked where it is."""
    binding = rule_for(type(ip)).binding
    assert binding
    handles = [handle for handle in handles if not isinstance(handle, binding.ir.Module)]
    is_alive = bool(handles) and handles[0] is result
    is_only_here = not may_have_built_elsewhere(visits, ip)
    if not handles or (is_only_here and (HERE in visits or id(ip) in visits)):
        return None
    if is_only_here and not is_alive:
        return _check_older(binding, handles, key, ip)
    try:
        allowed = {hash(block) for block in enclosing_blocks(binding, ip)}
        if is_alive and (block := block_of(binding, result)) is not None:
            return None if hash(block) in allowed else _ELSEWHERE
        if is_alive and rule_for(type(result)).role is not Role.IR_PART:
            return _ELSEWHERE
        others = [v for v in _other_visits(visits, ip) if hash(v.ip.block) not in allowed]
    except RuntimeError:  # The binding has disowned an insertion point.
        return _UNKNOWN
    return _UNKNOWN if ANYWHERE in visits else _search(binding, handles, others)


def _check_older(binding: Binding, handles: list[Any], key: Key, ip: Handle) -> Bypass | None:
    """The body has built nothing, so it has found its result, perhaps in a builder's state."""
    given = {handle_address(obj) for obj in key.objects if rule_for(type(obj)).is_ir}
    values = [h for h in handles if rule_for(type(h)).role is Role.VALUE]
    values = [value for value in values if handle_address(value) not in given]
    is_visible = visible_at(binding, ip) if values else None
    return None if is_visible is None or all(map(is_visible, values)) else _ELSEWHERE


def _search(binding: Binding, handles: list[Any], visits: list[Visit]) -> Bypass | None:
    """Look for the handles in the blocks that the body has filled."""
    addresses = set(map(handle_address, handles))
    for ip, was_empty in visits:
        # Searching a block that holds more than the body's own ops would take unbounded time.
        found = built_in(binding.ir, ip.block) if was_empty else None
        if found is None or None in addresses:
            return _UNKNOWN
        if not found.isdisjoint(addresses):
            return _ELSEWHERE
    return None
