"""Going through all that an object holds, within a budget."""

import operator
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple, TypeVar

from .classes import Shape
from .contents import (
    PLAIN,
    attributes_of,
    can_rebuild,
    contents,
    layout_of,
    length_of,
    pairs,
    parts_of,
    rebuild,
    state_of,
)

S = TypeVar("S", bound=Shape)

# Tuples and frozen objects are data. Lists, dicts and sets are also where a builder keeps what it
# has emitted, and reading those on every call would make tracing quadratic, so their bound is less.
MAX_PARTS = 10_000
MAX_GROWABLE_ITEMS = 1_500
MAX_DEPTH = 64
# A DSL's scalar or tensor keeps its Value in an attribute, or in an attribute's attribute.
OBJECT_DEPTH = 2
# This is deeper than any key goes.
_MAX_SUBSTITUTED_DEPTH = 128


class OverBudget(Exception):
    """An object is too large to look at. The message completes a sentence about it."""


class Budget:
    """The bound on how much of one argument or result an in-memory call looks at."""

    __slots__ = ("_counted", "_items", "_parts")
    max_parts, max_growable_items, max_depth = MAX_PARTS, MAX_GROWABLE_ITEMS, MAX_DEPTH

    def __init__(self) -> None:
        self._parts = self._items = 0
        self._counted: set[int] = set()

    def spend(self, parts: int, depth: int = 0) -> None:
        self._parts += parts
        if depth >= self.max_depth:
            raise OverBudget(f"contains itself or is nested more than {self.max_depth} deep")
        if self._parts > self.max_parts:
            raise OverBudget(f"contains itself or has more than {self.max_parts:,} parts")

    def spend_on_growable(self, container: object, length: int) -> None:
        """Count a list, dict or set, once however often it occurs."""
        if id(container) not in self._counted:
            self._counted.add(id(container))
            self._items += length
            if self._items > self.max_growable_items:
                limit = f"{self.max_growable_items:,}"
                raise OverBudget(f"has more than {limit} items in lists, dicts and sets")


def walk(
    root: object,
    shape_of: Callable[[type], S],
    depth_limit: int = OBJECT_DEPTH,
    *,
    skipped: Container[int] = (),
    longest: int | None = None,
    follows_functions: bool = False,
    budget: Budget | None = None,
) -> Iterator[tuple[Any, S, int]]:
    """Yield `root` and what it holds, the nearest first, but no atoms. Raises `OverBudget`.

    With each object come its shape and the number of objects around it that are no containers.

    Args:
        shape_of: Says how to look inside a class's instances.
        depth_limit: How many objects to look through, besides containers and dataclasses.
        skipped: The `id` of each object that is not to be looked into.
        longest: Lists, dicts and sets with more items than this are not looked into.
        follows_functions: Also look into closures, defaults, partials, methods and wrappers.
    """
    budget, seen = budget or Budget(), set()
    queue: list[tuple[Any, int]] = [(root, 0)]
    for obj, depth in queue:
        shape = shape_of(type(obj))
        if shape.is_atom or id(obj) in seen:
            continue
        seen.add(id(obj))
        yield obj, shape, depth
        if id(obj) in skipped:
            continue
        if follows_functions and callable(obj) and not issubclass(type(obj), type):
            held = (*layout_of(type(obj)).fields(obj), attributes_of(obj).get("__wrapped__"))
            queue += [(part, depth) for part in held]
        if not (shape.is_container or (shape.is_searched and depth < depth_limit)):
            continue
        length = length_of(obj) if shape.is_container else 0
        if shape.is_growable:
            if longest is not None and length > longest:
                continue
            budget.spend_on_growable(obj, length)
        budget.spend(length + dict.__len__(attributes_of(obj)))
        inner = depth if shape.is_container else depth + 1
        queue += [(part, inner) for part in contents(obj)]


class Rebuilt(NamedTuple):
    """A container, its copy, and the parts and attributes that the copy was made with."""

    original: Any
    copy: Any
    held: tuple[Any, ...]

    def has_changed(self) -> bool:
        now = _held_by(self.copy)
        return len(now) != len(self.held) or any(map(operator.is_not, now, self.held))


def _held_by(container: object) -> tuple[Any, ...]:
    return *parts_of(container), *pairs(state_of(container))


class Substitution:
    """Puts objects in the place of others, inside containers.

    Only a container that holds one of them is copied, and it is copied once.
    """

    def __init__(self, new: dict[int, Any]) -> None:
        # It is keyed by the `id` of the object to replace.
        self.new = new
        self.rebuilt: list[Rebuilt] = []
        self._unchanged: dict[int, object] = {}

    def apply(self, obj: Any, shape_of: Callable[[type], Shape], depth: int = 0) -> Any:
        cls = type(obj)
        if id(obj) in self.new or id(obj) in self._unchanged or not shape_of(cls).is_container:
            return self.new.get(id(obj), obj)
        self._unchanged[id(obj)] = obj  # It may hold itself.
        if depth > _MAX_SUBSTITUTED_DEPTH or not (can_rebuild(cls) or layout_of(cls) is PLAIN):
            return obj
        old_parts, old_state = parts_of(obj), state_of(obj)
        parts = [self.apply(part, shape_of, depth + 1) for part in old_parts]
        state = {name: self.apply(value, shape_of, depth + 1) for name, value in old_state.items()}
        if all(map(operator.is_, (*parts, *state.values()), (*old_parts, *old_state.values()))):
            return obj
        copy = self.new[id(obj)] = rebuild(cls, parts, state)
        self.rebuilt.append(Rebuilt(obj, copy, _held_by(copy)))
        return copy
