"""The series that both exporters offer, in the shape of Micrometer's cache metrics."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._core.metrics import totals
from .._core.records import BypassReason, CacheStats, EvictionCause

Samples = Iterator[tuple[dict[str, str], float]]


class Series(NamedTuple):
    name: str
    # By OpenTelemetry's conventions, a count's unit is a singular noun in braces.
    unit: str
    description: str
    is_counter: bool
    # The labels besides `cache`, and the value.
    read: Callable[[CacheStats], Samples]

    def samples(self, caches: list[CacheStats]) -> Samples:
        for stats in caches:
            # A name that is no valid UTF-8 would fail the whole scrape.
            name = stats.name.encode("utf-8", "backslashreplace").decode()
            for labels, value in self.read(stats):
                yield {"cache": name, **labels}, value


def snapshot() -> list[CacheStats]:
    return [total.stats for total in totals()]


def _requests(stats: CacheStats) -> Samples:
    yield {"result": "hit"}, stats.hits
    yield {"result": "miss"}, stats.misses
    yield {"result": "bypass"}, sum(stats.bypasses.values())


def _bypasses(stats: CacheStats) -> Samples:
    for reason in BypassReason:
        yield {"reason": reason.value}, stats.bypasses[reason]


def _evictions(stats: CacheStats) -> Samples:
    for cause in EvictionCause:
        yield {"cause": cause.value}, stats.evictions[cause]


def _storage(label: str | None, **fields: str) -> Callable[[CacheStats], Samples]:
    """Read fields of `StorageStats`, each under one value of `label`."""

    def read(stats: CacheStats) -> Samples:
        if stats.storage:
            for value, field in fields.items():
                yield {label: value} if label else {}, getattr(stats.storage, field)

    return read


_STORAGE_HITS = _storage("source", disk="disk_hits", server="server_hits")
_STORAGE_ERRORS = _storage("source", disk="disk_errors", server="server_errors")
_WAITS = _storage(None, all="waits")
_UNSHARED = _storage(None, all="too_large_to_share")
_SAVED = _storage(None, all="saved_seconds")
_OVERHEAD = _storage(
    "step", key="key_seconds", read="read_seconds", write="write_seconds", wait="wait_seconds"
)

SERIES = (
    Series("requests", "{call}", "Calls of a cached function.", True, _requests),
    Series("bypasses", "{call}", "Calls that skipped the cache.", True, _bypasses),
    Series("evictions", "{entry}", "Entries that have left.", True, _evictions),
    Series("size", "{entry}", "Entries in all live scopes.", False, lambda s: iter([({}, s.size)])),
    Series("body", "s", "Time in the body.", True, lambda s: iter([({}, s.body_seconds)])),
    Series("storage_hits", "{hit}", "Hits of a persistent cache.", True, _STORAGE_HITS),
    Series(
        "storage_errors", "{error}", "Failed uses of the folder or server.", True, _STORAGE_ERRORS
    ),
    Series("waits", "{call}", "Calls that waited for another caller's result.", True, _WAITS),
    Series(
        "too_large_to_share", "{result}", "Results that the server cannot take.", True, _UNSHARED
    ),
    Series("saved", "s", "Time that it took to make the entries that were hit.", True, _SAVED),
    Series("overhead", "s", "Time that a persistent cache spent itself.", True, _OVERHEAD),
)
