"""Installed packages and native builds, which count by the contents of their files."""

import contextlib
import csv
import dataclasses
import functools
import hashlib
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from .errors import Opaque
from .files import Memo, files_under, hash_files, stamp
from .linking import linked_libraries, replaced_libraries

_REQUIREMENT = re.compile(rb"^Requires-Dist: *([\w.-]+)(.*)", re.MULTILINE)
# Scripts start with the interpreter's path, and the others are written at install time.
_NOT_CONTENT = re.compile(r"^\.\./(.*/)?(bin|Scripts)/|^[^/]*\.dist-info/|__pycache__/|\.pth$")

# When each module was first seen to be loaded, in nanoseconds.
_loaded_at: dict[str, int] = {}


def note_loaded_modules() -> None:
    """Remember what is imported by now, so that a later change to its files can be noticed."""
    _loaded_at.update(dict.fromkeys(sys.modules.copy().keys() - _loaded_at, time.time_ns()))


@dataclasses.dataclass(frozen=True, order=True)
class Package:
    """The files that a wheel's RECORD lists, or those at `path` if nothing lists them."""

    name: str
    path: str

    @property
    def is_wheel(self) -> bool:
        return self.path.endswith(".dist-info")

    def digest(self, memo: Memo | None) -> bytes:
        """Files are examined once in a process, and again if the package is reinstalled."""
        marker = os.path.join(self.path, "RECORD") if self.is_wheel else self.path
        state = stamp(os.stat(marker)) if self.is_wheel else ()
        known = _digests.get(self)
        if known is None or known[0] != state:
            hashes = self._wheel_hashes(memo) if self.is_wheel else self._tree_hashes(memo)
            text = "\n".join(map(" ".join, sorted(hashes.items())))
            known = _digests[self] = state, hashlib.sha256(os.fsencode(text)).digest()
        return known[1]

    def _tree_hashes(self, memo: Memo | None) -> dict[str, str]:
        paths = list(files_under(self.path))
        self._require_current({path: os.stat(path).st_mtime_ns for path in paths})
        names = (path.removeprefix(self.path) for path in paths)
        hashes = dict(zip(names, hash_files(paths, memo), strict=True))
        return hashes | self._linked_hashes(paths, memo)

    def _wheel_hashes(self, memo: Memo | None) -> dict[str, str]:
        """An installer writes RECORD last, so its hashes hold for the files that are no newer."""
        site, record = os.path.dirname(self.path) + os.sep, Path(self.path, "RECORD")
        installed = record.stat()
        hashes, changed, times = {}, [], {}
        for name, recorded, size in csv.reader(os.fsdecode(record.read_bytes()).splitlines()):
            if _NOT_CONTENT.search(name):
                continue
            try:
                stat = os.stat(site + name)
            except FileNotFoundError:
                continue
            hashes[name] = recorded
            times[site + name] = max(stat.st_mtime_ns, installed.st_mtime_ns)
            if (
                stat.st_ctime_ns > installed.st_ctime_ns
                or stat.st_mtime_ns > installed.st_mtime_ns
                or str(stat.st_size) != size
                or not recorded.startswith("sha256=")
            ):
                changed.append(name)
        self._require_current(times)
        hashes.update(zip(changed, hash_files([site + n for n in changed], memo), strict=True))
        # Such a wheel links only to what it bundles or requires.
        if (tags := Path(self.path, "WHEEL")).exists() and b"manylinux" in tags.read_bytes():
            return hashes
        return hashes | self._linked_hashes(list(times), memo)

    def _linked_hashes(self, own: list[str], memo: Memo | None) -> dict[str, str]:
        """Most of a compiler may be in a library outside its package, such as libLLVM."""
        paths = linked_libraries(own, memo)
        self._require_current({path: os.stat(path).st_mtime_ns for path in paths})
        return dict(zip(map(os.path.basename, paths), hash_files(paths, memo), strict=True))

    def _require_current(self, written: dict[str, int]) -> None:
        """Otherwise the old compiler's results would be stored under the new one's key."""
        if replaced := replaced_libraries():
            for path in written:
                if ".so" in path and os.path.realpath(path) in replaced:
                    raise Opaque(f"changed on disk after {os.path.basename(path)} was loaded")
        now, first = time.time_ns(), min(_loaded_at.values(), default=0)
        if not any(first < at <= now for at in written.values()):
            return
        for name, loaded in _loaded_at.copy().items():
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            if loaded < written.get(file, 0) <= now:
                raise Opaque(f"changed on disk after {name} was imported")


_digests: dict[Package, tuple[tuple[int, ...], bytes]] = {}


def normalize(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def wheels_in(folder: str) -> dict[str, Package]:
    """The distributions that are installed in a folder, by name."""
    try:
        return _wheels_in(folder, stamp(os.stat(folder)))
    except OSError:
        return {}


@functools.lru_cache(maxsize=256)
def _wheels_in(folder: str, state: object) -> dict[str, Package]:
    found = {}
    for entry in sorted(os.listdir(folder)):
        path = os.path.join(folder, entry)
        if entry.endswith(".dist-info") and os.path.exists(os.path.join(path, "RECORD")):
            name = normalize(entry.removesuffix(".dist-info").partition("-")[0])
            found[name] = Package(name, path)
    return found


def owners(site: str, path: str) -> list[Package]:
    """The distributions in `site` that installed the file or folder at `path`."""
    name = os.path.relpath(path, site).replace(os.sep, "/")
    line = b"\n" + os.fsencode(name) + (b"/" if os.path.isdir(path) else b",")
    wheels = wheels_in(site).values()
    return [each for each in wheels if line in b"\n" + Path(each.path, "RECORD").read_bytes()]


def requirements(package: Package) -> Iterator[Package]:
    """The installed distributions that `package` needs, and its optional plug-ins."""
    if not package.is_wheel:
        return
    with contextlib.suppress(FileNotFoundError):
        for spelled, condition in _REQUIREMENT.findall(Path(package.path, "METADATA").read_bytes()):
            name = normalize(spelled.decode())
            # Most extras are tools for development. A plug-in is named after its host.
            if b"extra" not in condition or name.startswith(package.name):
                folders = (wheels_in(os.path.abspath(folder)) for folder in sys.path)
                if found := next((wheels[name] for wheels in folders if name in wheels), None):
                    yield found
