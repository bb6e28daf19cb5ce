"""Where entries live, and when they end."""

from .lifetimes import disabled, hooks, invalidate, locate, peek
from .scopes import ModuleScope, PointScope, Scope, Stores

__all__ = [
    "ModuleScope",
    "PointScope",
    "Scope",
    "Stores",
    "disabled",
    "hooks",
    "invalidate",
    "locate",
    "peek",
]
