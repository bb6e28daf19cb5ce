"""The counts of each cache, and the totals of every cache that there has been."""

import functools
import os
import weakref
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from . import counts as at
from .events import listeners, publish_call
from .lock import guard
from .records import Bypass, CacheStats, CallEvent, Counts, StorageStats

_UNUSED_KEYS = 512
_MOST_CAUSES = 10


class Cause(NamedTuple):
    """Why a persistent call ran its body, and the line that made the call."""

    # It is "miss", or a `BypassReason`.
    kind: str
    # Its `str()` is the text, which may be slow to make.
    detail: object
    place: str


class Mirror(Protocol):
    """Shows the counts of this process to another one."""

    folder: str

    def add(self, metrics: "Metrics") -> None: ...

    def remove(self, metrics: "Metrics") -> None: ...

    def note_detail(self, name: str, kind: str, detail: str) -> None: ...

    def note_cause(self, name: str, cause: Cause) -> None: ...


class Metrics:
    """One cache's counts. They refer to nothing of a user's, so may outlive the function."""

    def __init__(self, name: str) -> None:
        self.name, self.process = name, os.getpid()
        # The one item has the counts. The accelerator shares the list, since a mirror moves them.
        self.cell = [at.zeros()]
        self.mirror: Mirror | None = None
        # The latest cause of each kind of bypass and eviction, for the report's advice.
        self.details: dict[str, str] = {}
        # The latest different causes of each kind, in order. Only a persistent cache has any.
        self.causes: dict[Cause, None] = {}
        # The hashes of keys that ended unused with a short scope.
        self._unused_keys: set[int] = set()

    @guard.atomic
    def count(self, index: int, amount: float = 1) -> None:
        self.cell[0][index] += amount

    @guard.atomic
    def count_calls(self, hits: int, misses: int) -> None:
        counts = self.cell[0]
        counts[at.HITS] += hits
        counts[at.MISSES] += misses

    def calls(self) -> tuple[int, int]:
        """The hits and the misses."""
        return int(self.cell[0][at.HITS]), int(self.cell[0][at.MISSES])

    @guard.atomic
    def count_seconds(self, body: float, overhead: float) -> None:
        counts = self.cell[0]
        counts[at.BODY_SECONDS] += body
        counts[at.OVERHEAD_SECONDS] += overhead
        if not counts[at.FIRST_RUN]:
            counts[at.FIRST_RUN] = body
        elif body and not 0 < counts[at.FASTEST_RUN] < body:
            counts[at.FASTEST_RUN] = body

    @guard.atomic
    def count_hit(self, seconds: float, is_first: bool) -> None:
        """Count a hit, which may be the first, on an entry that took this long to make."""
        counts = self.cell[0]
        counts[at.HITS] += 1
        counts[at.MOST_AVOIDED] += seconds
        if is_first and seconds != counts[at.FIRST_RUN]:
            counts[at.REUSED] += 1
            counts[at.REUSED_SECONDS] += seconds

    def note_unused(self, keys: Iterable[Hashable]) -> None:
        """Notice when calls repeat only after their scope has closed. It needs the guard."""
        for number in map(hash, keys):
            self.cell[0][at.LATE_REPEATS] += number in self._unused_keys
            self._unused_keys.add(number)
        if len(self._unused_keys) > _UNUSED_KEYS:
            self._unused_keys.clear()

    def ended_unused(self, key: Hashable) -> bool:
        """Whether an entry with this key has lately ended with a short scope."""
        return hash(key) in self._unused_keys

    @guard.locked
    def count_storage(self, amounts: Mapping[str, Any]) -> None:
        """Add to the counts and times of a persistent cache."""
        counts = self.cell[0]
        counts[at.PERSISTENT_CACHES] = 1
        for field, amount in amounts.items():
            counts[at.STORAGE[field]] += amount

    def note_cause(self, cause: Cause) -> None:
        if self.mirror and cause not in self.causes:
            self.mirror.note_cause(self.name, cause)
        self._keep(cause)

    @guard.locked
    def _keep(self, cause: Cause) -> None:
        self.causes.pop(cause, None)
        self.causes[cause] = None
        alike = [other for other in self.causes if other.kind == cause.kind]
        if len(alike) > _MOST_CAUSES:
            del self.causes[alike[0]]

    def note_detail(self, kind: str, detail: str) -> None:
        if self.mirror and kind not in self.details:
            self.mirror.note_detail(self.name, kind, detail)
        self.details[kind] = detail

    def count_bypass(self, bypass: Bypass) -> None:
        self.note_detail(bypass.reason, bypass.detail)
        self.count(at.BYPASSES[bypass.reason])
        if listeners:
            publish_call(CallEvent(self.name, "bypass", bypass.detail, bypass.reason))

    def absorb(self, other: "Metrics") -> None:
        at.add(self.cell[0], other.cell[0])
        self.details.update(other.details)
        for cause in other.causes.copy():
            self._keep(cause)

    @guard.locked
    def stats(self, size: int, scopes: int) -> CacheStats:
        counts = self.cell[0].tolist()

        def read(indices: Mapping[str, int]) -> dict[str, Any]:
            return {
                name: counts[index] if name.endswith("seconds") else int(counts[index])
                for name, index in indices.items()
            }

        return CacheStats(
            self.name,
            int(counts[at.HITS]),
            int(counts[at.MISSES]),
            Counts(read(at.BYPASSES)),
            Counts(read(at.EVICTIONS)),
            size,
            scopes,
            counts[at.BODY_SECONDS],
            StorageStats(**read(at.STORAGE)) if counts[at.PERSISTENT_CACHES] else None,
        )

    def total(self, size: int, scopes: int) -> "Total":
        counts = self.cell[0]
        return Total(
            self.stats(size, scopes),
            self.details,
            counts[at.OVERHEAD_SECONDS],
            at.least_avoided(counts),
            counts[at.MOST_AVOIDED],
            int(counts[at.LATE_REPEATS]),
            int(counts[at.UNCHECKED]),
            list(self.causes),
        )


