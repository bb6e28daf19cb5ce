"""What the last listing of the store found, so that most writes need not list it.

The file has one line with two numbers: the size of all entries, and the writes that are left until
the next listing. After it come the least recently used entries, the oldest last.
"""

import io
import re
import struct
from typing import NamedTuple

_COUNTS = re.compile(rb"(\d{20}) (\d{20})\n")
_COUNTS_SIZE = 42
# The name is in binary, so that even a damaged ledger cannot name a file that is no entry.
_STORED = struct.Struct("<d8s32sQ")
# One entry in this many is kept. Evicting them pays for the next listing.
_KEPT_SHARE = 10


class Stored(NamedTuple):
    """An entry's file."""

    last_used: float
    name: str
    size: int


class Ledger:
    """Reads and writes the file, which the caller has locked.

    It cannot see files that users copy or delete. So it goes stale after as many writes as the
    listing found entries.
    """

    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        match = _COUNTS.fullmatch(file.read(_COUNTS_SIZE))
        self.total, self._writes_left = map(int, match.groups()) if match else (0, 0)

    @property
    def is_stale(self) -> bool:
        return not self._writes_left

    def reset(self, entries: list[Stored]) -> None:
        """Record a listing, in which the least recently used entry is first."""
        self.total, self._writes_left = sum(entry.size for entry in entries), len(entries) + 1
        self._write_counts()
        self._file.truncate()
        self._file.write(b"".join(map(_pack, reversed(entries[: len(entries) // _KEPT_SHARE]))))

    def forget(self) -> None:
        """Make the next write list the store."""
        self._file.truncate(0)

    def add(self, size: int) -> None:
        """Record a write, and any change that the caller has made to `total`."""
        self.total, self._writes_left = max(self.total, 0) + size, self._writes_left - 1
        self._write_counts()

    def pop_oldest(self) -> Stored | None:
        """The next entry as it was listed. It may have been used or removed since."""
        start = self._file.seek(0, io.SEEK_END) - _STORED.size
        if start < _COUNTS_SIZE:
            return None
        self._file.seek(start)
        last_used, group, key, size = _STORED.unpack(self._file.read(_STORED.size))
        self._file.truncate(start)
        return Stored(last_used, f"{group.hex()}/{key.hex()}", size)

    def _write_counts(self) -> None:
        self._file.seek(0)
        self._file.write(b"%020d %020d\n" % (self.total, self._writes_left))


def _pack(entry: Stored) -> bytes:
    return _STORED.pack(entry.last_used, *map(bytes.fromhex, entry.name.split("/")), entry.size)
