"""One function's entries in one scope, with the least recently used evicted first."""

import functools
import operator
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from typing_extensions import override

from .._core.contents import items_of
from .._core.counts import EVICTIONS
from .._core.events import OnEvict, listeners, publish_eviction
from .._core.frames import caller, origin
from .._core.lock import guard
from .._core.metrics import Metrics
from .._core.records import Bypass, BypassReason, EvictionCause, EvictionEvent, ScopeKind
from .keys.describe import describe
from .keys.key import Key, Weak
from .keys.rules import rule_for
from .table import Entry, Table

REENTRANT = Bypass(BypassReason.REENTRANT, "called while ircache was changing its own state")

_SHORT_SCOPE_ENTRIES = 8


class StoreConfig(NamedTuple):
    """What all of one function's stores share."""

    metrics: Metrics
    on_evict: OnEvict | None
    maxsize: int | None
    ttl: float | None
    has_weak_results: bool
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
        for entry in self.table.candidates(key.tokens):
            if not key.objects or key.matches(entry.objects):
                return entry
        return None

    def use(self, entry: Entry) -> bool:
        """Count a hit on `entry`, if it is still here. The user's `==` may have removed it."""
        return self.table.use(entry)

    def put(
        self,
        key: Key,
        result: Any,
        seconds: float,
        *,
        weakly: Iterable[Any] = (),
        can_be_checked: bool = True,
        reads: object = None,
        containers: Iterable[Any] = (),
    ) -> Bypass | None:
        """Store a result, unless the body or another thread has stored one meanwhile.

        The entry keeps none of the objects in `weakly` alive, and ends with the first to go.
        It notes the items of `containers`, which are in the result.
        """
        if guard.is_held():
            return REENTRANT
        rivals = self.table.candidates(key.tokens)
        if rivals and Store.find(self, key):
            return None
        objects = tuple(key.objects)
        contents = [part for each in containers for part in (each, items_of(each))]
        if self.config.has_weak_results and can_hold_weakly(result):
            reference = Weak(result, self._on_collected(key))
            contents, result = [reference if c is result else c for c in contents], reference
        if weak := {id(obj): obj for obj in weakly if can_hold_weakly(obj)}:
            # Those that the key lacks go after its own objects, where no comparison looks.
            others = weak.keys() - set(map(id, objects))
            objects = (*objects, *(weak[other] for other in others))
            callback = self._on_collected(key)
            objects = tuple(Weak(obj, callback) if id(obj) in weak else obj for obj in objects)
        entry = self.config.entry_class(key.tokens, objects, result, origin())
        entry.seconds, entry.can_be_checked = seconds, can_be_checked
        entry.contents = tuple(contents)
        if reads:
            entry.reads = reads
        return self._admit(entry, rivals)

    def _on_collected(self, key: Key) -> Callable[[Weak], None]:
        # It holds this store weakly, or it would tie the store into a cycle.
        return functools.partial(_collected, weakref.ref(self), key.tokens)

    def _admit(self, entry: Entry, rivals: Sequence[Entry]) -> Bypass | None:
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
        metrics.count(EVICTIONS[cause], len(entries))
        if by:
            metrics.note_detail(cause, f"{by} at {caller()}")
        is_short = self.scope == "insertion_point" and len(entries) <= _SHORT_SCOPE_ENTRIES
        if is_short and cause is EvictionCause.SCOPE_CLOSED:
            metrics.note_unused(entry.tokens for entry in entries if not entry.hits)
        if on_evict or listeners:
            event = (metrics.name, self.scope, cause, entries, on_evict)
            guard.defer(functools.partial(_publish, *event))
        else:
            guard.defer(entries.clear)


class TimedStore(Store):
    """Its entries also end `ttl` seconds after they were made."""

    __slots__ = ("_by_age",)

    def __init__(self, config: StoreConfig, scope: ScopeKind) -> None:
        super().__init__(config, scope)
        self._by_age: OrderedDict[Entry, None] = OrderedDict()

    @override
    def find(self, key: Key) -> Entry | None:
        entry = super().find(key)
        if entry and self._has_expired(entry):
            self.evict([entry], EvictionCause.EXPIRED)
            return None
        return entry

    def _has_expired(self, entry: Entry) -> bool:
        return time.perf_counter() - entry.born >= (self.config.ttl or 0)

    @override
    @guard.locked
    def _admit(self, entry: Entry, rivals: Sequence[Entry]) -> Bypass | None:
        self.expire()
        self._by_age[entry] = None
        if not self._add(entry, rivals, self.config.maxsize):
            self._by_age.pop(entry, None)
        return None

    @override
    @guard.locked
    def expire(self) -> None:
        if expired := list(takewhile(self._has_expired, self._by_age)):
            self.evict(expired, EvictionCause.EXPIRED)

    @override
    def _report(self, entries: list[Entry], cause: EvictionCause, by: str) -> None:
        for entry in entries:
            self._by_age.pop(entry, None)
        super()._report(entries, cause, by)

    @override
    def close(self, cause: EvictionCause, by: str = "") -> None:
        self.expire()
        guard.defer(self._by_age.clear)  # An interrupt may leave some that the table has lost.
        super().close(cause, by)


def has_changed(contents: tuple[Any, ...]) -> bool:
    """Whether a caller has changed one of the containers in `Entry.contents`."""
    for container, items in zip(contents[::2], contents[1::2], strict=True):
        now = items_of(container() if type(container) is Weak else container)
        if len(now) != len(items) or not all(map(operator.is_, now, items)):
            return True
    return False


def can_hold_weakly(obj: object) -> bool:
    # Some bindings' handles take weak references, but a handle's life says nothing of its IR's.
    return type(obj).__weakrefoffset__ != 0 and rule_for(type(obj)).role is None


@guard.exclusive
def _collected(reference: weakref.ref[Store], tokens: tuple[Any, ...], dead: Weak) -> None:
    if (store := reference()) is not None:
        entries = store.table.candidates(tokens)
        ended = [e for e in entries if any(obj is dead for obj in (*e.objects, e.result))]
        store.evict(ended, EvictionCause.COLLECTED)


def _publish(
    name: str,
    scope: ScopeKind,
    cause: EvictionCause,
    entries: list[Entry],
    own: OnEvict | None,
) -> None:
    now = time.perf_counter()
    events = [
        EvictionEvent(name, cause, scope, describe(e.tokens, e.objects), e.hits, now - e.born)
        for e in entries
    ]
    entries.clear()  # Released first, since a listener may edit or free their IR.
    for event in events:
        publish_eviction(event, own)
