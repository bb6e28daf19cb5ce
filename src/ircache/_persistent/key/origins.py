"""Where a module comes from, which decides how it counts."""

import contextlib
import functools
import importlib.machinery
import os
import re
import sys
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ..._core.contents import attributes_of
from .definitions import is_native_class

OURS = __name__.partition(".")[0]
NATIVE_SUFFIXES = tuple(importlib.machinery.EXTENSION_SUFFIXES)

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_SITE_FOLDERS = {"site-packages", "dist-packages"}
# These run beside a body, and cannot change its result.
_TOOLS = re.compile(r"(ircache|coverage|_?pydev\w*|debugpy|_pytest|pluggy)$").match


class Origin(NamedTuple):
    """A library counts by its package. The user's own code is followed name by name."""

    is_library: bool
    # This is the outermost package that is no namespace package. The standard library has none.
    package: str = ""
    # This is the folder that the package was found in.
    root: str = ""
    is_native: bool = False


USER = Origin(is_library=False)
STANDARD = Origin(is_library=True)


class Origins:
    """Tells the user's code from libraries, as one cached function sees them.

    The package that the function is in is the user's own, even when it is installed.

    Attributes:
        function: The function, without its decorators.
        home: Its globals.
    """

    def __init__(self, function: object) -> None:
        self.function = function
        self.home: dict[str, Any] = getattr(function, "__globals__", {})
        self._own = origin_of(self.home)
        self._by_name: dict[object, Origin] = {}

    def of(self, namespace: Mapping[str, Any]) -> Origin:
        """The origin of the module that has these globals."""
        origin = origin_of(namespace)
        if origin is USER and "__file__" not in namespace and namespace is not self.home:
            # A library may generate code whose globals are no module's, but have the name of one.
            name = namespace.get("__name__")
            origin = origin_of((type(name) is str and namespace_of(name)) or {})
        is_own = origin.package and origin[:3] == self._own[:3] and not origin.is_native
        return USER if is_own else origin

    def of_name(self, module: object) -> Origin:
        """The origin of a loaded module, or else of its nearest loaded parent."""
        if not (origin := self._by_name.get(module)):
            name = module if isinstance(module, str) else ""
            while name and namespace_of(name) is None:
                name = name.rpartition(".")[0]
            origin = self.of(namespace_of(name) or {})
            if name == module:
                self._by_name[module] = origin
        return origin

    def of_definition(self, definition: Any) -> Origin:
        """The origin of a Python function or of a class."""
        if type(definition) is FunctionType:
            return self.of(definition.__globals__)
        module = definition.__module__
        origin = self.of_name(module)
        # The classes of nanobind and its kin name modules that do not exist.
        return (
            STANDARD
            if origin is USER and module not in sys.modules and is_native_class(definition)
            else origin
        )


def namespace_of(module: str) -> dict[str, Any] | None:
    """The globals of a loaded module. Reading them does not load a lazy one."""
    found = sys.modules.get(module)
    if type(found) is ModuleType:
        return found.__dict__
    return None if found is None else attributes_of(found)


def module_name(namespace: Mapping[str, Any]) -> str | None:
    """The name of the loaded module that has these globals, if there is one."""
    name = namespace.get("__name__")
    return name if type(name) is str and namespace_of(name) is namespace else None


def origin_of(namespace: Mapping[str, Any]) -> Origin:
    # A script that is run with `-m` has its true name only in its spec.
    name = getattr(namespace.get("__spec__"), "name", None) or namespace.get("__name__")
    file = namespace.get("__file__")
    if not isinstance(name, str):
        return USER
    # A package may put an object of its own among the modules, as `torch.ops` is.
    maker = type(sys.modules.get(name)).__module__
    is_made = maker.partition(".")[0] == name.partition(".")[0] != "builtins"
    if is_made and not (isinstance(file, str) and os.path.isabs(file)):
        name = name.partition(".")[0]
        file = (namespace_of(name) or {}).get("__file__")
    if isinstance(file, str):
        return origin_at(name, file)
    is_standard = name.partition(".")[0] in sys.stdlib_module_names and module_name(namespace)
    if is_standard or name.startswith("namedtuple_"):
        return STANDARD
    # A native module's submodules have no file of their own, and nor has a namespace package.
    while name := name.rpartition(".")[0]:
        if parent := namespace_of(name):
            origin = origin_of(parent)
            return origin if origin.is_native or "__path__" in namespace else USER
    return USER


