"""The keys of a function's other entries, which explain a miss."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from .disk import Disk
from .entry import Damaged, Record, TooLarge, unpack
from .remotes import remote_at
from .settings import Settings
from .stores import Store

_MOST_ON_DISK = 1024
# A remote store gives only whole entries, which may be large.
_MOST_REMOTE = 32
_MOST_REMEMBERED = 4096


class StoredKey(NamedTuple):
    created: float
    parts: Mapping[str, str]


# An entry's name is a digest of its parts, so a run with many misses need read each entry once.
_known: dict[tuple[str, str], StoredKey] = {}


def keys_near(settings: Settings, name: str) -> Iterator[Iterable[StoredKey]]:
    """For each store in turn, some keys of the function that the entry `name` is of."""
    group, disk = name.partition("/")[0], Disk(settings.directory, settings.max_size)
    yield _keys(disk, group, _MOST_ON_DISK, disk.record)
    for store in map(remote_at, settings.remotes):
        if store.is_available():
            yield _keys(store, group, _MOST_REMOTE, functools.partial(_record, store, settings))


def _record(store: Store, settings: Settings, name: str) -> Record | None:
    with contextlib.suppress(Damaged, TooLarge):
        if data := store.get(name):
            return unpack(name, data, settings.secret)[0]
    return None


def _keys(
    store: Store, group: str, most: int, read: Callable[[str], Record | None]
) -> Iterator[StoredKey]:
    if len(_known) > _MOST_REMEMBERED:
        _known.clear()
    with contextlib.suppress(OSError):
        for name in itertools.islice(store.names(group), most):
            if key := _known.get((store.location, name)):
                yield key
            elif record := read(name):
                key = _known[store.location, name] = StoredKey(record.created, record.parts)
                yield key
