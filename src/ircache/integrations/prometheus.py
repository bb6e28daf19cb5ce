"""A Prometheus collector that reads every cache's counts at scrape time."""

import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ._extras import require
from ._series import SERIES, Series, snapshot

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry, Metric

__all__ = ["install"]

_installed: "weakref.WeakSet[CollectorRegistry]" = weakref.WeakSet()


def install(registry: "CollectorRegistry | None" = None) -> None:
    """Add the `ircache_*` metrics to a Prometheus registry. A second call does nothing.

    Args:
        registry: Where to add them. By default it is `prometheus_client.REGISTRY`.

    Raises:
        ModuleNotFoundError: prometheus-client is not installed.
        ValueError: The registry has another metric with one of the names.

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
        registry.register(_Collector())
        _installed.add(registry)


class _Collector:
    def describe(self) -> "Iterator[Metric]":
        """Name the metrics, so that the registry can find clashes and serve filtered scrapes."""
        return map(_empty_metric, SERIES)

    def collect(self) -> "Iterator[Metric]":
        caches = snapshot()
        for series in SERIES:
            metric = _empty_metric(series)
            name = f"{metric.name}_total" if series.is_counter else metric.name
            for labels, value in series.samples(caches):
                metric.add_sample(name, labels, value)
            yield metric


def _empty_metric(series: Series) -> "Metric":
    from prometheus_client import Metric

    name = f"ircache_{series.name}{'_seconds' if series.unit == 's' else ''}"
    return Metric(name, series.description, "counter" if series.is_counter else "gauge")
