"""Arguments whose `==` and hash are their own, and may emit IR, raise, or blur two numbers."""

import contextlib
import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from .._base import contents, local
from .._mlir import Role
from .rules import Kind, Rule, rule_for
from .scratch import saved, scratch

T = TypeVar("T")

# How many of an object's parts are looked at, on every call.
_SEARCH_LIMIT = 256
_INT = rule_for(int)


def parts_of(obj: object) -> list[Any]:
    """`obj` and what its `==` is likely to look at, nearest first."""
    parts = [obj]
    for part in parts:
        rule = rule_for(type(part))
        if len(parts) < _SEARCH_LIMIT and (rule.is_container or rule.kind is Kind.ORDINARY):
            parts += contents(part)[: _SEARCH_LIMIT - len(parts)]
    return parts


def blurred(obj: object, typed: bool) -> tuple[object, ...] | None:
    """What `==` overlooks: the classes of the numbers in `obj`, and the signs of its zeros.

    None if it holds a Value, or its class is known to emit IR. Then `==` must not be asked.
    """
    found: list[object] = []
    for part in parts_of(obj):
        rule = rule_for(type(part))
        if rule.role is Role.VALUE or rule.emits_ir:
            return None
        if rule.untyped_tag:
            found.append("-0" if _is_negative_zero(part) else rule if typed else _INT)
    # Ints are the default, so that a lazily stored hash or count changes nothing.
    while found and found[-1] is _INT:
        found.pop()
    return tuple(found)


def _is_negative_zero(number: Any) -> bool:
    with contextlib.suppress(ArithmeticError, TypeError, ValueError):
        return any(x == 0 and math.copysign(1, x) < 0 for x in (number.real, number.imag))
    return False


def hash_of(obj: object, rule: Rule) -> int:
    """Each class's hash is watched once, since watching every call would cost too much."""
    if rule.hash_is_watched or not _is_building():
        return hash(obj)
    rule.hash_is_watched = True
    return _without_trace(lambda: hash(obj), rule, obj)


def confirm(mine: Any, theirs: Any) -> bool:
    """Whether an argument equals a stored one of its class and hash."""
    rule = rule_for(type(mine))
    try:
        if rule.equal is not operator.eq:
            return rule.equal(theirs, mine) is True
        if blurred(theirs, False) is None:  # It has gained a Value, which may be stale by now.
            return False
        if not _is_building():
            return (theirs == mine) is True
        equal = _without_trace(lambda: (theirs == mine) is True, rule, mine, theirs)
        return equal and not rule.emits_ir
    except Exception:
        return False


def _is_building() -> bool:
    frame = local.thread.innermost()
    return frame is not None and frame[1].current_ip() is not None


def _without_trace(ask: Callable[[], T], rule: Rule, *objects: object) -> T:
    """Throw away any IR that `ask` emits, and undo whatever the objects kept of it."""
    frame = local.thread.innermost()
    assert frame
    _, binding, context = frame
    restorers = [saved(part) for obj in objects for part in parts_of(obj)]
    with scratch(binding.ir, context) as block:
        try:
            return ask()
        finally:
            if len(block.operations):
                rule.emits_ir = True
                for restore in restorers:
                    restore()
