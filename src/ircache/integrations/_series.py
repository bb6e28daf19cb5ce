"""The series that both exporters offer, in the shape of Micrometer's cache metrics."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._observe import CacheStats, EvictionCause, totals

Samples = Iterator[tuple[dict[str, str], float]]


class Series(NamedTuple):
    name: str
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


def _evictions(stats: CacheStats) -> Samples:
    for cause in EvictionCause:
        yield {"cause": cause.value}, stats.evictions[cause]


SERIES = (
    Series("requests", "", "Calls of a cached function.", True, _requests),
    Series("evictions", "", "Entries that have left.", True, _evictions),
    Series("size", "", "Entries in all live scopes.", False, lambda s: iter([({}, s.size)])),
    Series("body", "s", "Time in the body.", True, lambda s: iter([({}, s.body_seconds)])),
)
