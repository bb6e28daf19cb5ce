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


class Total(NamedTuple):
    stats: CacheStats
    details: Mapping[str, str]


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
        Total(total.stats(sum(sizes.get(name, ())), len(sizes.get(name, ()))), total.details)
        for name, total in sorted(_sums().items())
    ]


@guard.locked
def _sums() -> dict[str, Metrics]:
    sums: dict[str, Metrics] = {}
    for metrics in [*_retired.values(), *_live.copy()]:
        sums.setdefault(metrics.name, Metrics(metrics.name)).absorb(metrics)
    return sums
