"""Digests of the large binaries that wheels install, without reading them where that can be spared.

A binary that is as its wheel had it gets the same digest whatever its path and its times are.
"""

import base64
import contextlib
import functools
import os
import re
from typing import NamedTuple

from ..key.origins import records_in
from ..storage.memo import DiskMemo
from .digests import LARGE, file_digest, short_digest, stamp

# A linker puts the build id near the start of a binary, and `patchelf` may move it to the end.
_NOTES_SIZE = 1 << 14
_BUILD_ID = re.compile(rb"\x04\0\0\0[\x08-\x20]\0\0\0\x03\0\0\0GNU\0")
_HASH_AND_SIZE = re.compile(rb"sha256=([\w-]{43}),(\d+)")
# This row is of a file that the wheel had, and that is too small to be such a binary.
_SMALL_ROW = re.compile(rb"^([^,\n]*),sha256=[^,\n]*,\d{1,6}\s*$", re.MULTILINE)


class _Listed(NamedTuple):
    """What a RECORD says of a file."""

    record: str
    digest: str
    size: int


def binary_digest(path: str, memo: DiskMemo) -> str:
    """As `file_digest`, but a large binary of a wheel may count by its build id or its RECORD."""
    status = os.stat(path)
    listed, by_build = _examine(path, stamp(status)) if status.st_size >= LARGE else (None, None)
    if not listed:
        return file_digest(path, memo)
    is_older = status.st_mtime_ns <= os.stat(listed.record).st_mtime_ns
    if by_build and is_older:
        return by_build

    def assume() -> str | None:
        is_untouched = is_older or _was_copied(listed.record, status.st_mtime_ns)
        return listed.digest if is_untouched and status.st_size == listed.size else None

    digest = file_digest(path, memo, assume)
    return by_build if by_build and digest == listed.digest else digest


@functools.lru_cache(maxsize=256)
def _examine(path: str, state: tuple[int, ...]) -> tuple[_Listed | None, str | None]:
    """A binary's row in a RECORD, and a digest that has its build id."""
    with open(path, "rb") as file:
        start = file.read(_NOTES_SIZE)
        size = file.seek(-_NOTES_SIZE, os.SEEK_END) + _NOTES_SIZE
        ends = start + file.read()
    by_build = short_digest(b"%d:%b" % (size, ends)) if _BUILD_ID.search(ends) else None
    return _listing(path) if ends.startswith(b"\x7fELF") else None, by_build


def _listing(path: str) -> _Listed | None:
    """Find a file's row in the RECORDs of the folders above it."""
    root = path
    while root != (root := os.path.dirname(root)):
        name = os.path.relpath(path, root or os.curdir)
        row, records = b"\n%b," % os.fsencode(name), records_in(root)
        # A distribution's name usually starts as its folder's does, so few RECORDs are read.
        for distribution in sorted(records, key=lambda each: each[:3] != name[:3].lower()):
            with contextlib.suppress(OSError), open(records[distribution], "rb") as file:
                rows = b"\n" + file.read()
                at = rows.find(row)
                if at >= 0 and (match := _HASH_AND_SIZE.match(rows, at + len(row))):
                    digest = base64.urlsafe_b64decode(match[1] + b"=").hex()[:32]
                    return _Listed(records[distribution], digest, int(match[2]))
    return None


def _was_copied(record: str, changed_ns: int) -> bool:
    """Whether another file of the wheel is as new. A copy dates them all, and a patch only one."""
    root = os.path.dirname(os.path.dirname(record))
    with open(record, "rb") as file:
        names = _SMALL_ROW.findall(file.read())
    for name in names:
        with contextlib.suppress(OSError):
            if os.stat(os.path.join(root, os.fsdecode(name))).st_mtime_ns >= changed_ns:
                return True
    return False