class Sized(Protocol):
    def sizes(self) -> list[int]: ...


_live: dict[Metrics, weakref.ref[Sized]] = {}
_retired: dict[str, Metrics] = {}
# This is the name under which the time that ircache adds to the bindings' functions is counted.
WRAPPERS = "\0wrappers"
_wrappers = Metrics(WRAPPERS)


class Total(NamedTuple):
    """The counts of all caches that have one name."""

    stats: CacheStats
    details: Mapping[str, str]
    overhead_seconds: float
    least_avoided: float
    most_avoided: float
    late_repeats: int
    unchecked: int
    causes: Sequence[Cause]


def count_wrapper_seconds(seconds: float) -> None:
    _wrappers.count_seconds(0.0, seconds)


def wrapper_seconds() -> float:
    return _wrappers.cell[0][at.OVERHEAD_SECONDS]


@guard.locked
def register(metrics: Metrics, cache: Sized) -> None:
    _live[metrics] = weakref.ref(cache)
    if _wrappers.mirror:
        _wrappers.mirror.add(metrics)


@guard.exclusive
def retire(metrics: Metrics) -> None:
    """Fold a dropped function's counts into its name's, so that totals never go down."""
    if metrics.mirror:
        metrics.mirror.remove(metrics)
    if _live.pop(metrics, None) and any(metrics.cell[0][index] for index in at.CALLS):
        _retired.setdefault(metrics.name, Metrics(metrics.name)).absorb(metrics)


@guard.locked
def mirror_to(mirror: Mirror) -> Mirror:
    """Give a mirror the counts of every cache, now and later, unless one has them. Return that."""
    if not _wrappers.mirror:
        for metrics in [_wrappers, *_live, *_retired.values()]:
            mirror.add(metrics)
        for metrics in _retired.values():  # They will absorb counts that the mirror has already.
            mirror.remove(metrics)
    return _wrappers.mirror or mirror


def totals() -> list[Total]:
    """One record a name, summed over the caches that have or had it."""
    sizes: dict[str, list[int]] = {}
    for metrics, reference in _live.copy().items():
        if cache := reference():
            sizes.setdefault(metrics.name, []).extend(cache.sizes())
    return [
        total.total(sum(sizes.get(name, ())), len(sizes.get(name, ())))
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
