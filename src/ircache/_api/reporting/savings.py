"""Estimating the time that a cache has saved, compared with running without it."""

from typing import NamedTuple

from ..._observe import Total


class Savings(NamedTuple):
    """In seconds: the work that hits avoided, and ircache's own time."""

    avoided: float
    overhead: float

    @property
    def net(self) -> float:
        return self.avoided - self.overhead


def savings(total: Total) -> Savings:
    """A persistent entry records the time of its body. In memory, only the sum is known."""
    stats = total.stats
    if storage := stats.storage:
        return Savings(storage.saved_seconds, storage.saved_seconds - storage.net_seconds)
    return Savings(stats.hits * _typical_body_seconds(total), total.overhead_seconds)


def _typical_body_seconds(total: Total) -> float:
    """The slowest run is left out, since a first one often pays for imports."""
    stats = total.stats
    runs = stats.calls - stats.hits
    if runs > 1 and total.slowest_body_seconds:
        return (stats.body_seconds - total.slowest_body_seconds) / (runs - 1)
    return stats.body_seconds / max(runs, 1)
