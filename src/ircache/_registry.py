"""The counts of every cache there has been. It keeps no cache alive."""

import weakref
from collections.abc import Mapping
from typing import NamedTuple

from ._guard import guard
from ._metrics import Metrics
from ._records import CacheStats
from ._scopes import Stores

_live: dict[Metrics, weakref.ref[Stores]] = {}
_retired: dict[str, Metrics] = {}


class Total(NamedTuple):
    stats: CacheStats
    details: Mapping[str, str]


def enroll(metrics: Metrics, stores: Stores) -> None:
    _live[metrics] = weakref.ref(stores)


@guard.exclusive
def retire(metrics: Metrics) -> None:
    """Fold a dropped function's counts into its name's, so that totals never go down."""
    if _live.pop(metrics, None) and (metrics.counters.misses or metrics.bypasses):
        _retired.setdefault(metrics.name, Metrics(metrics.name)).absorb(metrics)


def totals() -> list[Total]:
    """One record a name, summed over the caches that have or had it."""
    sizes: dict[str, list[int]] = {}
    for metrics, reference in _live.copy().items():
        if stores := reference():
            sizes.setdefault(metrics.name, []).extend(map(len, stores.live()))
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
