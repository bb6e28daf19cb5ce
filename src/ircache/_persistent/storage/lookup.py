"""One call's way through the store: the disk, then the server, then the claims to make the entry.

Here a failure of storage becomes a miss, a count and at most one warning.
"""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..._observe import Source
from .backend import Backend, Claim
from .disk import Disk
from .entry import Damaged, Record, TooLarge, unpack
from .server import server_at
from .settings import Settings
from .timing import timed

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
    `StorageStats`, and `warnings` is for the caller to give once it holds no claim.
    """

    def __init__(self, settings: Settings, name: str, decode: Callable[[memoryview], Any]) -> None:
        self.disk = Disk(settings.directory, settings.max_size)
        self.counts: Counter[str] = Counter()
        self.warnings: list[str] = []
        self.damage: str | None = None
        self._settings = settings
        self._name = name
        self._decode = decode
        self._claims: dict[Backend, Claim] = {}
        self._timing = functools.partial(timed, self.counts.update)

    def peek(self) -> Found | None:
        """Find the entry without waiting for it, and without changing anything."""
        return self._first(lambda backend: self._load(backend, is_use=False))

    def find(self) -> Found | None:
        """Find the entry, and wait if another caller is making it. On None, make it and `store`."""
        return self.peek() if self._settings.read_only else self._first(self._load_or_claim)

    def store(self, data: bytes) -> None:
        """Write the entry wherever it has been claimed, on disk first."""
        for backend in self._claims:
            self._write(backend, data)

    def release(self) -> None:
        if self._claims:
            with self._timing("write_seconds"), contextlib.ExitStack() as stack:
                for claim in self._claims.values():
                    stack.callback(claim.release)

    def _first(self, search: Callable[[Backend], Found | None]) -> Found | None:
        for backend in self._backends():
            with self._surviving(backend):
                if found := search(backend):
                    return found
        return None

    def _backends(self) -> Iterator[Backend]:
        yield self.disk
        if self._settings.remote and (server := server_at(self._settings.remote)).available:
            yield server

    def _load_or_claim(self, backend: Backend) -> Found | None:
        holders: set[bytes] = set()
        while not (found := self._load(backend)) and len(holders) < _MOST_TURNS:
            with self._timing("write_seconds"):
                if claim := backend.claim(self._name):
                    self._claims[backend] = claim
            if claim:  # The last holder may have finished since the entry was looked for.
                return self._load(backend)
            self.counts["waits"] = 1
            with self._timing("wait_seconds"):
                if holder := backend.wait(self._name):
                    holders.add(holder)
        return found

    def _load(self, backend: Backend, is_use: bool = True) -> Found | None:
        try:
            with self._timing("read_seconds"):
                if (data := self._read(backend)) is None:
                    return None
                record, payload = unpack(self._name, data, self._settings.secret)
                found = Found(backend.source, record, payload, self._decode(payload))
                if is_use:
                    with self._surviving(backend):
                        backend.touch(self._name)
        except Damaged as error:
            self.counts[f"{backend.source}_errors"] = 1
            self.damage = f"the entry in {backend.location} {error}"
            return None
        if backend is not self.disk and self.disk in self._claims:
            self._write(self.disk, data)
        return found

    def _read(self, backend: Backend) -> bytes | None:
        if backend is not self.disk:
            return backend.read(self._name)
        with self._surviving(backend):  # A file that cannot be read may yet be replaced.
            return backend.read(self._name)
        return None

    def _write(self, backend: Backend, data: bytes) -> None:
        with self._surviving(backend), self._timing("write_seconds"):
            self._claims[backend].write(data)

    @contextlib.contextmanager
    def _surviving(self, backend: Backend) -> Iterator[None]:
        try:
            yield
        except TooLarge:
            self.counts["too_large_to_share"] = 1
        except OSError as error:
            self.counts[f"{backend.source}_errors"] = 1
            # `setdefault` is atomic, so only one thread finds its own token there.
            if _warned.setdefault(backend.location, token := object()) is token:
                kind = "folder" if backend is self.disk else "server"
                self.warnings.append(
                    f"ircache cannot use the {kind} {backend.location}, and goes on without it "
                    f"while that lasts: {error}"
                )
