"""The structures on the hot path. `_c/table.c` has a twin of each, used where it was built."""

import os
import time
from collections import OrderedDict
from types import ModuleType
from typing import TYPE_CHECKING, Any

ScopeKind = Any


def env_flag(name: str) -> bool:
    return os.environ.get(name, "").strip().lower() not in ("", "0", "false", "no", "off")


def _load_speedups() -> ModuleType | None:
    if env_flag("IRCACHE_PURE_PYTHON"):
        return None
    try:
        return __import__("_speedups", globals(), level=2)
    except ImportError:
        return None


speedups = _load_speedups()


class Counters:
    """The counts that the hot path touches. Under the GIL, `+=` on a slot cannot be split."""

    __slots__ = ("body_seconds", "closed_evictions", "hits", "misses", "size_evictions")

    def __init__(self) -> None:
        self.hits = self.misses = self.size_evictions = self.closed_evictions = 0
        self.body_seconds = 0.0


class Entry:
    """A key, as `_keys` makes it, and its result. Entries compare by identity."""

    __slots__ = ("born", "hits", "objects", "result", "tokens")

    def __init__(self, tokens: tuple[Any, ...], objects: tuple[Any, ...], result: Any) -> None:
        self.tokens = tokens
        self.objects = objects
        self.result = result
        self.hits = 0
        self.born = time.perf_counter()


class Table:
    """Entries by their tokens, and in order of use. No method runs a user's code.

    It holds `terms` and `scope` for `Store`, so that the accelerator's is made without Python.
    """

    __slots__ = ("by_tokens", "closed", "keyed_on_ir", "order", "scope", "terms")

    def __init__(self, terms: Any, scope: ScopeKind) -> None:
        self.terms = terms
        self.scope = scope
        self.by_tokens: dict[tuple[Any, ...], tuple[Entry, ...]] = {}
        self.order: OrderedDict[Entry, None] = OrderedDict()
        self.closed = False
        self.keyed_on_ir = False

    def __len__(self) -> int:
        return len(self.order)

    def candidates(self, tokens: tuple[Any, ...]) -> tuple[Entry, ...]:
        return self.by_tokens.get(tokens, ())

    def entries(self) -> list[Entry]:
        """All entries, the least recently used first."""
        return list(self.order)

    def oldest(self) -> Entry | None:
        for entry in self.order:  # Unlike `next(iter())`, no other thread can come between.
            return entry
        return None

    def touch(self, entry: Entry) -> bool:
        """Mark `entry` as just used, if it is still here."""
        try:
            self.order.move_to_end(entry)
        except KeyError:
            return False
        return True

    def add(self, entry: Entry) -> None:
        self.by_tokens[entry.tokens] = (entry, *self.candidates(entry.tokens))
        self.order[entry] = None

    def remove(self, entry: Entry) -> bool:
        """Take `entry` out, if it is still here."""
        if entry not in self.order:
            return False
        del self.order[entry]
        others = self.by_tokens.pop(entry.tokens, ())
        if len(others) > 1:
            self.by_tokens[entry.tokens] = tuple(other for other in others if other is not entry)
        return True

    def clear(self) -> list[Entry]:
        """Take out and return all entries."""
        order, self.order, self.by_tokens = self.order, OrderedDict(), {}
        return list(order)


if speedups and not TYPE_CHECKING:
    Counters, Entry, Table = speedups.Counters, speedups.Entry, speedups.Table
