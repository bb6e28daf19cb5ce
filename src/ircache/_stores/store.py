"""One function's entries in one scope, with the least recently used evicted first."""

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._base import Entry, Origin, Table, caller, guard
from .._keys import Key, Weak, describe, rule_for
from .._observe import (
    Bypass,
    BypassReason,
    EvictionCause,
    Metrics,
    OnEvict,
    ScopeKind,
    listeners,
    publish_evictions,
)

REENTRANT = Bypass(BypassReason.REENTRANT, "called while ircache was changing its own state")


class StoreConfig(NamedTuple):
    """What all of one function's stores share."""

    metrics: Metrics
    on_evict: OnEvict | None
    maxsize: int | None
    # These are the accelerator's classes where it is in use.
    table_class: type[Table]
    entry_class: type[Entry]


class Store:
    """A table of entries, and the policy that evicts them."""

    __slots__ = ("__weakref__", "config", "scope", "table")

    def __init__(self, config: StoreConfig, scope: ScopeKind) -> None:
        self.config = config
        self.scope = scope
        self.table = config.table_class()

    def find(self, key: Key) -> Entry | None:
        """The entry for `key`. Finding it does not count as a use."""
        return _match(key, self.table.candidates(key.tokens))

    def get(self, key: Key) -> tuple[Entry, Any] | None:
        """Use the entry for `key`, and give it with its result."""
        for entry in self.table.candidates(key.tokens):
            # Matching may run the user's `==`, which may remove the entry.
            if (not key.objects or key.matches(entry.objects)) and self.table.use(entry):
                return entry, entry.result
        return None

    def put(
        self,
        key: Key,
        result: Any,
        origin: Origin,
        seconds: float,
        arguments: Iterable[Any] = (),
        weakly: Iterable[Any] = (),
    ) -> Bypass | None:
        """Store a result, unless the body or another thread has stored one meanwhile.

        The entry does not keep the key's objects that are in `weakly` alive, and ends with them.
        """
        if guard.is_held():
            return REENTRANT
        rivals = self.table.candidates(key.tokens)
        if rivals and _match(key, rivals):
            return None
        objects = tuple(key.objects)
        if weak := {id(obj) for obj in weakly if can_hold_weakly(obj)}:
            callback = functools.partial(_owner_collected, weakref.ref(self), key.tokens)
            objects = tuple(Weak(obj, callback) if id(obj) in weak else obj for obj in objects)
        entry = self.config.entry_class(key.tokens, objects, result, origin)
        entry.seconds = seconds
        return self._admit(entry, rivals, arguments)

    def _admit(
        self, entry: Entry, rivals: Sequence[Entry], arguments: Iterable[Any]
    ) -> Bypass | None:
        self._add(entry, rivals, self.config.maxsize)
        return None

    @guard.locked
    def _add(self, entry: Entry, rivals: Sequence[Entry], maxsize: int | None) -> bool:
        """Add `entry`, unless the table has closed or gained another with its tokens."""
        table = self.table
        if table.closed or not set(rivals).issuperset(table.candidates(entry.tokens)):
            return False
        table.add(entry)
        while maxsize is not None and len(table) > maxsize:
            self.evict([table.oldest()], EvictionCause.SIZE)
        return True

    def expire(self) -> None:
        """Evict the entries whose time is up."""

    @guard.locked
    def evict(self, entries: Iterable[Entry | None], cause: EvictionCause, by: str = "") -> None:
        """Take out those of `entries` that are still here. `by` names an edit that ends them."""
        self._report([entry for entry in entries if entry and self.table.remove(entry)], cause, by)

    def close(self, cause: EvictionCause, by: str = "") -> None:
        """Evict everything, for good. It needs the guard."""
        self.table.closed = True
        self._report(self.table.clear(), cause, by)

    def _report(self, entries: list[Entry], cause: EvictionCause, by: str) -> None:
        """Count entries that have left, and release them once the guard is released."""
        if not entries:
            return
        metrics, on_evict = self.config.metrics, self.config.on_evict
        metrics.evictions[cause] += len(entries)
        if by:
            metrics.details[cause] = f"{by} at {caller()}"
        if cause is EvictionCause.SCOPE_CLOSED and self.scope == "insertion_point":
            metrics.note_closed(entries)
        if on_evict or listeners:
            event = (metrics.name, self.scope, cause, entries, describe, on_evict)
            guard.defer(functools.partial(publish_evictions, *event))
        else:
            guard.defer(entries.clear)


MakeStore: TypeAlias = Callable[[StoreConfig, ScopeKind], Store]


def can_hold_weakly(obj: object) -> bool:
    # Some bindings' handles take weak references, but a handle's life says nothing of its IR's.
    return type(obj).__weakrefoffset__ != 0 and rule_for(type(obj)).role is None


@guard.exclusive
def _owner_collected(reference: weakref.ref[Store], tokens: tuple[Any, ...], dead: Weak) -> None:
    if (store := reference()) is not None:
        entries = store.table.candidates(tokens)
        ended = [entry for entry in entries if any(obj is dead for obj in entry.objects)]
        store.evict(ended, EvictionCause.COLLECTED)


def _match(key: Key, entries: Iterable[Entry]) -> Entry | None:
    return next((entry for entry in entries if key.matches(entry.objects)), None)
