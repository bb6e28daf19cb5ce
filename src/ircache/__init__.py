"""Caches for Python-embedded MLIR DSLs."""

from ._names import short_name

__version__ = "0.1.0"

__all__ = ["short_name"]
