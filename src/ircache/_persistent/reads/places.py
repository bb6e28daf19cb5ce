"""Paths in a form that another checkout, user or machine can check too."""

import functools
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..key.origins import USER, find_module, origin_at

_MARKERS = (".git", "pyproject.toml", "setup.py")


class Place(NamedTuple):
    """A path, as an anchor and the way from there.

    The anchor is "." for the working folder, "~" for the home folder, "project" for the cached
    function's checkout, "prefix" for Python's, "$NAME" for a variable or "@name" for a package.
    """

    anchor: str
    rest: str
    # The program may have spelled the path out. So this path must also agree, where it exists.
    absolute: str = ""


class Places:
    """The anchors of one cached function."""

    def __init__(self, home: Mapping[str, Any]) -> None:
        file, name = home.get("__file__"), str(home.get("__name__"))
        self.project = _project_of(file, name) if isinstance(file, str) else ""

    def folder(self, anchor: str) -> str:
        if anchor.startswith("$"):
            return os.environ.get(anchor[1:], "")
        if anchor.startswith("@"):
            return package_root(anchor[1:]) or ""
        fixed = {"project": self.project, "prefix": sys.prefix, "/": os.sep}
        return fixed[anchor] if anchor in fixed else os.path.abspath(os.path.expanduser(anchor))

    def place(self, path: str, anchors: Iterable[str] = ()) -> Place:
        """Describe an absolute path from the nearest of the usual anchors, and of these."""
        for anchor in anchors:
            if is_below(path, folder := self.folder(anchor)):
                return Place(
                    anchor, os.path.relpath(path, folder), "" if anchor[0] == "$" else path
                )
        folders = {anchor: self.folder(anchor) for anchor in ("project", "prefix", "~", "/")}
        around = [anchor for anchor, folder in folders.items() if is_below(path, folder)]
        anchor = max(around, key=lambda anchor: len(folders[anchor]), default="/")
        return Place(anchor, os.path.relpath(path, folders[anchor]), path)

    def paths(self, place: Place) -> list[str]:
        """The path that a place stands for now, and then any other that must agree with it."""
        anchor, rest, absolute = place
        path = os.path.normpath(os.path.join(self.folder(anchor), rest))
        return (
            [path, absolute] if absolute not in ("", path) and os.path.exists(absolute) else [path]
        )

    def respell(self, text: str) -> str:
        """Leave the checkout's folder out of a path, as a global such as `HERE` holds it."""
        is_inside = self.project and text.startswith(self.project) and is_below(text, self.project)
        return f"<project>{text[len(self.project) :]}" if is_inside else text


def is_below(path: str, folder: str) -> bool:
    return bool(folder) and (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


def package_root(package: str) -> str | None:
    """The folder in which an import would find a library's package, if it would find one."""
    file = find_module(package)
    origin = origin_at(package, file) if file else USER
    return origin.root if origin.is_library else None


@functools.cache
def _project_of(file: str, module: str) -> str:
    """The nearest folder that looks like a checkout, or else the one that has the module."""
    folder = os.path.dirname(os.path.abspath(file))
    for _ in range(module.count(".") + file.endswith("__init__.py")):
        folder = os.path.dirname(folder)
    above = folder
    while above != os.path.dirname(above) and above != os.path.expanduser("~"):
        if any(os.path.exists(os.path.join(above, marker)) for marker in _MARKERS):
            return above
        above = os.path.dirname(above)
    return "" if folder == os.sep else folder
