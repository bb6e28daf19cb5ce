"""Comparing arguments whose `==` belongs to someone else, and may emit IR or raise."""

import math
import operator
from typing import Any

from ._mlir.binding import Role
from ._rules import Kind, pairs, rule_for, state_of
from ._scratch import scratch
from ._threads import local

# How many of an ordinary object's parts are looked at, on every call.
_SEARCH_LIMIT = 64


def defies_equality(obj: object) -> bool:
    """Whether `obj` holds a Value, whose `==` may emit IR, or a -0.0, which `==` takes for 0.0."""
    parts = list(state_of(obj).values())
    for index, part in enumerate(parts):
        rule = rule_for(type(part))
        if rule.role is Role.VALUE:
            return True
        if rule.kind is Kind.FLOAT and part == 0 and math.copysign(1, part) < 0:
            return True
        if index >= _SEARCH_LIMIT:
            break
        if rule.is_container or rule.kind is Kind.ORDINARY:
            parts += contents(part)[:_SEARCH_LIMIT]
    return False


def contents(obj: Any) -> list[Any]:
    """What an object holds, one level down."""
    cls = type(obj)
    found = list(state_of(obj).values())
    if issubclass(cls, dict):
        found += pairs(obj)
    elif issubclass(cls, slice):
        found += (obj.start, obj.stop, obj.step)
    for base in (tuple, list, set, frozenset):
        if issubclass(cls, base):
            found += base.__iter__(obj)
    return found


def confirm(mine: Any, theirs: Any) -> bool:
    """Whether two objects of one class and hash are equal."""
    rule = rule_for(type(mine))
    if rule.equal is not operator.eq:
        return rule.equal(theirs, mine) is True
    place = local.thread.place()
    if place is None or place.binding.current_ip() is None:
        return _is_true(mine, theirs)

    states = [(vars(obj), vars(obj).copy()) for obj in (mine, theirs) if type(obj).__dictoffset__]
    with scratch(place.binding.ir, place.context) as block:
        equal = _is_true(mine, theirs)
        if len(block.operations) == 0:
            return equal
        for state, before in states:  # They may have kept what `==` emitted.
            state.clear()
            state.update(before)
    rule.equal = operator.is_  # Never ask this class again.
    return False


def _is_true(mine: Any, theirs: Any) -> bool:
    try:
        return (theirs == mine) is True
    except Exception:
        return False
