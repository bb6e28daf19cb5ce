"""Eviction policies."""

from .policy import Factory, PolicyStore
from .store import REENTRANT, MakeStore, Store, StoreConfig
from .weak import WeakStore

__all__ = [
    "REENTRANT",
    "Factory",
    "MakeStore",
    "PolicyStore",
    "Store",
    "StoreConfig",
    "WeakStore",
]
