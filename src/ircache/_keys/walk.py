"""Searching an object for handles, within the budget."""

import contextlib
from collections.abc import Container, Iterator
from typing import Any

from .._base import attributes_of, contents, last_item, length_of
from .._mlir import Role
from .budget import MAX_GROWABLE_ITEMS, MAX_LOGGED_OPS, MAX_LOGGED_VALUES, Budget, OverBudget
from .rules import Kind, Rule, rule_for

# A DSL's scalar or tensor keeps its Value in an attribute, or in an attribute's attribute.
OBJECT_DEPTH = 2


def walk(
    root: object,
    depth_limit: int = OBJECT_DEPTH,
    skipped: Container[int] = (),
    longest: int | None = None,
) -> Iterator[tuple[Any, Rule, int]]:
    """Yield `root` and what it holds, the nearest first. Raises `OverBudget`.

    It looks through containers and dataclasses, and through `depth_limit` other objects. It does
    not look into those whose `id` is in `skipped`, nor into lists, dicts and sets with more than
    `longest` items. With each part come its rule and the number of other objects around it. Any
    handle but `root` may be dead, so read only its class, address and stored context.
    """
    budget, seen = Budget(), set()
    queue: list[tuple[Any, int]] = [(root, 0)]
    for obj, depth in queue:
        rule = rule_for(type(obj))
        if rule.kind <= Kind.FLOAT or id(obj) in seen:
            continue
        seen.add(id(obj))
        yield obj, rule, depth
        if id(obj) in skipped or not (
            rule.is_container or (rule.is_searched and depth < depth_limit)
        ):
            continue
        length = length_of(obj) if rule.is_container else 0
        if rule.is_growable:
            if longest is not None and length > longest:
                continue
            budget.spend_on_growable(obj, length)
        budget.spend(length + dict.__len__(attributes_of(obj)))
        inner = depth if rule.is_container else depth + 1
        queue += [(part, inner) for part in contents(obj)]


def is_log(container: Any, *, of_values: bool = True) -> bool:
    """Whether an object's list, dict or set looks like a builder's record of what it has emitted.

    Keying such a record on each call would take far longer than emitting an op does.
    """
    length = length_of(container)
    if length <= MAX_LOGGED_OPS or length > MAX_GROWABLE_ITEMS:
        return False
    last = last_item(container)
    if rule_for(type(last)).role is Role.OPERATION:
        return True
    with contextlib.suppress(OverBudget):
        if of_values and length > MAX_LOGGED_VALUES:
            return any(rule.is_ir for _, rule, _ in walk(last, 1, longest=0))
    return False
