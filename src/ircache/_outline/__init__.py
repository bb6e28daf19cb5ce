"""`outline`: emit a function's body once a module, and a call to it each time."""

from .decorator import outline
from .ops import FunctionOps

__all__ = ["FunctionOps", "outline"]
