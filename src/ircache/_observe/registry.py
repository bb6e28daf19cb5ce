"""The counts of every cache there has been. It keeps no cache alive."""

import weakref
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from .._base import guard
from .metrics import Metrics
from .records import CacheStats


class Sized(Protocol):
    def sizes(self) -> list[int]: ...


_live: dict[Metrics, weakref.ref[Sized]] = {}
_retired: dict[str, Metrics] = {}
# The time that ircache has added to the bindings' own functions.
_wrappers = Metrics("wrappers")


class Total(NamedTuple):
    """The counts of one name. Pickles made by 0.1.0 have only the first two fields."""

    stats: CacheStats
    details: Mapping[str, str]
    overhead_seconds: float = 0.0
    avoided_seconds: float = 0.0
    late_repeats: int = 0
    unchecked: int = 0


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
        )
        for name, total in sorted(_sums().items())
    ]


@guard.locked
def _sums() -> dict[str, Metrics]:
    sums: dict[str, Metrics] = {}
    for metrics in [*_retired.values(), *_live.copy()]:
        sums.setdefault(metrics.name, Metrics(metrics.name)).absorb(metrics)
    return sums
