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
    """A hit is taken to avoid the time that its entry took to make."""
    avoided, overhead = total.avoided_seconds, total.overhead_seconds
    if storage := total.stats.storage:  # Caches of both kinds may share a name.
        avoided += storage.saved_seconds
        overhead += storage.saved_seconds - storage.net_seconds
    return Savings(avoided, overhead)
