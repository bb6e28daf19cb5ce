"""Puts ircache behind every `lru_cache_ir` in CuTe DSL, without editing the package."""

import ast
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from .._api import lru_cache_ir
from .._keys import register_key
from .._mlir import AfterImport, Reach
from .._scopes import hooks
from ._extras import require

__all__ = ["install"]

_DECORATOR = "cutlass._mlir_helpers.lru_cache_ir"
_LOCATIONS = "cutlass._mlir_helpers.op"
_SCALARS = "cutlass.base_dsl.typing"
_CONTROL_FLOW = "cutlass.cutlass_dsl.cutlass_ast_decorators"
# What these modules must define. Its source is checked before anything is imported.
_LAYOUT = {
    _DECORATOR: "lru_cache_ir",
    _LOCATIONS: "_FRAMEWORK_MODULE_PREFIXES",
    _SCALARS: "Numeric",
    _CONTROL_FLOW: "_ifexp_execute_dynamic",
}

_installed_with: bool | None = None


def install(*, share_locations: bool = False) -> None:
    """Replace CuTe DSL's decorator. Call it before `import cutlass`; a second call does nothing.

    With `share_locations`, calls that differ only in `loc=` share an op, which keeps the first.

    Raises:
        RuntimeError: It is too late, or this release is laid out differently. Nothing is changed.
    """
    global _installed_with
    if _installed_with is not None:
        if _installed_with != bool(share_locations):
            raise RuntimeError(f"already installed with share_locations={_installed_with}")
        return
    if "cutlass" in sys.modules:
        raise RuntimeError(
            "ircache.integrations.cute.install() came too late: call it before `import cutlass`, "
            "which applies the decorator. Nothing was changed."
        )
    require("cutlass", package="nvidia-cutlass-dsl", extra="cute")
    _check_layout()
    _installed_with = bool(share_locations)
    sys.meta_path.insert(0, AfterImport(_LAYOUT.__contains__, _patch))
    hooks.exemptions.append(_is_part_of_building)


def _check_layout() -> None:
    spec = importlib.util.find_spec("cutlass")
    roots = [Path(root) for root in (spec and spec.submodule_search_locations) or ()]
    for module, name in _LAYOUT.items():
        paths = [root.joinpath(*module.split(".")[1:]).with_suffix(".py") for root in roots]
        found = [node for path in paths if path.is_file() for node in _definitions(path, name)]
        if not found or (module == _DECORATOR and _parameters(found[0]) != ["maxsize", "typed"]):
            raise RuntimeError(
                f"ircache knows the layout of CuTe DSL 4.9, and this release differs: "
                f"{module}.{name} is missing or has changed. Nothing was changed."
            )


def _definitions(path: Path, name: str) -> list[ast.stmt]:
    def names(node: Any) -> list[object]:
        targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
        return [getattr(node, "name", None), *(getattr(target, "id", None) for target in targets)]

    return [node for node in ast.parse(path.read_bytes()).body if name in names(node)]


def _parameters(node: ast.stmt) -> list[str]:
    if not isinstance(node, ast.FunctionDef):
        return []
    return [parameter.arg for parameter in (*node.args.args, *node.args.kwonlyargs)]


def _patch(module: ModuleType) -> None:
    namespace = vars(module)
    if module.__name__ == _DECORATOR:
        namespace["lru_cache_ir"] = _replacement
    elif module.__name__ == _LOCATIONS:
        # Line info blames the first frame outside these packages.
        namespace["_FRAMEWORK_MODULE_PREFIXES"] += ("ircache",)
    elif module.__name__ == _SCALARS:
        register_key(namespace["Numeric"], _scalar_key)


def _is_part_of_building(frame: FrameType | None, reach: Reach) -> bool:
    """Whether CuTe DSL itself is finishing an op that it has just made, outside any cache.

    It adds attributes to new ops, and moves a conditional expression's arms into place.
    """
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith("cutlass._mlir."):  # Past the generated setters.
            adds_attribute = reach is Reach.VALUES and module.startswith("cutlass.")
            return adds_attribute or module == _CONTROL_FLOW
        frame = frame.f_back
    return False


def _scalar_key(scalar: Any) -> object:
    return scalar.value


def _replacement(maxsize: int | None = 128, typed: bool = True) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        ignore = ("loc",) if _installed_with and _takes_loc(function) else ()
        cached = lru_cache_ir(maxsize, typed, ignore=ignore)(function)
        # CuTe's own decorators copy a function's `__dict__`, and so pass these on.
        vars(cached).update(cache_info=cached.cache_info, cache_clear=cached.cache_clear)
        return cached

    return decorate


def _takes_loc(function: Any) -> bool:
    return "loc" in inspect.signature(function).parameters
