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
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from .files import Memo, files_under, hash_files, stamp
from .linking import linked_libraries, replaced_libraries
from .parts import Opaque

_REQUIREMENT = re.compile(rb"^Requires-Dist: *([\w.-]+)(.*)", re.MULTILINE)
_CORE = "/_mlir_libs/_mlir."
_UNPACKING_NS = 60_000_000_000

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
        return hashes | self._linked_hashes(paths, paths, memo)

    def _wheel_hashes(self, memo: Memo | None) -> dict[str, str]:
        """An installer writes RECORD last, so its hashes hold for the files that are no newer."""
        site, record = os.path.dirname(self.path) + os.sep, Path(self.path, "RECORD")
        installed, tags = record.stat(), Path(self.path, "WHEEL")
        unpacked = tags.stat().st_mtime_ns if tags.exists() else 0
        hashes, changed, times = {}, [], {}
        for name, recorded, size in _content_rows(record):
            hashes[name] = recorded
            if "/tests/" in name:
                continue  # They are half of many a package's files.
            try:
                stat = os.stat(site + name)
            except FileNotFoundError:
                del hashes[name]
                continue
            times[site + name] = max(stat.st_mtime_ns, installed.st_mtime_ns)
            is_listed = recorded.startswith("sha256=") and str(stat.st_size) == size
            if not (is_listed and _is_untouched(stat, installed, unpacked)):
                changed.append(name)
        self._require_current(times)
        hashes.update(zip(changed, hash_files([site + n for n in changed], memo), strict=True))
        # A manylinux wheel bundles what it links to, but some bindings get LLVM from another.
        if tags.exists() and b"manylinux" in tags.read_bytes():
            return hashes | self._linked_hashes([p for p in times if _CORE in p], times, memo)
        return hashes | self._linked_hashes(times, times, memo)

    def _linked_hashes(
        self, files: Collection[str], own: Collection[str], memo: Memo | None
    ) -> dict[str, str]:
        """Most of a compiler may be in a library outside its package, such as libLLVM."""
        paths = linked_libraries(files, own, memo)
        self._require_current({path: os.stat(path).st_mtime_ns for path in paths})
        return dict(zip(map(os.path.basename, paths), hash_files(paths, memo), strict=True))

    def _require_current(self, written: dict[str, int]) -> None:
        """Otherwise the old compiler's results would be stored under the new one's key."""
        libraries = [path for path in written if ".so" in path]
        if libraries and (replaced := replaced_libraries()):
            for path in libraries:
                if os.path.realpath(path) in replaced:
                    raise Opaque(f"changed on disk after {os.path.basename(path)} was loaded")
        now, first = time.time_ns(), min(_loaded_at.values(), default=0)
        if not any(first < at <= now for at in written.values()):
            return
        for name, loaded in _loaded_at.copy().items():
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__", "")
            if loaded < written.get(file, 0) <= now:
                raise Opaque(f"changed on disk after {name} was imported")


_digests: dict[Package, tuple[tuple[int, ...], bytes]] = {}


def _content_rows(record: Path) -> Iterator[list[str]]:
    """RECORD's rows, but for the files that an installer writes with paths or times in them."""
    for row in filter(None, csv.reader(os.fsdecode(record.read_bytes()).splitlines())):
        name = row[0]
        is_script = name.startswith(("../", "bin/")) and _is_script(record.parents[1] / name)
        # With PYTHONPYCACHEPREFIX, what pip compiles is in no `__pycache__`.
        is_bytecode = "__pycache__/" in name or (name.endswith(".pyc") and not row[1])
        if not (is_script or is_bytecode or name.endswith(".pth") or ".dist-info/" in name):
            yield row


def _is_script(path: Path) -> bool:
    """A script starts with the interpreter's path. A compiler's own program beside it counts."""
    if path.parent.name not in ("bin", "Scripts"):
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(2) in (b"#!", b"MZ")
    return True


def _is_untouched(file: os.stat_result, record: os.stat_result, unpacked: int) -> bool:
    """Whether a file has not been written since RECORD was. No program can set back `st_ctime`."""
    if file.st_mtime_ns > record.st_mtime_ns:
        return False
    if file.st_ctime_ns <= record.st_ctime_ns:
        return True
    # uv and conda link one file into many environments, and each new link moves its `st_ctime`.
    return file.st_nlink > 1 and abs(file.st_mtime_ns - unpacked) < _UNPACKING_NS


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


def owners(path: str, wheels: Iterable[Package]) -> list[Package]:
    """Those of `wheels` that installed the file or folder at `path`."""
    found, end = [], b"/" if os.path.isdir(path) else b","
    for wheel in wheels:
        name = path.removeprefix(os.path.dirname(wheel.path) + os.sep).replace(os.sep, "/")
        with open(os.path.join(wheel.path, "RECORD"), "rb") as record:
            if b"\n" + os.fsencode(name) + end in b"\n" + record.read():
                found.append(wheel)
    return found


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
