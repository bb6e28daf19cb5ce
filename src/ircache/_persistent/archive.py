"""Moving entries between stores as one tar file.

    <group>/<key>.ircache   Each entry as the store has it, the least recently used first.
    ircache.json            `{"version": 1, "entries": <their number>}`

The index is last, so a file that is cut short anywhere is known to be. Nothing is ever extracted by
its name: each entry is verified, and is then written as a miss would write it.
"""

import contextlib
import io
import json
import lzma
import os
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator

from .storage.disk import SUFFIX, Disk, name_of_file
from .storage.entry import MAX_ENTRY, Damaged, Record, unpack
from .variants import make_way

_VERSION = 1
_INDEX = "ircache.json"


class BadArchive(Exception):
    """A file is no intact export. The message says why."""


def export_entries(disk: Disk, path: str, secret: bytes | None) -> Counter[str]:
    """Write the entries that verify to a file, which is replaced only once it is whole."""
    counts = Counter(exported=0, exported_size=0, left_out=0)
    is_compressed, path = path.lower().endswith((".gz", ".tgz")), os.path.realpath(path)
    temporary = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with tarfile.open(temporary, "x:gz" if is_compressed else "x") as tar:
            for last_used, name, _ in disk.entries():
                try:
                    if data := disk.get(name):  # It may have been evicted since the listing.
                        unpack(name, data, secret)
                        _add(tar, name + SUFFIX, data, last_used)
                        counts.update(exported=1, exported_size=len(data))
                except Damaged:
                    counts.update(left_out=1)
            index = {"version": _VERSION, "entries": counts["exported"]}
            _add(tar, _INDEX, json.dumps(index).encode(), 0)
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)
    return counts


def import_entries(disk: Disk, path: str, secret: bytes | None) -> Counter[str]:
    """Add a file's entries to the store. If they do not all fit, add the most recently used.

    Raises:
        BadArchive: The file does not verify. The store is as it was.
    """
    counts = Counter(imported=0, imported_size=0, already_there=0, left_out=0)
    with _reading():
        tar = tarfile.open(path)  # noqa: SIM115
    with tar:
        with _reading():
            members = _members(tar)
        records = {name: _entry(tar, name, member, secret)[0] for name, member in members.items()}
        room = disk.max_size
        for name, member in reversed(members.items()):
            if member.size <= room:
                room -= member.size
            else:
                del records[name]
                counts.update(left_out=1)
        make_way(disk, records, secret)
        for name in records:
            data = _entry(tar, name, members[name], secret)[1]
            if _has(disk, name, data):
                disk.touch(name)
                counts.update(already_there=1)
            else:
                disk.put(name, data)
                counts.update(imported=1, imported_size=len(data))
    return counts


def _add(tar: tarfile.TarFile, name: str, data: bytes, time: float) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mtime = len(data), int(time)
    tar.addfile(member, io.BytesIO(data))


def _members(tar: tarfile.TarFile) -> dict[str, tarfile.TarInfo]:
    """The members that are entries, by the entry's name, once the index agrees with them."""
    *members, last = tar.getmembers() or [tarfile.TarInfo()]
    if last.name != _INDEX:
        raise BadArchive("it is cut short, or `ircache cache export` did not write it")
    match json.loads(_content(tar, last)):
        case {"version": version} if version != _VERSION:
            raise BadArchive(f"it has version {version!r}, and this ircache reads {_VERSION}")
        case {"version": _, "entries": count} if count == len(members):
            pass
        case _:
            raise BadArchive(f"{_INDEX} does not agree with the {len(members)} entries in it")
    found = {}
    for member in members:
        if not (name := name_of_file(member.name)):
            raise BadArchive(f"{member.name!r} is no entry")
        found[name] = member
    return found


def _entry(
    tar: tarfile.TarFile, name: str, member: tarfile.TarInfo, secret: bytes | None
) -> tuple[Record, bytes]:
    with _reading():
        data = _content(tar, member)
    try:
        return unpack(name, data, secret)[0], data
    except Damaged as error:
        raise BadArchive(f"the entry {member.name} {error}") from None


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    if not (member.isfile() and member.size <= MAX_ENTRY and (file := tar.extractfile(member))):
        raise BadArchive(f"{member.name!r} is no entry")
    return file.read()


def _has(disk: Disk, name: str, data: bytes) -> bool:
    with contextlib.suppress(OSError, Damaged):
        return disk.get(name) == data
    return False


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    """Tell the file's errors from the store's."""
    try:
        yield
    except (tarfile.TarError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
        raise BadArchive("it is damaged, cut short, or no tar file") from error
    except OSError as error:
        raise BadArchive(error.strerror or str(error)) from error
