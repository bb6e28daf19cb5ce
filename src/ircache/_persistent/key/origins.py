"""Where a module comes from, which decides how it counts in a key."""

import functools
import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .linking import NATIVE_SUFFIXES
from .packages import Package, owners, requirements, wheels_in

_STANDARD_LIBRARY = Path(os.__file__).parent
_SITE_FOLDERS = {"site-packages", "dist-packages"}
OURS = __name__.partition(".")[0]


class Origin(NamedTuple):
    """A library counts by its packages. The user's own code is followed name by name."""

    is_library: bool
    packages: tuple[Package, ...] = ()
    # A native module, or part of an MLIR binding.
    is_compiled: bool = False


USER = Origin(is_library=False)
STANDARD = Origin(is_library=True)


def origin_of(namespace: Mapping[str, Any]) -> Origin:
    """The origin of the module that has these globals."""
    # A script that is run with `-m` has its true name only in its spec.
    name = getattr(namespace.get("__spec__"), "name", None) or namespace.get("__name__")
    file = namespace.get("__file__")
    if not isinstance(name, str):
        return USER
    if isinstance(file, str):
        return _origin(name, file)
    is_loaded = getattr(sys.modules.get(name), "__dict__", None) is namespace
    if name.partition(".")[0] in sys.stdlib_module_names and (is_loaded or "__file__" in namespace):
        return STANDARD
    # A native module's submodules have no file of their own.
    parent = origin_by_name(name.rpartition(".")[0]) if "." in name else None
    return parent if parent and (parent.is_compiled or "__path__" in namespace) else USER


def origin_by_name(name: object) -> Origin | None:
    """The origin of a loaded module, or else of its nearest loaded parent."""
    while isinstance(name, str) and name:
        if (namespace := getattr(sys.modules.get(name), "__dict__", None)) is not None:
            return origin_of(namespace)
        name = name.rpartition(".")[0]
    return None


def origin_before_import(parts: Sequence[str]) -> Origin | None:
    """The origin of the first package along a dotted name that is no namespace package.

    Nothing is imported, since that may take longer than the compile. None if there is none.
    """
    spec = _find(parts[0])
    for part in parts[1:]:
        if spec is None or spec.origin or not spec.submodule_search_locations:
            break
        spec = _find(f"{spec.name}.{part}")
    return origin_of(_namespace_of(spec)) if spec else None


def imported_packages(namespace: dict[str, Any]) -> set[Package]:
    """The packages that a library's module has imported, since it may not declare them all."""
    name = namespace["__name__"]
    if name not in _imported:
        values = list(namespace.values())
        modules = [vars(value) for value in values if type(value) is ModuleType]
        modules += [value.__globals__ for value in values if type(value) is FunctionType]
        _imported[name] = {package for module in modules for package in origin_of(module).packages}
    return _imported[name]


_imported: dict[str, set[Package]] = {}


def _find(name: str) -> importlib.machinery.ModuleSpec | None:
    if (module := sys.modules.get(name)) is not None and not getattr(module, "__spec__", None):
        return importlib.machinery.ModuleSpec(name, None, origin=getattr(module, "__file__", "?"))
    return importlib.util.find_spec(name)  # It imports the parents, which here have no code.


def _namespace_of(spec: importlib.machinery.ModuleSpec) -> dict[str, Any]:
    return {"__name__": spec.name, "__file__": spec.origin if spec.has_location else None}


@functools.cache
def _origin(name: str, file: str) -> Origin:
    path, top = Path(os.path.abspath(file)), name.partition(".")[0]
    in_site = not _SITE_FOLDERS.isdisjoint(path.parts)
    if top == OURS or (top in sys.stdlib_module_names and _is_standard(path)):
        return STANDARD
    depth = name.count(".") + path.name.startswith("__init__.")
    folders = list(path.parents)[:depth]  # Those of its packages, the innermost first.
    binding = next((each for each in folders if _holds_binding(each)), None)
    is_compiled = bool(binding) or path.name.endswith(NATIVE_SUFFIXES)
    # Several distributions may share a namespace package, so the unit is a regular one.
    unit = next((each for each in reversed(folders) if _is_unit(each)), path)
    root = folders[-1].parent if folders else path.parent
    if wheels := _wheels_with(unit, root):
        # A file may have been put into an installed package's folder.
        added = () if owners(str(path), wheels) else (Package(name, str(path)),)
        return Origin(True, (*_with_requirements(wheels), *added), is_compiled)
    if (in_site or is_compiled) and path.exists():  # A module in a zip file does not.
        tree = unit if in_site else binding or path
        return Origin(True, (Package(tree.name.partition(".")[0], str(tree)),), is_compiled)
    return USER


def _is_standard(path: Path) -> bool:
    inside = path.is_relative_to(_STANDARD_LIBRARY)
    return inside and _SITE_FOLDERS.isdisjoint(path.relative_to(_STANDARD_LIBRARY).parts)


@functools.cache
def _holds_binding(folder: Path) -> bool:
    return (folder / "_mlir_libs").is_dir()


def _is_unit(folder: Path) -> bool:
    return _holds_binding(folder) or (folder / "__init__.py").exists()


@functools.cache
def _wheels_with(unit: Path, root: Path) -> tuple[Package, ...]:
    """The distributions that installed `unit`. A `.pth` file may put `root` inside their folder."""
    sites = {root, *(Path(os.path.abspath(entry)) for entry in sys.path)}
    folders = (wheels_in(str(site)) for site in unit.parents if site in sites)
    return tuple(owners(str(unit), (wheel for wheels in folders for wheel in wheels.values())))


@functools.cache
def _with_requirements(wheels: tuple[Package, ...]) -> tuple[Package, ...]:
    found = list(wheels)
    for package in found:
        for needed in (*requirements(package), *_editable_sources(package)):
            if needed not in found:
                found.append(needed)
    return tuple(found)


def _editable_sources(package: Package) -> Iterator[Package]:
    """The sources of an editable install, whose RECORD lists only a pointer to them."""
    link, names = (Path(package.path, name) for name in ("direct_url.json", "top_level.txt"))
    if not link.exists() or not json.loads(link.read_bytes()).get("dir_info", {}).get("editable"):
        return
    for name in names.read_text().split() if names.exists() else [package.name.replace("-", "_")]:
        if spec := importlib.util.find_spec(name):
            for path in spec.submodule_search_locations or [str(spec.origin)]:
                yield Package(f"{name} (editable)", path)
