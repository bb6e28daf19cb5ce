"""Where entries live, and when they end."""

from .edits import invalidate
from .installation import hooks, install
from .lifetimes import left
from .lookup import DISABLED, disabled, locate, peek
from .scopes import InsertionPointScope, ModuleScope, Scope, insertion_points
from .stores import Stores

__all__ = [
    "DISABLED",
    "InsertionPointScope",
    "ModuleScope",
    "Scope",
    "Stores",
    "disabled",
    "hooks",
    "insertion_points",
    "install",
    "invalidate",
    "left",
    "locate",
    "peek",
]
