"""Entries, and the table that holds them.

The accelerator has a class with the same interface for each, in `c/table.c`.
"""

import time
from collections import OrderedDict
from itertools import islice
from typing import Any

from .._core.frames import Origin
from .._core.lock import guard


class Entry:
    """A key's tokens and objects, and its result. Entries compare by identity."""

    __slots__ = (
        *("tokens", "objects", "result", "origin", "can_be_checked"),
        *("hits", "serial", "born", "seconds", "reads", "contents"),
    )

    def __init__(
        self, tokens: tuple[Any, ...], objects: tuple[Any, ...], result: Any, origin: Origin
    ) -> None:
        self.tokens = tokens
        self.objects = objects
        self.result = result
        self.origin = origin
        # Check mode cannot undo a move, so it does not run a body again that has made one.
        self.can_be_checked = True
        self.hits = self.serial = 0
        self.born = time.perf_counter()
        self.seconds = 0.0  # The body took this long to make the result.
        # The `Reads` of the body's variables, if it reads any.
        self.reads: Any = None
        # Each list, dict or set in the result, and then a tuple of the items that it had.
        self.contents: tuple[Any, ...] | None = None


class Table:
    """Entries by their tokens, and in order of use. No method runs the user's code.

    `add`, `remove` and `clear` need the guard.
    """

    __slots__ = ("_by_tokens", "_order", "additions", "closed", "may_hold_foreign_ir")

    def __init__(self) -> None:
        self._by_tokens: dict[tuple[Any, ...], tuple[Entry, ...]] = {}
        self._order: OrderedDict[Entry, None] = OrderedDict()
        # A closed table takes no more entries.
        self.closed = False
        # Set once an entry has held IR that its body did not build, such as an argument.
        self.may_hold_foreign_ir = False
        # How many entries have ever been added. Each has its number as its `serial`.
        self.additions = 0

    def __len__(self) -> int:
        return len(self._order)

    def candidates(self, tokens: tuple[Any, ...]) -> tuple[Entry, ...]:
        """The entries that have these tokens."""
        return self._by_tokens.get(tokens, ())

    @guard.atomic
    def entries(self) -> list[Entry]:
        """All entries, the least recently used first."""
        return list(self._order)

    @guard.locked
    def added_since(self, serial: int) -> list[Entry]:
        """The entries from this serial number on. Those used before them are not visited."""
        newer = (entry for entry in reversed(self._order) if entry.serial >= serial)
        return list(islice(newer, self.additions - serial))

    def oldest(self) -> Entry | None:
        for entry in self._order:  # With `next(iter())`, another thread could come between.
            return entry
        return None

    @guard.atomic
    def use(self, entry: Entry) -> bool:
        """Count a hit on `entry` and make it the newest, if it is still here."""
        try:
            self._order.move_to_end(entry)
        except KeyError:
            return False
        entry.hits += 1
        return True

    def add(self, entry: Entry) -> None:
        entry.serial = self.additions
        self.additions += 1
        self._by_tokens[entry.tokens] = (entry, *self.candidates(entry.tokens))
        self._order[entry] = None

    def remove(self, entry: Entry) -> bool:
        """Take `entry` out, if it is still here."""
        if entry not in self._order:
            return False
        del self._order[entry]
        others = self._by_tokens.pop(entry.tokens, ())
        if len(others) > 1:
            self._by_tokens[entry.tokens] = tuple(other for other in others if other is not entry)
        return True

    def clear(self) -> list[Entry]:
        """Take out and return all entries."""
        order, self._order, self._by_tokens = self._order, OrderedDict(), {}
        return list(order)
