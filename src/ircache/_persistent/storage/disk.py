"""The store on disk.

    <group>/<key>.ircache   An entry. The time of its last change is that of its last use.
    .ircache/size.lock      The total size and the next entries to evict. See `ledger`.
    .ircache/*.memo         The digests of large files, which `memo` describes.
    .ircache/...            The locks and temporary files that `locks` describes.

Any other file is the user's, and is never touched.
"""

import contextlib
import errno
import io
import math
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..._core.records import Source
from .entry import HEADER_SIZE, Damaged, Record, parse_record, payload_start
from .files import create_file, make_store_folder, make_subfolder, open_file, remove, scan
from .ledger import Ledger, Stored
from .locks import EntryLock, ScratchLock, locked, sweep
from .stores import Lease, Store

SUFFIX = ".ircache"
_GROUP = re.compile("[0-9a-f]{16}")
_ENTRY = re.compile(rf"[0-9a-f]{{64}}\{SUFFIX}")
# On a full disk, this share of the store is evicted at once, so that few writes list the store.
_FREED_SHARE = 0.1


class Removed(NamedTuple):
    """An entry that has gone. It has no record if it was damaged."""

    name: str
    size: int
    record: Record | None


class Disk(Store):
    """One caller's use of the folder. The entries that its writes evict are added to `evicted`."""

    source: Source = "disk"

    def __init__(self, directory: str, max_size: int) -> None:
        self.location = directory
        self.max_size = max_size
        self.evicted: list[Removed] = []
        self.own_folder = os.path.join(directory, ".ircache")

    def get(self, name: str) -> bytes | None:
        try:
            with open_file(self._path(name)) as file:
                _read_header(file)  # A file of the wrong length is not worth reading.
                file.seek(0)
                return file.readall()
        except OSError as error:
            # On NFS, a file goes stale when another machine replaces it.
            if error.errno in (errno.ENOENT, errno.ESTALE):
                return None
            raise

    def touch(self, name: str) -> None:
        _mark_used(self._path(name))

    def lease(self, name: str) -> Lease:
        self.make_folders()
        return EntryLock(self.own_folder, name)

    def count(self, group: str) -> int:
        """The number of entries in a group."""
        return sum(1 for _ in self._files(group))

    def entries(self, group: str | None = None) -> list[Stored]:
        """The entries of a group, or of all groups, the least recently used first."""
        found = []
        for name, file in self._files(group):
            with contextlib.suppress(FileNotFoundError):
                found.append(_stored(name, file.stat()))
        return sorted(found)

    def names(self, group: str) -> list[str]:
        return [entry.name for entry in reversed(self.entries(group))]

    def record(self, name: str) -> Record | None:
        """What an entry says of itself, without verifying it. None if it cannot be read."""
        try:
            with open_file(self._path(name)) as file:
                return parse_record(file.read(_read_header(file) - HEADER_SIZE))
        except (OSError, Damaged):
            return None

    def prune(self, *, size: float = math.inf, unused_for: float = math.inf) -> list[Removed]:
        """Remove the entries that were last used too long ago, and more until the rest fit."""
        entries = self._eviction_order()
        cutoff = time.time() - unused_for
        old = sum(entry.last_used < cutoff for entry in entries)
        return self._remove_many(entries[: max(old, _excess(entries, size))])

    def clear(self, group: str | None = None) -> list[Removed]:
        """Remove the entries of a group, or of all groups."""
        return self._remove_many(self.entries(group))

    def put(self, name: str, data: bytes) -> None:
        if len(data) > self.max_size:
            return
        lock = ScratchLock(self.own_folder)

        def claim() -> None:
            self.make_folders()
            lock.acquire()

        try:
            try:
                self._with_space(claim)
                self._write(name, data, lock.temporary)
            finally:
                lock.release()
        finally:
            lock.release()  # An interrupt may have ended the first call.

    def _write(self, name: str, data: bytes, temporary: str) -> None:
        """Store an entry by way of a temporary file that only the caller uses."""
        written = 0

        def write() -> None:
            nonlocal written
            self.make_folders()  # The user may have deleted the store while the body ran.
            remove(temporary)  # The first try may have left it.
            with create_file(temporary) as file, memoryview(data) as view:
                written = 0
                while written < len(data):
                    written += file.write(view[written:])
            self._with_ledger(publish)

        def publish(ledger: Ledger) -> None:
            # The size is counted first, so a writer that dies here can only overstate it.
            self._make_room(ledger, name, len(data))
            make_subfolder(os.path.dirname(self._path(name)))
            _mark_used(temporary)
            os.replace(temporary, self._path(name))

        self._with_space(write, lambda: len(data) - written)

    def _with_space(self, write: Callable[[], None], lacking: Callable[[], int] = int) -> None:
        """Write. If the disk or the quota is full, evict the bytes that lack, and write again."""
        try:
            return write()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            entries = self._eviction_order()
            total = sum(entry.size for entry in entries)
            if lacking() >= total:  # Not even an empty store would have room.
                raise
        kept = (1 - _FREED_SHARE) * (total - lacking())
        self.evicted += self._remove_many(entries[: _excess(entries, kept)])
        write()

    def _make_room(self, ledger: Ledger, name: str, size: int) -> None:
        """Count a new entry, and evict others if it does not fit."""
        room, evicted = self.max_size - size, []
        while ledger.total > room and (oldest := ledger.pop_oldest()):
            with contextlib.suppress(FileNotFoundError):
                if _stored(oldest.name, os.lstat(self._path(oldest.name))) == oldest:
                    evicted += self._remove([oldest])
                    ledger.total -= oldest.size
        if ledger.is_stale or ledger.total > room:
            entries = [entry for entry in self._eviction_order() if entry.name != name]
            count = _excess(entries, room)
            evicted += self._remove(entries[:count])
            ledger.reset(entries[count:])
        self.evicted += evicted
        self._remove_empty_folders(evicted)
        ledger.add(size)

    def _eviction_order(self) -> list[Stored]:
        """All entries. One from a fast clock is dated now, or it would outlast every new one."""
        entries, now = self.entries(), time.time()
        for index, entry in enumerate(entries):
            if entry.last_used > now:
                self.touch(entry.name)
                entries[index] = entry._replace(last_used=now)
        return entries

    def _remove_many(self, entries: list[Stored]) -> list[Removed]:
        """The ledger is not locked meanwhile, so a command that is suspended stops no writer."""
        removed = self._remove(entries)

        def finish(ledger: Ledger) -> None:
            ledger.forget()
            self._remove_empty_folders(removed)

        if os.path.isdir(self.own_folder):
            sweep(self.own_folder)
            self._with_ledger(finish)
        return removed

    def _remove(self, entries: list[Stored]) -> list[Removed]:
        removed = []
        for _, name, size in entries:
            record = self.record(name)
            if remove(self._path(name)):
                removed.append(Removed(name, size, record))
        return removed

    def _remove_empty_folders(self, removed: list[Removed]) -> None:
        """Call this under the ledger's lock, or a writer could lose the folder that it made."""
        for folder in {os.path.dirname(self._path(entry.name)) for entry in removed}:
            with contextlib.suppress(OSError):  # It is not empty.
                os.rmdir(folder)

    def _files(self, group: str | None) -> Iterator[tuple[str, os.DirEntry[str]]]:
        for folder in scan(self.location):
            is_wanted = group in (None, folder.name) and _GROUP.fullmatch(folder.name)
            if is_wanted and folder.is_dir(follow_symlinks=False):
                for file in scan(folder.path):
                    if _ENTRY.fullmatch(file.name) and file.is_file(follow_symlinks=False):
                        yield f"{folder.name}/{file.name.removesuffix(SUFFIX)}", file

    def _with_ledger(self, change: Callable[[Ledger], None]) -> None:
        path = os.path.join(self.own_folder, "size.lock")

        def attempt() -> None:
            with locked(path) as file:
                change(Ledger(file))

        try:
            attempt()
        except TimeoutError as error:
            if error.errno != errno.ETIMEDOUT:  # It is from the program's own signal handler.
                raise
            # The holder is suspended. A new ledger costs one listing, and nobody waits again.
            remove(path)
            attempt()

    def make_folders(self) -> None:
        if not os.path.isdir(self.own_folder):
            make_store_folder(self.location)
            make_subfolder(self.own_folder)

    def _path(self, name: str) -> str:
        return os.path.join(self.location, name + SUFFIX)


def name_of_file(path: str) -> str | None:
    """The entry that has this path in a store, or None if no entry can have it."""
    group, _, file = path.partition("/")
    return path.removesuffix(SUFFIX) if _GROUP.fullmatch(group) and _ENTRY.fullmatch(file) else None


def _excess(entries: list[Stored], limit: float) -> int:
    """How many of the first entries must go for the rest to fit."""
    total, count = sum(entry.size for entry in entries), 0
    while total > limit and count < len(entries):
        total -= entries[count].size
        count += 1
    return count


def _read_header(file: io.FileIO) -> int:
    return payload_start(file.read(HEADER_SIZE) or b"", os.fstat(file.fileno()).st_size)


def _stored(name: str, status: os.stat_result) -> Stored:
    return Stored(status.st_mtime, name, status.st_size)


def _mark_used(path: str) -> None:
    # A hit on a store that cannot be written, or on an entry that has just gone, is still a hit.
    with contextlib.suppress(OSError):
        try:
            os.utime(path, ns=(time.time_ns(),) * 2)
        except PermissionError:  # Only the owner may give a time. The kernel's own is coarser.
            os.utime(path)
