"""Merging the entries that two stores have for one key.

The entries of a key form a chain, which `storage/lookup.py` describes. Its names depend on which
state came first, so two stores may have one name for different states.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping

from .reads import manifest
from .storage.disk import Disk
from .storage.entry import MOST_VARIANTS, Damaged, Record, pack, unpack, variant_name


def make_way(disk: Disk, incoming: Mapping[str, Record], secret: bytes | None) -> None:
    """Copy each entry that the incoming ones would replace or cut off to its place behind them.

    That place is worked out from the manifests. If it is wrong the entry only misses, since its
    manifest is checked wherever it is found.
    """
    stored, names = functools.cache(disk.record), functools.cache(disk.names)
    merged = dict(incoming)
    for first, new in incoming.items():
        if (old := stored(first)) is None or old.manifest == new.manifest:
            continue
        for name in names(first.partition("/")[0]):
            record = stored(name)
            with contextlib.suppress(Damaged):
                if record and record.parts == old.parts and _place(record, first, stored) == name:
                    place = _place(record, first, lambda each: merged.get(each) or stored(each))
                    if not (place in merged or stored(place)) and (data := disk.get(name)):
                        merged[place], payload = unpack(name, data, secret)
                        disk.put(place, pack(place, merged[place], [payload], secret))


def _place(record: Record, name: str, record_at: Callable[[str], Record | None]) -> str:
    """Where a caller whose state is this entry's would stop, if it began to look at this name."""
    state = manifest.loads(record.manifest).reads
    for _ in range(MOST_VARIANTS - 1):
        other = record_at(name)
        reads = manifest.loads(other.manifest).reads if other else {}
        failures = {
            read: state[read][0]
            for read, accepted in reads.items()
            if state.get(read) and set(accepted).isdisjoint(state[read])
        }
        if not (difference := manifest.difference(failures)):
            break
        name = variant_name(name, difference)
    return name
