"""Caches for Python-embedded MLIR DSLs."""

from ._decorators import cached_ir, lru_cache_ir, ttl_cache_ir, weak_cache_ir
from ._fingerprint import fingerprint
from ._function import CachedFunction
from ._inspection import Subscription, caches, clear_all, subscribe
from ._lifetimes import disabled, invalidate
from ._names import short_name
from ._outline import FunctionOps, outline
from ._records import (
    BypassReason,
    CacheInfo,
    CacheStats,
    CallEvent,
    EntryInfo,
    EvictionCause,
    EvictionEvent,
    Explanation,
)
from ._report import Report, report
from ._rules import register_key

__version__ = "0.1.0"

__all__ = [
    "BypassReason",
    "CacheInfo",
    "CacheStats",
    "CachedFunction",
    "CallEvent",
    "EntryInfo",
    "EvictionCause",
    "EvictionEvent",
    "Explanation",
    "FunctionOps",
    "Report",
    "Subscription",
    "cached_ir",
    "caches",
    "clear_all",
    "disabled",
    "fingerprint",
    "invalidate",
    "lru_cache_ir",
    "outline",
    "register_key",
    "report",
    "short_name",
    "subscribe",
    "ttl_cache_ir",
    "weak_cache_ir",
]
