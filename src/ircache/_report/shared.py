"""Counts in a folder that several processes share, and their sums.

Each process maps a file and counts in it directly, so a process that is killed loses nothing. The
file is a row of slots. A slot has a name, the counts of a live cache, and a total to add to them.
"""

import _io
import contextlib
import fcntl
import itertools
import mmap
import os
import struct
from collections import defaultdict
from collections.abc import Iterator

from .._core import counts
from .._core.lock import guard
from .._core.metrics import Cause, Metrics

_PREFIX = "ircache-counts-"
# The file is sparse. It has room for about 80,000 live caches.
_FILE_SIZE = 2**26
# A slot starts with the offset of its counts from its own start, and the length of its name.
_HEADER = struct.Struct("II")
_COUNTS_SIZE = 8 * counts.LENGTH


class SharedCounts:
    """Keeps the counts of this process, and of those that it forks, in a folder.

    Counts for which the folder has no room stay in the process. Files are opened through `_io`,
    since a persistent body that is being recorded must not seem to use them.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._file: _File | None = None
        self._slots: dict[Metrics, int | None] = {}
        self._at_fork: dict[Metrics, bytes] = {}
        # A parent's file is never closed, since a daemon may have reused its descriptor.
        self._parents_files: list[_File | None] = []
        os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)

    def add(self, metrics: Metrics) -> None:
        metrics.mirror, self._slots[metrics] = self, None
        with contextlib.suppress(OSError):
            file = self._file = self._file or _File(self.folder)
            slot = self._slots[metrics] = file.take(metrics.name)
            live, total = _views(file.memory, slot)
            counts.add(total, live)  # They are those of the slot's last cache.
            if metrics.process != os.getpid():  # The counts so far are those of the parent.
                counts.add(total, metrics.cell[0], sign=-1)
            live[:] = metrics.cell[0]
            metrics.cell[0] = live

    def remove(self, metrics: Metrics) -> None:
        metrics.mirror, metrics.cell[0] = None, _copy(metrics.cell[0].tobytes())
        if (slot := self._slots.pop(metrics, None)) and self._file:
            self._file.free[metrics.name].append(slot)

    def note_detail(self, name: str, kind: str, detail: str) -> None:
        """Only numbers are shared."""

    def note_cause(self, name: str, cause: Cause) -> None:
        """Only numbers are shared."""

    def _before_fork(self) -> None:
        self._at_fork = {metrics: metrics.cell[0].tobytes() for metrics in self._slots.copy()}

    @guard.locked
    def _after_fork(self) -> None:
        """The child goes on from its parent's counts, but only adds its own to the sums."""
        self._parents_files.append(self._file)
        self._file = None
        for metrics in self._slots.copy():
            metrics.cell[0] = _copy(self._at_fork.get(metrics) or metrics.cell[0].tobytes())
            self.add(metrics)


class _File:
    """The first file that no running process has. Reuse bounds the folder of a server."""

    def __init__(self, folder: str) -> None:
        for number in itertools.count():
            self._path = f"{folder}/{_PREFIX}{number}"
            with _io.FileIO(self._path, "a+") as file, contextlib.suppress(BlockingIOError):
                # The lock lasts as long as the mapping does.
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                file.truncate(_FILE_SIZE)
                self.memory = mmap.mmap(file.fileno(), _FILE_SIZE)
                break
        self.free: defaultdict[str, list[int]] = defaultdict(list)
        self._end = 0
        for name, slot, _ in _slots_in(self._path):
            self.free[name].append(slot)
            self._end = slot + 2 * _COUNTS_SIZE

    def take(self, name: str) -> int:
        """The offset of the counts in a slot of this name that no cache is using."""
        if self.free[name]:
            return self.free[name].pop()
        text = name.encode(errors="surrogatepass")
        offset = _HEADER.size + len(text) + -len(text) % 8
        size = offset + 2 * _COUNTS_SIZE
        # On a full disk, a first write through the mapping would crash, and this one only fails.
        with _io.FileIO(self._path, "r+") as file:
            data = text.ljust(size - _HEADER.size, b"\0")
            start = self._end + _HEADER.size
            if self._end + size > _FILE_SIZE or os.pwrite(file.fileno(), data, start) < len(data):
                raise OSError("there is no room for more counts")
            os.pwrite(file.fileno(), _HEADER.pack(offset, len(text)), self._end)
        self._end += size
        return self._end - 2 * _COUNTS_SIZE


def sums_in(folder: str) -> dict[str, Metrics]:
    """The counts of all processes that have used a folder, summed by name."""
    sums: dict[str, Metrics] = {}
    for file in os.listdir(folder):
        for name, _, data in _slots_in(f"{folder}/{file}") if file.startswith(_PREFIX) else ():
            both = counts.zeros()
            for each in _views(data, 0):
                counts.add(both, each)
            # A forked child's estimate of the time saved may fall below the one that it inherited.
            counts.add(sums.setdefault(name, Metrics(name)).cell[0], [max(n, 0) for n in both])
    return sums


def _slots_in(path: str) -> Iterator[tuple[str, int, bytes]]:
    """Each slot's name, the offset of its counts in the file, and a copy of them."""
    with _io.BufferedReader(_io.FileIO(path)) as file:
        while any(header := file.read(_HEADER.size)):
            offset, length = _HEADER.unpack(header)
            name = file.read(offset - _HEADER.size)[:length].decode(errors="surrogatepass")
            yield name, file.tell(), file.read(2 * _COUNTS_SIZE)


def _views(memory: mmap.mmap | bytes, slot: int) -> "tuple[memoryview[float], memoryview[float]]":
    both = memoryview(memory)[slot : slot + 2 * _COUNTS_SIZE].cast("d")
    return both[: counts.LENGTH], both[counts.LENGTH :]


def _copy(data: bytes) -> "memoryview[float]":
    return memoryview(bytearray(data)).cast("d")
