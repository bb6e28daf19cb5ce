"""Eviction policies."""

from .policy import Factory, PolicyStore
from .store import MISSING, REENTRANT, MakeStore, Store, Terms, WeakStore

__all__ = [
    "MISSING",
    "REENTRANT",
    "Factory",
    "MakeStore",
    "PolicyStore",
    "Store",
    "Terms",
    "WeakStore",
]
