"""Digests of files' contents, without reading the large ones in every process."""

import base64
import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

# Reading this much takes about as long as a look in the memo.
_WORTH_REMEMBERING = 1 << 20
# A file that changed this lately may change again and keep its time stamp.
_CLOCK_TICK_NS = 20_000_000
_SECOND_NS = 1_000_000_000


class Memo(Protocol):
    """Keeps small records between processes. It may forget any, and never raises."""

    def load(self, name: str) -> bytes | None:
        """What was last saved under `name`, which is 64 hex digits."""

    def save(self, name: str, data: bytes) -> None:
        """Replace the record."""


def hash_files(paths: Sequence[str], memo: Memo | None) -> list[str]:
    """Each file's SHA-256, spelled as in a wheel's RECORD.

    The memo answers while no file's size, inode or times have changed. No program can set back
    the time of the last change, `st_ctime`.
    """
    started = time.time_ns()
    stats = [os.stat(path) for path in paths]
    if memo is None or sum(stat.st_size for stat in stats) < _WORTH_REMEMBERING:
        return [_hash_file(path) for path in paths]
    name = hashlib.sha256(ascii(paths).encode()).hexdigest()
    state = ascii([stamp(stat) for stat in stats]).encode()
    seal, _, record = (memo.load(name) or b"").partition(b" ")
    if seal != _seal(state, record):
        record = " ".join(map(_hash_file, paths)).encode()
        if all(_has_settled(stat, started) for stat in stats):
            memo.save(name, _seal(state, record) + b" " + record)
    return record.decode().split()


def stamp(stat: os.stat_result) -> tuple[int, ...]:
    """What changes whenever a file does."""
    return stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns


def files_under(path: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """The files at or below `path`, in order. Links are followed: build trees use them."""
    if os.path.isfile(path):
        yield path
    elif os.path.isdir(path) and (real := os.path.realpath(path)) not in above:
        for name in sorted(os.listdir(path)):
            if name != "__pycache__" and not name.startswith("."):
                yield from files_under(os.path.join(path, name), above | {real})


def _hash_file(path: str) -> str:
    with open(path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    return "sha256=" + base64.urlsafe_b64encode(digest).decode().rstrip("=")


def _seal(state: bytes, record: bytes) -> bytes:
    return hashlib.sha256(state + record).hexdigest().encode()


def _has_settled(stat: os.stat_result, now: int) -> bool:
    has_fractions = stat.st_ctime_ns % _SECOND_NS
    return now - stat.st_ctime_ns > (_CLOCK_TICK_NS if has_fractions else 2 * _SECOND_NS)
