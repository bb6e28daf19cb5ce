"""A Prometheus collector that reads every cache's counts at scrape time."""

import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ._extras import require
from ._series import SERIES, snapshot

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry, Metric

__all__ = ["install"]

_installed: "weakref.WeakSet[CollectorRegistry]" = weakref.WeakSet()


def install(registry: "CollectorRegistry | None" = None) -> None:
    """Add the `ircache_*` metrics to `registry`, or the default one, unless it has them."""
    require("prometheus_client", package="prometheus-client", extra="prometheus")
    from prometheus_client import REGISTRY

    registry = REGISTRY if registry is None else registry
    if registry not in _installed:
        registry.register(_Collector())
        _installed.add(registry)


class _Collector:
    def collect(self) -> "Iterator[Metric]":
        from prometheus_client import Metric

        caches = snapshot()
        for series in SERIES:
            name = f"ircache_{series.name}{'_seconds' if series.unit == 's' else ''}"
            metric = Metric(name, series.description, "counter" if series.is_counter else "gauge")
            for labels, value in series.samples(caches):
                metric.add_sample(f"{name}_total" if series.is_counter else name, labels, value)
            yield metric
