"""Acting on a module as soon as it has run, before its importer sees it."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeAlias, cast

Action: TypeAlias = Callable[[ModuleType], None]

_actions: list[tuple[Callable[[str], bool], Action]] = []


def after_import(is_wanted: Callable[[str], bool], action: Action) -> None:
    """Call `action` on each module that is imported from now on, if its name is wanted."""
    _actions.append((is_wanted, action))
    # A finder that has been added since may answer for the wanted modules.
    sys.meta_path[:] = [_finder, *(other for other in sys.meta_path if other is not _finder)]


class _Finder:
    """A meta-path finder that lets the others find a module, and wraps the loader."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not any(is_wanted(name) for is_wanted, _ in _actions):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = cast(Any, _Loader(spec))
                return spec
        return None


_finder = _Finder()


class _Loader:
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        for is_wanted, action in _actions.copy():
            if is_wanted(self._spec.name):
                action(module)
