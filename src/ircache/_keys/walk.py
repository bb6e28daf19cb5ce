"""Searching an object for handles, within the budget."""

from collections.abc import Container, Iterator
from typing import Any

from .._base import attributes_of, contents, length_of
from .budget import Budget
from .rules import Kind, Rule, rule_for

# A DSL's scalar or tensor keeps its Value in an attribute, or in an attribute's attribute.
OBJECT_DEPTH = 2


def walk(
    root: object, depth_limit: int = OBJECT_DEPTH, skipped: Container[int] = ()
) -> Iterator[tuple[Any, Rule, int]]:
    """Yield `root` and what it holds, the nearest first. Raises `OverBudget`.

    It looks through containers and dataclasses, and through `depth_limit` other objects, unless
    their `id` is in `skipped`. With each part come its rule and the number of other objects around
    it. Any handle but `root` may be dead, so read only its class, address and stored context.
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
            budget.spend_on_growable(obj, length)
        budget.spend(length + dict.__len__(attributes_of(obj)))
        inner = depth if rule.is_container else depth + 1
        queue += [(part, inner) for part in contents(obj)]
