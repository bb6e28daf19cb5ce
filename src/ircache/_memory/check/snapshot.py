"""Taking a body's own IR back out of its caller's objects, where it would dangle."""

import contextlib
from collections.abc import Iterable
from typing import Any

from ..._core.contents import contents, length_of, parts_of, restore, state_of
from ..._core.traversal import MAX_GROWABLE_ITEMS, OverBudget, walk
from ..._ir.uses import handle_address
from ..keys.rules import rule_for


class Snapshot:
    """The objects that a body can reach within the budget, as they were before it ran."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._before: dict[int, tuple[Any, dict[str, Any], tuple[Any, ...]]] = {}
        # A long list is taken to be a log, which only grows at its end.
        self._logs: list[tuple[list[Any], int]] = []
        for root in roots:
            with contextlib.suppress(OverBudget):
                for obj, rule, _ in walk(root, rule_for, longest=MAX_GROWABLE_ITEMS):
                    if length_of(obj) > MAX_GROWABLE_ITEMS:
                        self._logs += [(obj, len(obj))] if type(obj) is list else []
                    elif rule.is_container or rule.is_searched:
                        self._before[id(obj)] = obj, state_of(obj), parts_of(obj)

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
        for obj, attributes, parts in self._before.values():
            had = {id(part) for part in (*attributes.values(), *parts)}
            gained = [part for part in contents(obj) if id(part) not in had]
            if gained and self._holds(gained, addresses):
                state, lazy_names = state_of(obj), rule_for(type(obj)).lazy_names
                lazy = {id(state[name]) for name in lazy_names & state.keys()}
                if self._holds([part for part in gained if id(part) not in lazy], addresses):
                    undone.append(type(obj).__name__)
                restore(obj, parts, attributes)
        return undone

    def _holds(self, parts: list[Any], addresses: set[int]) -> bool:
        with contextlib.suppress(OverBudget):
            for obj, rule, _ in walk(parts, rule_for, skipped=self._before):
                if rule.is_ir and handle_address(obj) in addresses:
                    return True
        return False