@functools.cache
def origin_at(name: str, file: str) -> Origin:
    """The origin of the module that has this name and file."""
    path, parts = os.path.abspath(file), name.split(".")
    is_in_site = not _SITE_FOLDERS.isdisjoint(path.removeprefix(_STANDARD_LIBRARY).split(os.sep))
    is_standard = parts[0] in sys.stdlib_module_names and path.startswith(_STANDARD_LIBRARY)
    if parts[0] == OURS or (_TOOLS(parts[0]) if is_in_site else is_standard):
        return STANDARD
    # The submodules of a native module may name its file as their own.
    if (stem := os.path.basename(path).partition(".")[0]) in parts[:-1] and stem != parts[-1]:
        del parts[parts.index(stem) + 1 :]
    folders = [path]
    for _ in range(len(parts) + os.path.basename(path).startswith("__init__.")):
        folders.insert(0, os.path.dirname(folders[0]))
    root, *inner = folders[: len(parts) + 1]
    # Several distributions may share a namespace package, so the unit is a regular one.
    depth = next((at for at, folder in enumerate(inner) if _is_package(folder)), len(parts) - 1)
    is_native = path.endswith(NATIVE_SUFFIXES)
    is_installed = is_in_site or bool(distributions_with(root, inner[depth]))
    if (is_installed or is_native or any(map(_holds_binding, inner))) and os.path.exists(
        inner[depth]
    ):
        return Origin(True, ".".join(parts[: depth + 1]), root, is_native)
    return USER


def _holds_binding(folder: str) -> bool:
    return os.path.isdir(os.path.join(folder, "_mlir_libs"))


def _is_package(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, "__init__.py")) or _holds_binding(folder)


def records_in(root: str) -> dict[str, str]:
    """The path of the RECORD of each distribution that is installed in a folder, by name."""
    try:
        folders = [entry for entry in os.listdir(root) if entry.endswith(".dist-info")]
    except OSError:
        return {}
    return {
        re.sub(r"[_.]+", "-", entry.partition("-")[0]).lower(): os.path.join(root, entry, "RECORD")
        for entry in sorted(folders)
    }


def distributions_with(root: str, path: str) -> list[str]:
    """The names of the distributions in `root` that installed the file or folder at `path`."""
    row = b"\n" + os.fsencode(os.path.relpath(path, root)) + (b"/" if os.path.isdir(path) else b",")
    found = []
    for name, record in records_in(root).items():
        with contextlib.suppress(OSError), open(record, "rb") as file:
            if row in b"\n" + file.read():
                found.append(name)
    return found


def find_module(name: str) -> str | None:
    """The file that an import of a module would run, or None if it would fail. Nothing is imported.

    A package that has no `__init__.py` is given that file's path all the same.
    """
    if (namespace := namespace_of(name)) is not None:
        file, folders = namespace.get("__file__"), namespace.get("__path__")
    elif spec := _find_spec(name):
        file, folders = spec.has_location and spec.origin, spec.submodule_search_locations
    else:
        return None
    return file or next((os.path.join(folder, "__init__.py") for folder in folders or ()), "")


def _find_spec(name: str) -> importlib.machinery.ModuleSpec | None:
    import importlib.util
    import pkgutil

    parent = name.rpartition(".")[0]
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if not parent or parent in sys.modules:
        with contextlib.suppress(ImportError, ValueError):
            return importlib.util.find_spec(name)
        return None
    above = _find_spec(parent)
    finders = map(pkgutil.get_importer, (above and above.submodule_search_locations) or ())
    return next(filter(None, (finder.find_spec(name) for finder in finders if finder)), None)
