"""Installed packages and native libraries, which count by the contents of their files."""

import contextlib
import functools
import os
import re
import sys
import time
from collections.abc import Sequence
from types import CodeType

from ..._core.contents import attributes_of
from ..key.bytecode import nested
from ..key.origins import Origin, distributions_with, find_module, origin_at, records_in
from ..storage.memo import DiskMemo
from .binaries import binary_digest
from .digests import short_digest, stamp
from .places import is_below

# These rows of a RECORD are of files that an installer writes, with paths or times in them.
_INSTALLERS_ROW = re.compile(
    rb"^(?:\.\./|bin/|[^,]*(?:\.pyc,|\.pth,|\.dist-info/)).*\n?", re.MULTILINE
)
# This row is of a shared library, or of a large file with no extension, which is likely a program.
_BINARY_ROW = re.compile(rb"^([^,\n]*\.so[.\d]*(?=,)|[^,.\n]*(?=,[^,\n]*,\d{6}))", re.MULTILINE)
_MAPPED = re.compile(rb" (/[^\n]*\.so[.\d]*)( \(deleted\))?$", re.MULTILINE)
# These belong to the platform, to Python or to a device, and differ between machines that share.
_RUNTIME = re.compile(
    r"ld-|lib(c|m|dl|rt|util|pthread|resolv|gcc_s|stdc\+\+|python[\d.t]+|ssl|crypto|z|zstd|bz2|lzma"
    r"|ffi|sqlite3|uuid|expat|mpdec|readline|edit|tinfow?|ncursesw?|nss_\w+|[au]b?san|cuda"
    r"|nvidia-[\w-]+)\.so"
).match

# This has the digest of each package that has been examined, with the stamps of its RECORDs.
_known: dict[tuple[object, ...], tuple[object, str]] = {}


def package_digest(
    root: str, distributions: Sequence[str], files: Sequence[str], memo: DiskMemo
) -> str:
    """A digest of the distributions' RECORDs, and of these files in `root`.

    Files are examined once in a process, and again if a distribution is reinstalled.
    """
    records = [records_in(root)[name] for name in distributions] if distributions else []
    key, state = (root, *records, files), [stamp(os.stat(path)) for path in records]
    if (known := _known.get(key)) is None or known[0] != state:
        digests = [short_digest(b"".join(sorted(_rows(path).splitlines()))) for path in records]
        digests += [binary_digest(os.path.join(root, name), memo) for name in files]
        known = _known[key] = state, short_digest("".join(digests))
    return known[1]


def _rows(record: str) -> bytes:
    with open(record, "rb") as file:
        return _INSTALLERS_ROW.sub(b"", file.read())


@functools.cache
def installed_as(root: str, package: str) -> tuple[tuple[str, ...], frozenset[str]]:
    """The distributions that hold a package, and its binaries, whether or not they are loaded."""
    folder = os.path.join(root, *package.split("."))
    path = folder if os.path.isdir(folder) else find_module(package) or folder
    names = distributions_with(root, path)
    rows = b"".join(_rows(records_in(root)[name]) for name in names)
    binaries = set(map(os.fsdecode, _BINARY_ROW.findall(rows)))
    for inner, _, files in os.walk(folder) if not names else ():
        binaries |= {os.path.relpath(os.path.join(inner, f), root) for f in files if ".so" in f}
    present = (name for name in binaries if os.path.isfile(os.path.join(root, name)))
    return tuple(names), frozenset(name for name in present if "/tests/" not in name)


def loaded_files(root: str, package: str) -> set[str]:
    """The files of a package's modules that have been imported."""
    prefix = f"{package}."
    inside = [name for name in sys.modules.copy() if name == package or name.startswith(prefix)]
    files = (attributes_of(sys.modules.get(name)).get("__file__") for name in inside)
    return {
        file.removeprefix(root + os.sep)
        for file in files
        if isinstance(file, str) and is_below(file, root) and os.path.isfile(file)
    }


def loaded_libraries() -> dict[str, bool]:
    """The shared libraries that this process has mapped, and whether each was since replaced."""
    if sys.platform != "linux":
        return {}
    with open("/proc/self/maps", "rb") as file:
        found = {
            os.fsdecode(path): bool(deleted) for path, deleted in set(_MAPPED.findall(file.read()))
        }
    return {path: gone for path, gone in found.items() if not _RUNTIME(os.path.basename(path))}


@functools.cache
def process_start() -> float:
    """When this process began. A file that is older than that is as it was when it was loaded."""
    with contextlib.suppress(OSError, AttributeError), open("/proc/self/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19])
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
        return time.time() - age
    return 0.0


def is_outdated(code: CodeType) -> bool:
    """Whether the file of a library's code has changed since that code was loaded from it."""
    try:
        status = os.stat(code.co_filename)
        return status.st_ctime > process_start() and code not in _code_in(
            code.co_filename, stamp(status)
        )
    except (OSError, SyntaxError, ValueError):
        return False


@functools.lru_cache(maxsize=256)
def _code_in(path: str, state: object) -> frozenset[CodeType]:
    with open(path, "rb") as file:
        return frozenset(nested(compile(file.read(), path, "exec", dont_inherit=True)))


def is_script(path: str) -> bool:
    """Whether an installer has written this program, and so put the path of a Python into it."""
    with open(path, "rb") as file:
        return bool(re.match(rb"#!.*python", file.readline(4096)))


def package_with(program: str) -> Origin | None:
    """The installed package that a program belongs to, if there is one."""
    for root in map(os.path.abspath, sys.path):
        if not records_in(root) and not root.endswith("-packages"):
            continue
        names = distributions_with(root, program)
        if is_below(program, root) and (names or root.endswith("-packages")):
            rows = [os.fsencode(os.path.relpath(program, root))]
        else:  # It is in `bin`, beside the packages.
            rows = [row for name in names for row in _rows(records_in(root)[name]).splitlines()]
        for row in rows:
            *folders, last = os.fsdecode(row).partition(",")[0].split("/")
            file = os.path.join(root, *folders, "__init__.py" if folders else last)
            if (origin := origin_at(".".join(folders) or last.partition(".")[0], file)).package:
                return origin
    return None
