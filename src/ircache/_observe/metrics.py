"""Each cache's counts, and the listeners that hear of them."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from .._base import Counters, Entry, guard, local
from .records import (
    Bypass,
    CacheStats,
    CallEvent,
    Counts,
    EvictionCause,
    EvictionEvent,
    ScopeKind,
    StorageStats,
)

Listener: TypeAlias = Callable[[CallEvent | EvictionEvent], object]
OnEvict: TypeAlias = Callable[[EvictionEvent], object]

listeners: list[Listener] = []

_SHORT_SCOPE_ENTRIES = 8
_UNUSED_KEYS = 512


class Metrics:
    """Refers to nothing of a user's, so it may outlive its function."""

    def __init__(self, name: str, counters: Counters | None = None) -> None:
        self.name = name
        self.counters = counters or Counters()
        # A Counter would run Python code between reading a count and writing it.
        self.bypasses: defaultdict[str, int] = defaultdict(int)
        self.evictions: Counter[str] = Counter()
        # The latest cause of each kind of bypass and eviction, for the report's advice.
        self.details: dict[str, str] = {}
        # The hashes of keys that ended unused with a short scope.
        self._unused_keys: set[int] = set()
        # How often such a key came again.
        self.late_repeats = 0
        # Check mode has passed over this many hits, since their body edits IR.
        self.unchecked = 0
        # Only a persistent cache has these. They are named after the fields of `StorageStats`.
        self.storage: Counter[str] | None = None

    @guard.atomic
    def count_calls(self, hits: int, misses: int) -> None:
        self.counters.hits += hits
        self.counters.misses += misses

    @guard.atomic
    def count_seconds(self, body: float, overhead: float) -> None:
        self.counters.body_seconds += body
        self.counters.overhead_seconds += overhead
        if body and not self.counters.first_seconds:
            self.counters.first_seconds = body

    @guard.atomic
    def count_hit(self, entry: Entry) -> None:
        counters = self.counters
        counters.hits += 1
        if entry.seconds == counters.first_seconds:
            counters.first_hits += 1
        else:
            counters.avoided_seconds += entry.seconds

    def _avoided_seconds(self) -> float:
        """The first run is taken to be no slower than the mean of the others."""
        counters = self.counters
        first, others = counters.first_seconds, counters.misses + sum(self.bypasses.values()) - 1
        if others > 0:
            first = min(first, (counters.body_seconds - first) / others)
        return counters.avoided_seconds + counters.first_hits * first

    def note_closed(self, entries: list[Entry]) -> None:
        """Notice when calls repeat only after their scope has closed. It needs the guard."""
        if len(entries) <= _SHORT_SCOPE_ENTRIES:
            for number in [hash(entry.tokens) for entry in entries if not entry.hits]:
                self.late_repeats += number in self._unused_keys
                self._unused_keys.add(number)
            if len(self._unused_keys) > _UNUSED_KEYS:
                self._unused_keys.clear()

    def ended_unused(self, tokens: tuple[Any, ...]) -> bool:
        """Whether an entry with these tokens has lately ended with a short scope."""
        return hash(tokens) in self._unused_keys

    @guard.locked
    def count_storage(self, amounts: Mapping[str, Any]) -> None:
        """Add to the counts and times of a persistent cache."""
        if self.storage is None:
            self.storage = Counter()
        self.storage.update(amounts)

    def count_bypass(self, bypass: Bypass) -> None:
        self._tally(bypass)
        if listeners:
            publish_call(CallEvent(self.name, "bypass", bypass.detail, bypass.reason))

    @guard.atomic
    def _tally(self, bypass: Bypass) -> None:
        self.details[bypass.reason] = bypass.detail
        self.bypasses[bypass.reason] += 1

    def absorb(self, other: "Metrics") -> None:
        for name in ("hits", "misses", "size_evictions", "body_seconds", "overhead_seconds"):
            total = getattr(self.counters, name) + getattr(other.counters, name)
            setattr(self.counters, name, total)
        self.counters.avoided_seconds += other._avoided_seconds()
        self.late_repeats += other.late_repeats
        self.unchecked += other.unchecked
        for reason, count in other.bypasses.copy().items():
            self.bypasses[reason] += count
        self.evictions.update(other.evictions)
        self.details.update(other.details)
        if other.storage is not None:
            self.count_storage(other.storage)

    @guard.locked
    def stats(self, size: int, scopes: int) -> CacheStats:
        counters = self.counters
        return CacheStats(
            self.name,
            counters.hits,
            counters.misses,
            Counts(self.bypasses.copy()),
            Counts(self.evictions + Counter({EvictionCause.SIZE: counters.size_evictions})),
            size,
            scopes,
            counters.body_seconds,
            None if self.storage is None else StorageStats(**self.storage),
        )


def publish_call(event: CallEvent) -> None:
    # A listener may call a cache. Telling it of that call would never end.
    if not local.thread.listening:
        _publish(event, listeners)


def publish_evictions(
    name: str,
    scope: ScopeKind,
    cause: EvictionCause,
    entries: list[Entry],
    describe: Callable[[tuple[Any, ...], tuple[Any, ...]], str],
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


def publish_eviction(event: EvictionEvent, own: OnEvict | None) -> None:
    """Tell a function's `on_evict`, and then the listeners."""
    _publish(event, [own, *listeners] if own else listeners)


def _publish(event: CallEvent | EvictionEvent, audience: Iterable[Callable[[Any], object]]) -> None:
    thread = local.thread
    was_listening, thread.listening = thread.listening, True
    try:
        for listener in list(audience):
            try:
                listener(event)
            except Exception:
                logging.getLogger("ircache").exception("A listener failed on %r", event)
    finally:
        thread.listening = was_listening
