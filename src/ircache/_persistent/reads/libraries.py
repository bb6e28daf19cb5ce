"""The lines of a manifest that stand for libraries: their files, and their settings."""

import os
import re
import sys
from collections.abc import Collection
from types import FunctionType, ModuleType
from typing import Any

from ..key.definitions import MISSING
from ..key.origins import STANDARD, Origin, namespace_of
from . import history
from .manifest import Read
from .observer import ABSENT, NOT_LOADED, UNBOUND, Observer
from .packages import installed_as, loaded_files
from .settings import CODE


class Imports:
    """The modules that a body has imported, in this recording or an earlier one.

    A later process may not have imported such a module by the time of the call. Its globals then
    count as unchanged, if they were still as the import left them.

    Attributes:
        failed: The names that the body looked for in vain.
        used: Those of the modules whose globals the manifest has.
    """

    def __init__(self, names: Collection[str], later: Observer) -> None:
        self.failed = {name for name in names if name not in sys.modules}
        self._new = {name for name in names if name in sys.modules}
        self._later = later
        for module in self._new:
            namespace = namespace_of(module) or {}
            is_read = later.origins.of(namespace) is not STANDARD
            history.imported[module] = {
                n: self._state(module, n) for n in [*namespace] if is_read and n[:2] != "__"
            }
        self.used = set(self._new)

    def _state(self, module: str, name: str) -> object:
        value = (namespace_of(module) or {}).get(name, MISSING)
        if issubclass(type(value), type | FunctionType | ModuleType):
            return id(value)
        return self._later.texts(module, (name,))

    def is_unchanged(self, module: str, chain: object = None) -> bool:
        if module not in history.imported:
            return False
        self.used.add(module)
        if (
            module in self._new
            or type(chain) is not tuple
            or chain[0] not in history.imported[module]
        ):
            return True
        then: Any = history.imported[module][chain[0]]
        now: Any = self._state(module, chain[0])
        if type(then) is not dict or type(now) is not dict:
            return bool(then == now)
        changing = history.changing.get((module, chain), {})
        return all(then.get(path) == now.get(path) or path in changing for path in then | now)


def settle_setting(
    read: Read, first: Observer, later: Observer, imports: Imports
) -> dict[Read, list[str]]:
    """The lines for one global of a library's, less the leaves that the library itself changes.

    A leaf that is filled once, as a lazy default is, must have its first value or its last. One
    that is a cache or a counter may have any.
    """
    _, module, chain = read
    before, after = first.texts(module, chain), later.texts(module, chain)
    if before != after:
        changing = history.changing.setdefault((module, chain), {})
        for path in before.keys() | after.keys():
            old, new = before.get(path), after.get(path)
            if old != new:
                digests = (
                    first.observe(("leaf", module, chain, path)),
                    later.observe(("leaf", module, chain, path)),
                )
                known = changing.get(path, ())
                is_free = known is None or (
                    not path.endswith(CODE) and _is_cache_or_counter(old, new)
                )
                changing[path] = None if is_free else tuple({*(known or ()), *digests})
    lines: dict[Read, list[str]] = {}
    left_out = []
    for path, digests_ in history.changing.get((module, chain), {}).copy().items():
        leaf = "leaf", module, chain, path
        if digests_ is None or later.observe(leaf) in digests_:
            left_out.append(path)
            lines |= {leaf: sorted(digests_)} if digests_ else {}
    read = (*read, tuple(sorted(left_out))) if left_out else read
    lines[read] = [later.observe(read)]
    # An object that the library makes on first use has no attributes until then.
    head = module, chain[:1]
    if chain[1:] and (head in history.changing or first.texts(*head) != later.texts(*head)):
        lines[read].append(UNBOUND)
    if imports.is_unchanged(module, chain):
        return {line: [*digests, NOT_LOADED, ABSENT] for line, digests in lines.items()}
    return lines


def _is_cache_or_counter(old: str | None, new: str | None) -> bool:
    """A container's text ends in a bracket, and an int's starts with its base."""
    return all(text and (text.endswith("]") or "0x" in text[:3]) for text in (old, new))


def package_reads(packages: Collection[Origin], later: Observer) -> list[Read]:
    """A read for each package with its loaded files, and for each other shared library."""
    reads: list[Read] = []
    counted: set[str] = set()
    has_native_code = False
    for _, package, root, _ in {origin._replace(is_native=False) for origin in packages}:
        distributions, binaries = installed_as(root, package)
        files = sorted(binaries | loaded_files(root, package))
        reads.append(("package", package, distributions, tuple(files)))
        counted.update(
            os.path.realpath(os.path.join(root, name)) for name in files if ".so" in name
        )
        has_native_code |= any(".so" in name for name in files)
    libraries = later.libraries if has_native_code or "_ctypes" in sys.modules else {}
    extensions = {(namespace_of(name) or {}).get("__file__") for name in sys.modules.copy()}
    for path, is_replaced in libraries.items():
        is_extension = path in extensions or re.search(r"\.(cpython-|abi3)", path)
        if (is_replaced and path in counted) or not (path in counted or is_extension):
            reads.append(("library", later.places.place(path)))
    return sorted(reads)
