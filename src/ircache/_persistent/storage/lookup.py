"""One call's way through the store: the disk, then the remote store, then the leases.

Here a failure of storage becomes a miss, a count and at most one warning.
"""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, NamedTuple

from ..._core.records import Source
from .disk import Disk
from .entry import Damaged, Record, TooLarge, unpack
from .remotes import remote_at
from .settings import Settings
from .stores import Lease, Store

# If a result cannot be stored, as on a full disk, its callers would run the body one at a time.
# So a caller stops waiting once this many others have had their turn and left no entry.
_MOST_TURNS = 3

_warned: dict[str, object] = {}


class Found(NamedTuple):
    """An entry that has been verified and decoded."""

    source: Source
    record: Record
    payload: memoryview
    result: Any


class Lookup:
    """Finds one entry, or else stores it. Call `release()` at the end.

    `decode` turns a payload into a result, or raises `Damaged`. `counts` has the names of
    `StorageStats`, and `warnings` is for the caller to give once it holds no lease.
    """

    def __init__(self, settings: Settings, name: str, decode: Callable[[memoryview], Any]) -> None:
        self.disk = Disk(settings.directory, settings.max_size)
        self.counts: Counter[str] = Counter()
        self.warnings: list[str] = []
        self.damage: str | None = None
        self._settings = settings
        self._name = name
        self._decode = decode
        self._leases: list[Lease] = []
        # These are the stores that lack the entry, and so are given it once it is found or made.
        self._lacking: list[Store] = []
        self._timing = functools.partial(stopwatch, self.counts.update)

    def peek(self) -> Found | None:
        """Find the entry without waiting for it, and without changing anything."""
        return self._first(lambda store: self._load(store, is_use=False))

    def find(self) -> Found | None:
        """Find the entry, and wait if another caller is making it. On None, make it and `store`."""
        return self.peek() if self._settings.read_only else self._first(self._load_or_lease)

    def store(self, data: bytes) -> None:
        """Write the entry to each store that lacks it, on disk first."""
        for store in self._lacking:
            with self._surviving(store), self._timing("write_seconds"):
                store.put(self._name, data)

    def release(self) -> None:
        if self._leases:
            with self._timing("write_seconds"), contextlib.ExitStack() as stack:
                for lease in self._leases:
                    stack.callback(lease.release)

    def _first(self, search: Callable[[Store], Found | None]) -> Found | None:
        for store in self._stores():
            with self._surviving(store):
                if found := search(store):
                    return found
        return None

    def _stores(self) -> Iterator[Store]:
        yield self.disk
        if self._settings.remote and (remote := remote_at(self._settings.remote)).is_available():
            yield remote

    def _load_or_lease(self, store: Store) -> Found | None:
        holders: set[bytes] = set()
        while not (found := self._load(store)) and len(holders) < _MOST_TURNS:
            with self._timing("write_seconds"):
                if lease := store.lease(self._name):
                    self._leases.append(lease)
            if lease:  # The last holder may have finished since the entry was looked for.
                found = self._load(store)
                break
            self.counts["waits"] = 1
            with self._timing("wait_seconds"):
                if holder := store.wait(self._name):
                    holders.add(holder)
        if not found:
            self._lacking.append(store)
        return found

    def _load(self, store: Store, is_use: bool = True) -> Found | None:
        try:
            with self._timing("read_seconds"):
                if (data := self._read(store)) is None:
                    return None
                record, payload = unpack(self._name, data, self._settings.secret)
                found = Found(store.source, record, payload, self._decode(payload))
                if is_use:
                    with self._surviving(store):
                        store.touch(self._name)
        except Damaged as error:
            self.counts[f"{store.source}_errors"] = 1
            self.damage = f"the entry in {store.location} {error}"
            return None
        self.store(data)
        return found

    def _read(self, store: Store) -> bytes | None:
        if store is not self.disk:
            return store.get(self._name)
        with self._surviving(store):  # A file that cannot be read may yet be replaced.
            return store.get(self._name)
        return None

    @contextlib.contextmanager
    def _surviving(self, store: Store) -> Iterator[None]:
        try:
            yield
        except TooLarge:
            self.counts["too_large_to_share"] = 1
        except OSError as error:
            self.counts[f"{store.source}_errors"] = 1
            # `setdefault` is atomic, so only one thread finds its own token there.
            if _warned.setdefault(store.location, token := object()) is token:
                kind = "folder" if store is self.disk else "server"
                self.warnings.append(
                    f"ircache cannot use the {kind} {store.location}, and goes on without it "
                    f"while that lasts: {error}"
                )


@contextlib.contextmanager
def stopwatch(add: Callable[[dict[str, Any]], None], name: str) -> Iterator[None]:
    """Pass the block's seconds to `add`, under the name of a field of `StorageStats`."""
    start = perf_counter()
    try:
        yield
    finally:
        add({name: perf_counter() - start})
