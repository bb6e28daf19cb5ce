"""Digests of files, without reading the large ones in every process."""

import hashlib
import os
import re
import time

from ..._core.names import as_bytes
from ..storage.memo import DiskMemo

# Reading this much takes about as long as a look in the memo.
LARGE = 1 << 20
# A file that changed this lately may change again and keep its time stamp.
_CLOCK_TICK_NS = 20_000_000
_SECOND_NS = 1_000_000_000
# A linker puts the build id near the start of a binary, and `patchelf` may move it to the end.
_NOTES_SIZE = 1 << 14
_BUILD_ID = re.compile(rb"\x04\0\0\0[\x08-\x20]\0\0\0\x03\0\0\0GNU\0")

# This has the digest of each large file that this process has read, with the file's stamp.
_known: dict[str, tuple[tuple[int, ...], str]] = {}


def short_digest(text: str | bytes) -> str:
    """128 bits of the SHA-256. A manifest has these in place of values."""
    return hashlib.sha256(as_bytes(text)).hexdigest()[:32]


def stamp(status: os.stat_result) -> tuple[int, ...]:
    """What changes whenever a file does. No program can set back `st_ctime`."""
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def file_digest(path: str, memo: DiskMemo) -> str:
    """The digest of a regular file's content."""
    started = time.time_ns()
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if status.st_size < LARGE:
            return short_digest(file.read())
        state = stamp(status)
        if (known := _known.get(path)) and known[0] == state:
            return known[1]
        name = hashlib.sha256(ascii((path, state)).encode()).hexdigest()
        saved = memo.load(name)
        digest = saved.decode() if saved else hashlib.file_digest(file, "sha256").hexdigest()[:32]
    tick = _CLOCK_TICK_NS if status.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS
    if started - status.st_ctime_ns > tick:
        _known[path] = state, digest
        if not saved:
            memo.save(name, digest.encode())
    return digest


def binary_digest(path: str, memo: DiskMemo, installed_ns: int) -> str:
    """As `file_digest`, but a large binary of a wheel counts by its size and its build id.

    That is so only if it is no newer than `installed_ns`, and so can be as the wheel had it.
    """
    status = os.stat(path)
    if status.st_size >= LARGE and status.st_mtime_ns <= installed_ns:
        with open(path, "rb") as file:
            start = file.read(_NOTES_SIZE)
            file.seek(-_NOTES_SIZE, os.SEEK_END)
            ends = start + file.read()
        if start.startswith(b"\x7fELF") and _BUILD_ID.search(ends):
            return short_digest(b"%d:%b" % (status.st_size, ends))
    return file_digest(path, memo)
