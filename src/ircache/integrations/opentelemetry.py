"""OpenTelemetry instruments that read every cache's counts at collection time."""

import functools
import weakref
from typing import TYPE_CHECKING

from .. import __version__
from ._extras import require
from ._series import SERIES, Series, snapshot

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider, Observation

__all__ = ["install"]

_installed: "weakref.WeakSet[MeterProvider]" = weakref.WeakSet()


def install(meter_provider: "MeterProvider | None" = None) -> None:
    """Add the `ircache.*` instruments to a meter provider. A second call does nothing.

    Args:
        meter_provider: Where to add them. By default it is the global provider.

    Raises:
        ModuleNotFoundError: opentelemetry-api is not installed.

    Example:
        >>> from opentelemetry.sdk.metrics import MeterProvider
        >>> from ircache.integrations import opentelemetry
        >>> opentelemetry.install(MeterProvider())
    """
    require("opentelemetry.metrics", package="opentelemetry-api", extra="opentelemetry")
    from opentelemetry.metrics import get_meter_provider

    provider = get_meter_provider() if meter_provider is None else meter_provider
    if provider in _installed:
        return
    meter = provider.get_meter("ircache", __version__)
    for series in SERIES:
        name, callbacks = f"ircache.{series.name}", [functools.partial(_observe, series)]
        if series.is_counter:
            meter.create_observable_counter(name, callbacks, series.unit, series.description)
        else:
            meter.create_observable_gauge(name, callbacks, series.unit, series.description)
    _installed.add(provider)


def _observe(series: Series, options: object) -> "list[Observation]":
    from opentelemetry.metrics import Observation

    return [Observation(value, labels) for labels, value in series.samples(snapshot())]
