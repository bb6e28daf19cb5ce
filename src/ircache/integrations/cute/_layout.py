"""Checks, without importing CuTe DSL, that it defines what the in-memory integration patches."""

import importlib.util
import re
from pathlib import Path

DECORATOR = "cutlass._mlir_helpers.lru_cache_ir"
LOCATIONS = "cutlass._mlir_helpers.op"
SCALARS = "cutlass.base_dsl.typing"
CONTROL_FLOW = "cutlass.cutlass_dsl.cutlass_ast_decorators"

# Each module's top-level definition. Parsing these files would take 0.1 s, so they are searched.
_DEFINITIONS = {
    DECORATOR: ("lru_cache_ir", rb"\ndef lru_cache_ir\(\s*maxsize\b[^,]*,\s*typed\b[^,)]*,?\s*\)"),
    LOCATIONS: ("_FRAMEWORK_MODULE_PREFIXES", rb"\n_FRAMEWORK_MODULE_PREFIXES\b"),
    SCALARS: ("Numeric", rb"\nclass Numeric\b"),
    CONTROL_FLOW: ("_ifexp_execute_dynamic", rb"\ndef _ifexp_execute_dynamic\b"),
}


def check() -> None:
    """Raise a `RuntimeError` that names the first definition that is missing."""
    spec = importlib.util.find_spec("cutlass")
    roots = [Path(root) for root in (spec and spec.submodule_search_locations) or ()]
    for module, (name, pattern) in _DEFINITIONS.items():
        paths = [root.joinpath(*module.split(".")[1:]).with_suffix(".py") for root in roots]
        if not any(re.search(pattern, b"\n" + p.read_bytes()) for p in paths if p.is_file()):
            raise RuntimeError(
                f"ircache knows the layout of CuTe DSL 4.6.2 to 4.9, and this release differs: "
                f"{module}.{name} is missing or has changed. Nothing was changed."
            )
