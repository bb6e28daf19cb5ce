"""Digests of files, without reading the large ones in every process."""

import hashlib
import os
import time
from collections.abc import Callable

from ..._core.names import as_bytes
from ..storage.memo import DiskMemo

# Reading this much takes about as long as a look in the memo.
LARGE = 1 << 20
# A file that changed this lately may change again and keep its time stamp.
_CLOCK_TICK_NS = 20_000_000
_SECOND_NS = 1_000_000_000

# This has the digest of each large file that this process has read, with the file's stamp.
_known: dict[str, tuple[tuple[int, ...], str]] = {}


def short_digest(text: str | bytes) -> str:
    """128 bits of the SHA-256. A manifest has these in place of values."""
    return hashlib.sha256(as_bytes(text)).hexdigest()[:32]


def stamp(status: os.stat_result) -> tuple[int, ...]:
    """What changes whenever a file does. No program can set back `st_ctime`."""
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def file_digest(path: str, memo: DiskMemo, assume: Callable[[], str | None] | None = None) -> str:
    """The digest of a regular file's content.

    If the memo cannot keep a large file's, each process would read it. `assume` may then give it.
    """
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
        if not saved and assume and not memo.can_save() and (assumed := assume()):
            return assumed
        digest = saved.decode() if saved else hashlib.file_digest(file, "sha256").hexdigest()[:32]
    tick = _CLOCK_TICK_NS if status.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS
    if started - status.st_ctime_ns > tick:
        _known[path] = state, digest
        if not saved:
            memo.save(name, digest.encode())
    return digest
