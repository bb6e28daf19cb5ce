"""One function's entries on disk, as inspection and eviction events describe them."""

import contextlib
import time
import weakref

from .._core.counts import EVICTIONS
from .._core.events import publish_eviction
from .._core.lock import guard
from .._core.metrics import Metrics
from .._core.records import EntryInfo, EvictionCause, EvictionEvent
from .options import PersistentOptions
from .storage.disk import Disk, Removed
from .storage.entry import group_name

_MOST_COUNTED = 2**16

# Each live function's entries, by folder and group, so that their evictions reach its `on_evict`.
_owners: "weakref.WeakValueDictionary[tuple[str, str], Entries]" = weakref.WeakValueDictionary()


class Entries:
    """An entry records no value, so it is described by the start of its key."""

    def __init__(self, function_id: str, options: PersistentOptions, metrics: Metrics) -> None:
        self._group = group_name(function_id)
        self._settings = options.settings
        self._metrics = metrics
        self._on_evict = options.on_evict
        self._hits: dict[str, int] = {}  # In this process.

    def note_use(self, disk: Disk, name: str, *, is_hit: bool) -> None:
        _owners[disk.location, self._group] = self
        if is_hit:
            self._count_hit(name)

    def count(self) -> int:
        # A report must come out even if the store is unusable. Calls raise or warn of that.
        with contextlib.suppress(OSError, ValueError, ImportError):
            return self._disk().count(self._group)
        return 0

    def describe(self) -> list[EntryInfo]:
        disk, found = self._disk(), []
        with contextlib.suppress(OSError):
            for _, name, _ in disk.entries(self._group):
                if record := disk.record(name):
                    hits = self._hits.get(name, 0)
                    found.append(EntryInfo("disk", describe_name(name), hits, _age(record.created)))
        return found

    def clear(self) -> None:
        if not self._settings().read_only:
            for entry in self._disk().clear(self._group):
                self._publish(entry, EvictionCause.CLEARED)

    def publish_evictions(self, disk: Disk) -> None:
        """Count what a write evicted: on each entry's function if it is in use, else on this."""
        for entry in disk.evicted:
            owner = _owners.get((disk.location, entry.name.partition("/")[0]), self)
            owner._publish(entry, EvictionCause.SIZE)

    def _publish(self, entry: Removed, cause: EvictionCause) -> None:
        key, record = describe_name(entry.name), entry.record
        if record and not entry.name.startswith(self._group):
            key += f" of {record.function}"
        hits, age = self._count_eviction(entry.name, cause), _age(record.created) if record else 0.0
        event = EvictionEvent(self._metrics.name, cause, "disk", key, hits, age)
        publish_eviction(event, self._on_evict)

    @guard.locked
    def _count_hit(self, name: str) -> None:
        self._hits[name] = self._hits.pop(name, 0) + 1
        if len(self._hits) > _MOST_COUNTED:  # Other processes evict entries without telling.
            del self._hits[next(iter(self._hits))]

    @guard.locked
    def _count_eviction(self, name: str, cause: EvictionCause) -> int:
        self._metrics.count(EVICTIONS[cause])
        return self._hits.pop(name, 0)

    def _disk(self) -> Disk:
        settings = self._settings()
        return Disk(settings.directory, settings.max_size)


def describe_name(name: str) -> str:
    """The start of an entry's key, which is also the start of its file's name."""
    return name.partition("/")[2][:16]


def _age(created: float) -> float:
    return max(time.time() - created, 0.0)
