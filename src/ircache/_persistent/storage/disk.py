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
from .files import create_file, make_private_folder, make_subfolder, open_file, remove, scan
from .ledger import Ledger, Stored
from .locks import LockFile, Slots, locked, temporary_path
from .stores import Lease, Store

_SUFFIX = ".ircache"
_GROUP = re.compile("[0-9a-f]{16}")
_ENTRY = re.compile(rf"[0-9a-f]{{64}}\{_SUFFIX}")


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
        self._leases: dict[str, LockFile] = {}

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

    def lease(self, name: str) -> Lease | None:
        if slot := self._claim(name):
            self._leases[name] = slot
        return slot

    def _claim(self, name: str) -> LockFile | None:
        self.make_folders()
        return Slots(self.own_folder).claim(name)

    def wait(self, name: str) -> bytes | None:
        return Slots(self.own_folder).wait(name)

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
        cutoff = time.time() - unused_for

        def choose(entries: list[Stored]) -> list[Stored]:
            old = sum(entry.last_used < cutoff for entry in entries)
            return entries[: max(old, _excess(entries, size))]

        return self._remove_chosen(choose)

    def clear(self, group: str | None = None) -> list[Removed]:
        """Remove the entries of a group, or of all groups."""
        prefix = group or ""
        return self._remove_chosen(lambda found: [e for e in found if e.name.startswith(prefix)])

    def put(self, name: str, data: bytes) -> None:
        if slot := self._leases.get(name):
            if not slot.file.closed:  # It is closed in a child that the body forked.
                self._write(name, data, temporary_path(slot))
        # Without the lease, a slot is still needed for its temporary file.
        elif slot := self._claim(os.urandom(16).hex()):
            with contextlib.closing(slot):
                self._write(name, data, temporary_path(slot))

    def _write(self, name: str, data: bytes, temporary: str) -> None:
        """Store an entry, if it can fit, by way of a temporary file that only the caller uses."""
        if len(data) > self.max_size:
            return
        self.make_folders()  # The user may have deleted the store while the body ran.
        try:
            remove(temporary)  # The slot's last holder may have been killed.
            with io.BufferedWriter(create_file(temporary)) as file:
                file.write(data)
            with self._ledger() as ledger:
                # The size is counted first, so a writer that dies here can only overstate it.
                self._make_room(ledger, name, len(data))
                make_subfolder(os.path.dirname(self._path(name)))
                _mark_used(temporary)
                os.replace(temporary, self._path(name))
        except BaseException:
            with contextlib.suppress(OSError):
                os.remove(temporary)
            raise

    def _make_room(self, ledger: Ledger, name: str, size: int) -> None:
        """Count a new entry, and evict others if it does not fit."""
        room = self.max_size - size
        while ledger.total > room and (oldest := ledger.pop_oldest()):
            with contextlib.suppress(FileNotFoundError):
                if _stored(oldest.name, os.lstat(self._path(oldest.name))) == oldest:
                    self.evicted += self._remove([oldest])
                    ledger.total -= oldest.size
        if ledger.is_stale or ledger.total > room:
            entries = [entry for entry in self.entries() if entry.name != name]
            count = _excess(entries, room)
            self.evicted += self._remove(entries[:count])
            ledger.reset(entries[count:])
        ledger.add(size)

    def _remove_chosen(self, choose: Callable[[list[Stored]], list[Stored]]) -> list[Removed]:
        if not (os.path.isdir(self.own_folder) or any(self._files(None))):
            return []
        self.make_folders()
        Slots(self.own_folder).sweep()
        with self._ledger() as ledger:
            entries = self.entries()
            removed = self._remove(choose(entries))
            gone = {entry.name for entry in removed}
            ledger.reset([entry for entry in entries if entry.name not in gone])
        return removed

    def _remove(self, entries: list[Stored]) -> list[Removed]:
        """Call this under the ledger's lock, or a writer could lose the folder that it made."""
        removed = []
        for _, name, size in entries:
            record = self.record(name)
            if remove(self._path(name)):
                removed.append(Removed(name, size, record))
        for folder in {os.path.dirname(self._path(entry.name)) for entry in removed}:
            with contextlib.suppress(OSError):  # It is not empty.
                os.rmdir(folder)
        return removed

    def _files(self, group: str | None) -> Iterator[tuple[str, os.DirEntry[str]]]:
        for folder in scan(self.location):
            is_wanted = group in (None, folder.name) and _GROUP.fullmatch(folder.name)
            if is_wanted and folder.is_dir(follow_symlinks=False):
                for file in scan(folder.path):
                    if _ENTRY.fullmatch(file.name) and file.is_file(follow_symlinks=False):
                        yield f"{folder.name}/{file.name.removesuffix(_SUFFIX)}", file

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[Ledger]:
        with locked(os.path.join(self.own_folder, "size.lock")) as file:
            yield Ledger(file)

    def make_folders(self) -> None:
        if not os.path.isdir(self.own_folder):
            make_private_folder(self.location)
            make_subfolder(self.own_folder)

    def _path(self, name: str) -> str:
        return os.path.join(self.location, name + _SUFFIX)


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
