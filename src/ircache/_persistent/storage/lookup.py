"""Looking in the stores: the disk, the remote one, and then the leases to make the entry.

A key may have several entries, each for another state of what the body reads. The first has the
key's own name. If an entry is for another state than the present one, the next name is a digest of
its name and of how the state differs. So no entry lists the others, and none is ever rewritten.

Here a failure of storage becomes a miss, a count and at most one warning.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..._core.records import Source
from .disk import Disk
from .entry import MOST_VARIANTS, Damaged, Record, TooLarge, pack, unpack, variant_name
from .remotes import remote_at
from .settings import Settings
from .stores import Lease, Store

# If a result cannot be stored, as on a full disk, its callers would run the body one at a time.
# So a caller stops waiting once this many others have had their turn and left no entry.
_MOST_TURNS = 3


_warned: dict[str, object] = {}


class Found(NamedTuple):
    """An entry that has been verified, and whose result has been decoded if it is the right one."""

    source: Source
    name: str
    record: Record
    payload: memoryview
    result: Any = None


class Lookup:
    """Finds one entry, or else stores it. Call `release()` at the end.

    Args:
        differs: Says how the present state differs from an entry's. It gives None if it does not,
            and an empty text if the entry is to be replaced. It may raise `Damaged`.
        decode: Turns a payload into a result, or raises `Damaged`.
        timing: Counts a block's time under a field of `StorageStats`.

    Attributes:
        counts: Has the names of `StorageStats`.
        warnings: Is for the caller to give once it holds no lease.
    """

    def __init__(
        self,
        settings: Settings,
        name: str,
        differs: Callable[[Record], str | None],
        decode: Callable[[memoryview], Any],
        timing: Callable[[str], contextlib.AbstractContextManager[None]],
    ) -> None:
        self.disk = Disk(settings.directory, settings.max_size)
        self.counts: Counter[str] = Counter()
        self.warnings: list[str] = []
        self.damage: str | None = None
        self._settings, self._name = settings, name
        self._differs, self._decode, self._timing = differs, decode, timing
        self._leases: list[Lease] = []
        # This has the name that the entry is to get in each store that lacks it.
        self._lacking: dict[Store, str] = {}

    @property
    def free_name(self) -> str:
        """The name of a new entry on disk."""
        return self._lacking.get(self.disk, self._name)

    def peek(self) -> Found | None:
        """Find the entry without waiting for it, and without changing anything."""
        return self._first(is_use=False)

    def find(self) -> Found | None:
        """Find the entry, and wait if another caller is making it. On None, make it and `store`."""
        return self._first(is_use=not self._settings.read_only)

    def store(self, record: Record, payload: Sequence[bytes | memoryview]) -> None:
        """Write the entry to each store that lacks it, on disk first. Raises `TooLarge`."""
        name, data = "", b""
        for store, wanted in self._lacking.items():
            with self._timing("write_seconds"):
                if wanted != name:
                    name, data = wanted, pack(wanted, record, payload, self._settings.secret)
                with self._surviving(store):
                    store.put(name, data)
        if len(data) > self._settings.max_size:
            limit = f"IRCACHE_MAX_SIZE, which is {self._settings.max_size:,} bytes"
            raise TooLarge(f"the entry is larger than {limit}")

    def release(self) -> None:
        if self._leases:
            with self._timing("write_seconds"), contextlib.ExitStack() as stack:
                for lease in self._leases:
                    stack.callback(lease.release)

    def _stores(self) -> Iterator[Store]:
        yield self.disk
        if self._settings.remote and (remote := remote_at(self._settings.remote)).is_available():
            yield remote

    def _first(self, is_use: bool) -> Found | None:
        for store in self._stores():
            with self._surviving(store):
                if found := self._search(store, is_use):
                    with contextlib.suppress(TooLarge):
                        self.store(found.record, [found.payload])
                    return found
        return None

    def _search(self, store: Store, is_use: bool) -> Found | None:
        name, tried, turns = self._name, 1, set[bytes]()
        has_lease = not is_use
        while True:
            found, difference = self._load(store, name, is_use)
            if found and difference is None:
                return found
            if difference and tried < MOST_VARIANTS:
                name, tried, has_lease = variant_name(name, difference), tried + 1, not is_use
            elif has_lease or len(turns) >= _MOST_TURNS:
                break
            # The last holder may have finished since the entry was looked for, so it is read again.
            elif not (has_lease := self._lease(store, name)):
                self.counts["waits"] = 1
                with self._timing("wait_seconds"):
                    turns.update(filter(None, [store.wait(name)]))
        if is_use:
            self._lacking[store] = name
        return None

    def _lease(self, store: Store, name: str) -> bool:
        with self._timing("write_seconds"):
            if lease := store.lease(name):
                self._leases.append(lease)
        return lease is not None

    def _load(self, store: Store, name: str, is_use: bool) -> tuple[Found | None, str | None]:
        """The entry of this name, and how the present state differs from its own."""
        try:
            with self._timing("read_seconds"):
                if (data := self._read(store, name)) is None:
                    return None, None
                found = Found(store.source, name, *unpack(name, data, self._settings.secret))
            difference = self._differs(found.record)
            with self._timing("read_seconds"):
                if difference is None:
                    found = found._replace(result=self._decode(found.payload))
                if is_use:  # An entry that leads to the right one is in use too.
                    with self._surviving(store):
                        store.touch(name)
        except Damaged as error:
            self.counts[f"{store.source}_errors"] = 1
            self.damage = f"the entry in {store.location} {error}"
            return None, None
        except MemoryError:  # The body may need less, since it makes no copy.
            return None, None
        return found, difference

    def _read(self, store: Store, name: str) -> bytes | None:
        if store is not self.disk:
            return store.get(name)
        with self._surviving(store):  # A file that cannot be read may yet be replaced.
            return store.get(name)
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
