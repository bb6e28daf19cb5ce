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
    "classify",
    "is_detached",
    "is_live",
    "owner_of",
]
