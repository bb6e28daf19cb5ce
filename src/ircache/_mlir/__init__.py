"""The only code that knows how MLIR's Python bindings differ."""

from .binding import (
    MODULE_OPS,
    Binding,
    Handle,
    HandleClass,
    Role,
    address,
    ancestors,
    binding_of,
    bindings,
    classify,
    is_detached,
    is_live,
    owner_of,
)
from .effects import Reach
from .hooks import Hooks, Observer
from .imports import AfterImport
from .locations import strip_locations
from .serialize import (
    bytecode,
    canonical_text,
    generic_text,
    is_lossy,
    lost_properties,
    module_from_bytes,
    module_to_bytes,
    private_copy,
    problem_with,
    quietly,
    require_valid,
)

__all__ = [
    "MODULE_OPS",
    "AfterImport",
    "Binding",
    "Handle",
    "HandleClass",
    "Hooks",
    "Observer",
    "Reach",
    "Role",
    "address",
    "ancestors",
    "binding_of",
    "bindings",
    "bytecode",
    "canonical_text",
    "classify",
    "generic_text",
    "is_detached",
    "is_live",
    "is_lossy",
    "lost_properties",
    "module_from_bytes",
    "module_to_bytes",
    "owner_of",
    "private_copy",
    "problem_with",
    "quietly",
    "require_valid",
    "strip_locations",
]
