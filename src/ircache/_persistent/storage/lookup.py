"""One call's way through the store: the disk, then the server, then the claims to make the entry.

Here a failure of storage becomes a miss, a count and at most one warning.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, NamedTuple

from ..._observe import Source
from .backend import Backend, Claim
from .disk import Disk
from .entry import Damaged, Record, TooLarge, unpack
from .server import server_at
from .settings import Settings

_warned: dict[str, object] = {}


class Found(NamedTuple):
    """An entry that has been verified and decoded."""

    source: Source
    record: Record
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
        self._claims: dict[Source, Claim] = {}

    def peek(self) -> Found | None:
        """Find the entry without waiting for it, and without changing anything."""
        for source, backend in self._backends():
            with self._surviving(source, backend), contextlib.suppress(TooLarge):
                if found := self._load(source, backend, is_use=False):
                    return found
        return None

    def find(self) -> Found | None:
        """Find the entry, and wait if another caller is making it. On None, make it and `store`."""
        if self._settings.read_only:
            return self.peek()
        for source, backend in self._backends():
            with self._surviving(source, backend), contextlib.suppress(TooLarge):
                if found := self._find_or_claim(source, backend):
                    return found
        return None

    def store(self, data: bytes) -> None:
        """Write the entry wherever it has been claimed, on disk first."""
        if "disk" in self._claims and len(data) <= self.disk.max_size:
            with self._surviving("disk", self.disk), self._timing("write_seconds"):
                self._claims["disk"].write(data)
        if "server" in self._claims and self._settings.remote:
            server = server_at(self._settings.remote)
            with self._surviving("server", server), self._timing("write_seconds"):
                try:
                    self._claims["server"].write(data)
                except TooLarge:
                    self.counts["too_large_to_share"] = 1

    def release(self) -> None:
        if self._claims:
            with self._timing("write_seconds"), contextlib.ExitStack() as stack:
                for claim in self._claims.values():
                    stack.callback(claim.release)

    def _backends(self) -> Iterator[tuple[Source, Backend]]:
        yield "disk", self.disk
        if self._settings.remote and (server := server_at(self._settings.remote)).available:
            yield "server", server

    def _find_or_claim(self, source: Source, backend: Backend) -> Found | None:
        while not (found := self._load(source, backend)):
            with self._timing("write_seconds"):
                if claim := backend.claim(self._name):
                    self._claims[source] = claim
            if claim:  # The last holder may have finished since the entry was looked for.
                return self._load(source, backend)
            self.counts["waits"] = 1
            with self._timing("wait_seconds"):
                backend.wait(self._name)
        return found

    def _load(self, source: Source, backend: Backend, is_use: bool = True) -> Found | None:
        try:
            with self._timing("read_seconds"):
                if (data := self._read(source, backend)) is None:
                    return None
                record, payload = unpack(self._name, data, self._settings.secret)
                found = Found(source, record, self._decode(payload))
                if is_use:
                    with self._surviving(source, backend):
                        backend.touch(self._name)
        except Damaged as error:
            self.counts[f"{source}_errors"] = 1
            self.damage = f"the entry in {backend.location} {error}"
            return None
        if source == "server" and "disk" in self._claims and len(data) <= self.disk.max_size:
            with self._surviving("disk", self.disk), self._timing("write_seconds"):
                self._claims["disk"].write(data)
        return found

    def _read(self, source: Source, backend: Backend) -> bytes | None:
        try:
            return backend.read(self._name)
        except TooLarge:
            self.counts["too_large_to_share"] = 1
            raise
        except OSError as error:
            if source == "server":
                raise
            self._fail(source, backend, error)  # A file that cannot be read may yet be replaced.
            return None

    @contextlib.contextmanager
    def _surviving(self, source: Source, backend: Backend) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._fail(source, backend, error)

    def _fail(self, source: Source, backend: Backend, error: OSError) -> None:
        self.counts[f"{source}_errors"] = 1
        if _warned.setdefault(backend.location, token := object()) is token:
            kind = "folder" if source == "disk" else "server"
            self.warnings.append(
                f"ircache cannot use the {kind} {backend.location}, and goes on without it "
                f"while that lasts: {error}"
            )

    @contextlib.contextmanager
    def _timing(self, name: str) -> Iterator[None]:
        start = perf_counter()
        try:
            yield
        finally:
            self.counts[name] += perf_counter() - start  # type: ignore[assignment]
