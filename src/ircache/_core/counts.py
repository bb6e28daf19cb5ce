"""Where each of a cache's counts and times is, in its array of doubles.

They are in one array so that it can lie in a file, where it outlasts a process that is killed.
"""

import dataclasses
import itertools
from collections.abc import Sequence

from .records import BypassReason, EvictionCause, StorageStats

_next = itertools.count().__next__

# The accelerator's `Counts` has the fields from here to the evictions for size, in this order.
HITS, MISSES, BODY_SECONDS, OVERHEAD_SECONDS = _next(), _next(), _next(), _next()
# These are the time of the body's first run, and the shortest time of a later one.
FIRST_RUN, FASTEST_RUN = _next(), _next()
# These are the entries that were hit, but for the first run's, and the time that they took to make.
REUSED, REUSED_SECONDS = _next(), _next()
# This is the time that hits avoided, if each is worth as much as its entry took to make.
MOST_AVOIDED = _next()
EVICTIONS = {cause.value: _next() for cause in EvictionCause}

BYPASSES = {reason.value: _next() for reason in BypassReason}
CALLS = (HITS, MISSES, *BYPASSES.values())
STORAGE = {field.name: _next() for field in dataclasses.fields(StorageStats)}
PERSISTENT_CACHES = _next()
# A key came again after it had ended unused with a short scope.
LATE_REPEATS = _next()
# Check mode has passed over these hits, since their body edits IR.
UNCHECKED = _next()
LENGTH = _next()


def zeros() -> "memoryview[float]":
    return memoryview(bytearray(8 * LENGTH)).cast("d")


def least_avoided(counts: Sequence[float]) -> float:
    """The time that the hits of an in-memory cache have surely avoided.

    An import, a collection or a busy machine can slow any one run, and the first most of all. So
    an entry's own time counts for one hit only, and all other hits count as the fastest run.
    """
    others = counts[HITS] - counts[REUSED]
    if not counts[FASTEST_RUN]:
        return counts[REUSED_SECONDS] + min(others, 1) * counts[FIRST_RUN]
    return counts[REUSED_SECONDS] + others * min(counts[FIRST_RUN], counts[FASTEST_RUN])


def add(total: "memoryview[float]", counts: Sequence[float], sign: int = 1) -> None:
    """Add one cache's counts to a total, in which the worth of every hit is settled."""
    settled = list(counts)
    settled[REUSED_SECONDS], settled[REUSED] = least_avoided(settled), settled[HITS]
    settled[FIRST_RUN] = settled[FASTEST_RUN] = 0.0
    for index, amount in enumerate(settled):
        total[index] += sign * amount
