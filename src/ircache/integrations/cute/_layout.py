"""Where CuTe DSL keeps what the integration patches, and checks that it is still there."""

import importlib.util
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ..._core.arguments import Parameters
from ..._core.imports import after_import

DECORATOR = "cutlass._mlir_helpers.lru_cache_ir"
LOCATIONS = "cutlass._mlir_helpers.op"
SCALARS = "cutlass.base_dsl.typing"
CONTROL_FLOW = "cutlass.cutlass_dsl.cutlass_ast_decorators"
COMPILER = "cutlass.base_dsl.compiler"
DSL = "cutlass.base_dsl.dsl"
RUNTIME = "cutlass.cute.runtime"
IR = "cutlass._mlir.ir"
NATIVE = "cutlass._mlir._mlir_libs._cutlass_ir"
HOOK = "_post_compile_hook"
_RETURN_SCALARS = {"shape", "shape_method", "stride", "stride_method", "dice", "toint"}

# Each module's top-level definition. Parsing these files would take 0.1 s, so they are searched.
_DEFINITIONS = {
    DECORATOR: ("lru_cache_ir", rb"\ndef lru_cache_ir\(\s*maxsize\b[^,]*,\s*typed\b[^,)]*,?\s*\)"),
    LOCATIONS: ("_FRAMEWORK_MODULE_PREFIXES", rb"\n_FRAMEWORK_MODULE_PREFIXES\b"),
    SCALARS: ("Numeric", rb"\nclass Numeric\b"),
    CONTROL_FLOW: ("_ifexp_execute_dynamic", rb"\ndef _ifexp_execute_dynamic\b"),
}


def when_imported(patch: Callable[[ModuleType], None]) -> None:
    """Give `patch` the module `cutlass`, now or as soon as it has been imported."""
    if "cutlass" in sys.modules:
        patch(sys.modules["cutlass"])
    else:
        after_import("cutlass".__eq__, patch)


def check_helpers() -> None:
    """Without importing CuTe DSL, raise a `RuntimeError` that names a definition that it lacks."""
    spec = importlib.util.find_spec("cutlass")
    roots = [Path(root) for root in (spec and spec.submodule_search_locations) or ()]
    for module, (name, pattern) in _DEFINITIONS.items():
        paths = [root.joinpath(*module.split(".")[1:]).with_suffix(".py") for root in roots]
        if not any(re.search(pattern, b"\n" + p.read_bytes()) for p in paths if p.is_file()):
            raise RuntimeError(
                f"ircache knows the layout of CuTe DSL 4.6.2 to 4.9, and this release differs: "
                f"{module}.{name} is missing or has changed. Nothing was changed."
            )


def is_known_compiler(compiler: Any) -> bool:
    """Whether a class has a `compile(module, pipeline, ...)`, and a hook that runs after it."""
    if not hasattr(compiler, "compile"):
        return False
    constructor = getattr(inspect.unwrap(compiler.__init__), "__code__", None)
    takes = Parameters(compiler.compile).positional[1:3]
    return takes == ["module", "pipeline"] and bool(constructor and HOOK in constructor.co_names)


def is_cutes(definition: Any) -> bool:
    return str(getattr(definition, "__module__", "")).startswith("cutlass.")


def returns_scalars(function: Any) -> bool:
    """Whether this is one of CuTe DSL's helpers whose results may hold an `Int32` or its kin."""
    return is_cutes(function) and function.__name__ in _RETURN_SCALARS


def keeps_its_result(function: Any) -> bool:
    """Whether this is the helper that only reads a Value which its tensor has stored.

    To cache that Value, ircache would search the kernel for it, which costs more than the read.
    """
    name = getattr(function, "__module__", None), getattr(function, "__qualname__", None)
    return name == ("cutlass.cute.tensor", "_Tensor.iterator")
