"""The counts of each cache, and the totals of every cache that there has been."""

import functools
import os
import weakref
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from .events import listeners, publish_call
from .lock import guard
from .records import (
    Bypass,
    CacheStats,
    CallEvent,
    Counts,
    EvictionCause,
    StorageStats,
)

_UNUSED_KEYS = 512
_MOST_CAUSES = 10


class Cause(NamedTuple):
    """Why a persistent call ran its body, and the line that made the call."""

    # It is "miss", or a `BypassReason`.
    kind: str
    # Its `str()` is the text, which may be slow to make.
    detail: object
    place: str


class Counters:
    """The counts that most calls add to. The accelerator has a class with the same fields."""

    __slots__ = (
        *("hits", "misses", "size_evictions", "body_seconds", "overhead_seconds"),
        *("avoided_seconds", "first_seconds", "first_hits"),
    )

    def __init__(self) -> None:
        self.hits = self.misses = self.size_evictions = 0
        self.body_seconds = self.overhead_seconds = 0.0
        # The body's first run often pays for imports, so the hits on its entry are counted apart.
        self.first_seconds, self.first_hits = 0.0, 0
        # The time that the entries of all other hits took to make.
        self.avoided_seconds = 0.0


class Metrics:
    """One cache's counts. They refer to nothing of a user's, so may outlive the function."""

    def __init__(self, name: str, counters: Counters | None = None) -> None:
        self.name = name
        self.counters = counters or Counters()
        # A Counter would run Python code between reading a count and writing it.
        self.bypasses: defaultdict[str, int] = defaultdict(int)
        self.evictions: Counter[str] = Counter()
        # The latest cause of each kind of bypass and eviction, for the report's advice.
        self.details: dict[str, str] = {}
        # The latest different causes of each kind, in order. Only a persistent cache has any.
        self.causes: dict[Cause, None] = {}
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
    def count_hit(self, seconds: float) -> None:
        """Count a hit on an entry that took this long to make."""
        counters = self.counters
        counters.hits += 1
        if seconds == counters.first_seconds:
            counters.first_hits += 1
        else:
            counters.avoided_seconds += seconds

    def _avoided_seconds(self) -> float:
        """The first run is taken to be no slower than the mean of the others."""
        counters = self.counters
        first, others = counters.first_seconds, counters.misses + sum(self.bypasses.values()) - 1
        if others > 0:
            first = min(first, (counters.body_seconds - first) / others)
        return counters.avoided_seconds + counters.first_hits * first

    def note_unused(self, keys: Iterable[Hashable]) -> None:
        """Notice when calls repeat only after their scope has closed. It needs the guard."""
        for number in map(hash, keys):
            self.late_repeats += number in self._unused_keys
            self._unused_keys.add(number)
        if len(self._unused_keys) > _UNUSED_KEYS:
            self._unused_keys.clear()

    def ended_unused(self, key: Hashable) -> bool:
        """Whether an entry with this key has lately ended with a short scope."""
        return hash(key) in self._unused_keys

    @guard.locked
    def count_storage(self, amounts: Mapping[str, Any]) -> None:
        """Add to the counts and times of a persistent cache."""
        if self.storage is None:
            self.storage = Counter()
        self.storage.update(amounts)

    @guard.locked
    def note_cause(self, cause: Cause) -> None:
        self.causes.pop(cause, None)
        self.causes[cause] = None
        alike = [other for other in self.causes if other.kind == cause.kind]
        if len(alike) > _MOST_CAUSES:
            del self.causes[alike[0]]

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
        for cause in other.causes.copy():
            self.note_cause(cause)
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


class Sized(Protocol):
    def sizes(self) -> list[int]: ...


_live: dict[Metrics, weakref.ref[Sized]] = {}
_retired: dict[str, Metrics] = {}
# The time that ircache has added to the bindings' own functions.
_wrappers = Metrics("wrappers")


class Total(NamedTuple):
    """The counts of all caches that have one name."""

    stats: CacheStats
    details: Mapping[str, str]
    overhead_seconds: float
    avoided_seconds: float
    late_repeats: int
    unchecked: int
    causes: Sequence[Cause]


def count_wrapper_seconds(seconds: float) -> None:
    _wrappers.count_seconds(0.0, seconds)


def wrapper_seconds() -> float:
    return _wrappers.counters.overhead_seconds


def register(metrics: Metrics, cache: Sized) -> None:
    _live[metrics] = weakref.ref(cache)


@guard.exclusive
def retire(metrics: Metrics) -> None:
    """Fold a dropped function's counts into its name's, so that totals never go down."""
    was_called = metrics.counters.hits or metrics.counters.misses or metrics.bypasses
    if _live.pop(metrics, None) and was_called:
        _retired.setdefault(metrics.name, Metrics(metrics.name)).absorb(metrics)


def totals() -> list[Total]:
    """One record a name, summed over the caches that have or had it."""
    sizes: dict[str, list[int]] = {}
    for metrics, reference in _live.copy().items():
        if cache := reference():
            sizes.setdefault(metrics.name, []).extend(cache.sizes())
    return [
        Total(
            total.stats(sum(sizes.get(name, ())), len(sizes.get(name, ()))),
            total.details,
            total.counters.overhead_seconds,
            total.counters.avoided_seconds,
            total.late_repeats,
            total.unchecked,
            list(total.causes),
        )
        for name, total in sorted(_sums().items())
    ]


@guard.locked
def _sums() -> dict[str, Metrics]:
    sums: dict[str, Metrics] = {}
    for metrics in [*_retired.values(), *_live.copy()]:
        sums.setdefault(metrics.name, Metrics(metrics.name)).absorb(metrics)
    return sums


def has_forked() -> bool:
    """Whether this process has children whose calls it does not count."""
    return bool(_forked)


_forked: set[bool] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=functools.partial(_forked.add, True))
