"""A Prometheus collector that reads every cache's counts at scrape time."""

import functools
import os
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .._core.metrics import WRAPPERS, mirror_to
from .._core.records import CacheStats
from ._extras import require
from ._series import SERIES, Series, snapshot

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry, Metric

__all__ = ["install"]

_installed: "weakref.WeakSet[CollectorRegistry]" = weakref.WeakSet()


def install(registry: "CollectorRegistry | None" = None) -> None:
    """Add the `ircache_*` metrics to a Prometheus registry. A second call does nothing.

    In Prometheus's multiprocess mode, the metrics are the sums of all processes that have called
    this. So call it at the start of each worker, and for the registry that is scraped.

    Args:
        registry: Where to add them. By default it is `prometheus_client.REGISTRY`.

    Raises:
        ModuleNotFoundError: prometheus-client is not installed.
        ValueError: The registry has another metric with one of the names, or
            `PROMETHEUS_MULTIPROC_DIR` names no folder.

    Example:
        >>> from prometheus_client import CollectorRegistry
        >>> from ircache.integrations import prometheus
        >>> registry = CollectorRegistry()
        >>> prometheus.install(registry)
        >>> cached = ircache.lru_cache_ir(name="magnitude")(abs)
        >>> cached(-1), registry.get_sample_value("ircache_size", {"cache": "magnitude"})
        (1, 1)
    """
    require("prometheus_client", package="prometheus-client", extra="prometheus")
    from prometheus_client import REGISTRY

    registry = REGISTRY if registry is None else registry
    if registry not in _installed:
        registry.register(_Collector(_shared_folder()))
        _installed.add(registry)


@functools.cache
def _shared_folder() -> str | None:
    """In multiprocess mode, put this process's counts in the folder that all processes use."""
    if not (folder := os.getenv("PROMETHEUS_MULTIPROC_DIR")):
        return None
    if not os.path.isdir(folder):
        raise ValueError(f"PROMETHEUS_MULTIPROC_DIR must name a folder, not {folder!r}")
    from .._report.shared import SharedCounts

    # Under `ircache run`, they are in the run's folder already.
    return mirror_to(SharedCounts(os.path.abspath(folder))).folder


class _Collector:
    def __init__(self, folder: str | None) -> None:
        self._folder = folder
        # Only a process itself can count its live entries.
        self._series = [series for series in SERIES if series.is_counter or not folder]

    def describe(self) -> "Iterator[Metric]":
        """Name the metrics, so that the registry can find clashes and serve filtered scrapes."""
        return map(_empty_metric, self._series)

    def collect(self) -> "Iterator[Metric]":
        caches = _sums(self._folder) if self._folder else snapshot()
        for series in self._series:
            metric = _empty_metric(series)
            name = f"{metric.name}_total" if series.is_counter else metric.name
            for labels, value in series.samples(caches):
                metric.add_sample(name, labels, value)
            yield metric


def _sums(folder: str) -> list[CacheStats]:
    from .._report.shared import sums_in

    return [metrics.stats(0, 0) for name, metrics in sums_in(folder).items() if name != WRAPPERS]


def _empty_metric(series: Series) -> "Metric":
    from prometheus_client import Metric

    name = f"ircache_{series.name}{'_seconds' if series.unit == 's' else ''}"
    return Metric(name, series.description, "counter" if series.is_counter else "gauge")
