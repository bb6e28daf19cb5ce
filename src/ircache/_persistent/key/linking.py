"""What Linux's dynamic linker knows about native code."""

import hashlib
import importlib.machinery
import os
import re
import sys
from collections.abc import Collection

from .files import Memo, stamp

NATIVE_SUFFIXES = tuple(importlib.machinery.EXTENSION_SUFFIXES)
_RESOLVED = re.compile(rb"=> (/.*) \(0x")
_DELETED = re.compile(rb" (/.*) \(deleted\)$", re.MULTILINE)
# These belong to the platform or to Python, and differ between machines that could share.
_RUNTIME = re.compile(r"(lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+|python[\d.t]+)\.so|ld-)")


def linked_libraries(files: Collection[str], own: Collection[str], memo: Memo | None) -> list[str]:
    """The shared libraries, other than `own`, that the extension modules among `files` need."""
    modules = [path for path in files if path.endswith(NATIVE_SUFFIXES)]
    if not modules or sys.platform != "linux":
        return []
    name = hashlib.sha256(ascii(("ldd", modules, os.environ.get("LD_LIBRARY_PATH"))).encode())
    seal, *paths = os.fsdecode((memo and memo.load(name.hexdigest())) or b"").split("\0")
    if seal != _seal([*modules, *paths]):
        paths = _ask_ldd(modules, own)
        if memo:
            record = "\0".join([_seal([*modules, *paths]), *paths])
            memo.save(name.hexdigest(), os.fsencode(record))
    return paths


def replaced_libraries() -> set[str]:
    """The paths of the files that this process has mapped, and that have since been unlinked."""
    if sys.platform != "linux":
        return set()
    with open("/proc/self/maps", "rb") as file:
        maps = file.read()
    return set(map(os.fsdecode, _DELETED.findall(maps))) if b"(deleted)" in maps else set()


def _ask_ldd(modules: list[str], own: Collection[str]) -> list[str]:
    import subprocess  # It is slow to import, and most programs never get here.

    listing = subprocess.run(["ldd", *modules], capture_output=True, check=False).stdout
    inside = {os.path.realpath(path) for path in own if ".so" in path}
    paths = {os.path.basename(path): path for path in map(os.fsdecode, _RESOLVED.findall(listing))}
    return [
        path
        for name, path in sorted(paths.items())
        if not _RUNTIME.match(name) and os.path.realpath(path) not in inside
    ]


def _seal(paths: list[str]) -> str:
    stamps = [os.path.exists(path) and stamp(os.stat(path)) for path in paths]
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()
