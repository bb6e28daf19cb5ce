"""Taking a body's own IR back out of its caller's objects, where it would dangle."""

import contextlib
from collections import OrderedDict, deque
from collections.abc import Iterable
from types import CellType, FunctionType
from typing import Any

from .._base import cells, contents, items_of, length_of, state_of
from .._keys import MAX_GROWABLE_ITEMS, OverBudget, rule_for, walk
from .._mlir import handle_address


def surroundings(function: object) -> list[object]:
    """A function's closure variables, and the globals that it names."""
    if type(function) is not FunctionType:
        return []
    return [*cells(function), *map(function.__globals__.get, function.__code__.co_names)]


class Snapshot:
    """The objects that a body can reach within the budget, as they were before it ran."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._before: dict[int, tuple[Any, dict[str, Any], tuple[Any, ...]]] = {}
        # A long list is taken to be a log, which only grows at its end.
        self._logs: list[tuple[list[Any], int]] = []
        for root in roots:
            with contextlib.suppress(OverBudget):
                for obj, rule, _ in walk(root, longest=MAX_GROWABLE_ITEMS):
                    if length_of(obj) > MAX_GROWABLE_ITEMS:
                        self._logs += [(obj, len(obj))] if type(obj) is list else []
                    elif rule.is_container or rule.is_searched:
                        self._before[id(obj)] = obj, state_of(obj), tuple(items_of(obj))

    def has(self, obj: object) -> bool:
        return id(obj) in self._before

    def undo_where_gained(self, addresses: set[int]) -> list[str]:
        """Put back each object that has gained IR at these addresses, and return their classes.

        One that has only filled a `cached_property` loses nothing by that, and is not listed.
        """
        undone = []
        for log, length in self._logs:
            if self._holds(log[length:], addresses):
                undone.append("list")
                del log[length:]
        for obj, attributes, items in self._before.values():
            had = {id(part) for part in (*attributes.values(), *items)}
            gained = [part for part in contents(obj) if id(part) not in had]
            if gained and self._holds(gained, addresses):
                state, lazy_names = state_of(obj), rule_for(type(obj)).lazy_names
                lazy = {id(state[name]) for name in lazy_names & state.keys()}
                if self._holds([part for part in gained if id(part) not in lazy], addresses):
                    undone.append(type(obj).__name__)
                _restore(obj, attributes, items)
        return undone

    def _holds(self, parts: list[Any], addresses: set[int]) -> bool:
        with contextlib.suppress(OverBudget):
            for obj, rule, _ in walk(parts, skipped=self._before):
                if rule.is_ir and handle_address(obj) in addresses:
                    return True
        return False


def _restore(obj: Any, attributes: dict[str, Any], items: tuple[Any, ...]) -> None:
    """It goes through the built-in base class, since a subclass may override any method."""
    base: Any
    for base in (list, deque, set, OrderedDict, dict):
        if issubclass(type(obj), base):
            base.clear(obj)
            if issubclass(base, dict):
                for key, value in zip(items[::2], items[1::2], strict=True):
                    base.__setitem__(obj, key, value)
            else:
                (base.update if base is set else base.extend)(obj, items)
            break
    if type(obj) is CellType:
        obj.cell_contents = next(iter(items), None)
    for name in state_of(obj).keys() - attributes.keys():
        object.__delattr__(obj, name)
    for name, value in attributes.items():
        object.__setattr__(obj, name, value)
