"""Looking in the stores: the disk, and then each remote one, with their leases to make the entry.

A key may have several entries, each for another state of what the body reads. The first has the
key's own name. If an entry is for another state than the present one, the next name is a digest of
its name and of how the state differs. So no entry lists the others, and none is ever rewritten.

Here a failure of storage becomes a miss, a count and at most one warning.
"""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..._core.records import Source
from . import activity
from .disk import Disk
from .entry import MOST_VARIANTS, Damaged, Record, TooLarge, pack, unpack, variant_name
from .remotes import remote_at
from .settings import Settings
from .stores import Lease, Outcome, Store, WriteRefused

# If a result cannot be stored, as on a full disk, its callers would run the body one at a time.
# So a caller stops waiting once this many others have had their turn and left no entry.
_MOST_TURNS = 3


_warned: dict[str, object] = {}


class Found(NamedTuple):
    """An entry that has been verified, and whose result has been decoded if it is the right one."""

    source: Source
    name: str
    data: bytes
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
        self._process = os.getpid()
        # All waits of one call share this `time.monotonic()`, which the first of them sets.
        self._deadline: float | None = None
        self._failed_wait: Outcome | None = None

    @property
    def free_name(self) -> str:
        """The name of a new entry on disk."""
        return self._lacking.get(self.disk, self._name)

    def peek(self) -> Found | None:
        """Find the entry without waiting for it, and without changing anything."""
        return self._first(is_use=False)

    def find(self) -> Found | None:
        """Find the entry, and wait if another caller is making it. On None, make it and `store`."""
        found = self._first(is_use=not self._settings.read_only)
        if not found and self._failed_wait and self._settings.max_wait:
            self.warnings.append(
                f"ircache stopped waiting for another caller that makes the same result, and ran "
                f"the body itself: {_why(self._failed_wait, self._settings.max_wait)}"
            )
        return found

    def store(self, record: Record, payload: Sequence[bytes | memoryview]) -> None:
        """Write the entry to each store that lacks it, on disk first. Raises `TooLarge`."""
        if os.getpid() == self._process:  # This is no child that the body forked.
            self._write(record, payload)

    def _write(
        self,
        record: Record,
        payload: Sequence[bytes | memoryview],
        name: str = "",
        data: bytes = b"",
    ) -> None:
        """`data` is the entry as it is packed under `name`. Another name needs another checksum."""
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
        """Give up all leases. If an interrupt ends it, a second call does the rest."""
        if self._leases:
            with self._timing("write_seconds"):
                for lease in reversed(self._leases):
                    lease.release()
                self._leases.clear()

    def _stores(self) -> Iterator[Store]:
        yield self.disk
        yield from (each for each in map(remote_at, self._settings.remotes) if each.is_available())

    def _first(self, is_use: bool) -> Found | None:
        for store in self._stores():
            with self._surviving(store):
                if found := self._search(store, is_use and not store.is_read_only):
                    with contextlib.suppress(TooLarge):
                        self._write(found.record, [found.payload], found.name, found.data)
                    return found
        return None

    def _search(self, store: Store, is_use: bool) -> Found | None:
        name, tried, turns, is_last_look = self._name, 1, 0, not is_use
        while True:
            found, difference = self._load(store, name, is_use)
            if found and difference is None:
                return found
            if difference and tried < MOST_VARIANTS:
                name, tried, is_last_look = variant_name(name, difference), tried + 1, not is_use
            elif is_last_look or turns >= _MOST_TURNS:
                break
            # The last holder may have finished since the entry was looked for, so it is read again.
            elif outcome := self._lease_or_wait(store, name):
                turns += outcome is not Outcome.NOT_HELD
                is_last_look = outcome in (Outcome.IDLE, Outcome.TIMED_OUT)
            else:
                is_last_look = True
        if is_use:
            self._lacking[store] = name
        return None

    def _lease_or_wait(self, store: Store, name: str) -> Outcome | None:
        """Return None if the caller may make the entry, and otherwise how its wait has ended."""
        try:
            with self._timing("write_seconds"):
                self._leases.append(lease := store.lease(name))
                if lease.acquire():
                    return None
        except OSError:
            if store is self.disk:  # It may be full, and a write makes room.
                self._lacking[store] = name
            raise
        self._deadline = self._deadline or time.monotonic() + self._settings.max_wait
        outcome = None
        try:
            with self._timing("wait_seconds"):
                outcome = lease.wait(self._deadline)
        finally:  # A wait that the store's failure ends counts too.
            if outcome is not Outcome.NOT_HELD:
                self.counts["waits"] = 1
        if outcome not in (Outcome.NOT_HELD, Outcome.RELEASED):
            self._failed_wait = outcome
        return outcome

    def _load(self, store: Store, name: str, is_use: bool) -> tuple[Found | None, str | None]:
        """The entry of this name, and how the present state differs from its own."""
        try:
            with self._timing("read_seconds"):
                if (data := self._read(store, name)) is None:
                    return None, None
                found = Found(store.source, name, data, *unpack(name, data, self._settings.secret))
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
            if isinstance(error, TimeoutError) and error.errno is None:
                raise  # It is from the program's own signal handler.
            self.counts[f"{store.source}_errors"] = 1
            # `setdefault` is atomic, so only one thread finds its own token there.
            if _warned.setdefault(store.location, token := object()) is token:
                place = f"the {store.kind} {store.location}"
                self.warnings.append(
                    f"ircache cannot write to {place}, and goes on reading from it: {error}"
                    if isinstance(error, WriteRefused)
                    else f"ircache cannot use {place}, and goes on without it while that lasts: "
                    f"{error}"
                )


def _why(outcome: Outcome, max_wait: float) -> str:
    if outcome is Outcome.TIMED_OUT:
        return f"that caller has taken longer than IRCACHE_MAX_WAIT, which is {max_wait:g} s"
    if outcome is Outcome.EXPIRED:
        return "that caller has died or stopped working, and its lease has run out"
    return (
        f"that caller has done no work for {activity.IDLE_SECONDS:g} s. It may be suspended, at a "
        f"breakpoint or in a deadlock"
    )
