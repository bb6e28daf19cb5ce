"""Counts, events and records. None of it holds IR."""

from .metrics import (
    Listener,
    Metrics,
    OnEvict,
    listeners,
    publish_call,
    publish_eviction,
    publish_evictions,
)
from .records import (
    Bypass,
    BypassReason,
    CacheInfo,
    CacheStats,
    CallEvent,
    EntryInfo,
    EvictionCause,
    EvictionEvent,
    Explanation,
    Outcome,
    ScopeKind,
    Source,
    StorageStats,
)
from .registry import Total, register, retire, totals

__all__ = [
    "Bypass",
    "BypassReason",
    "CacheInfo",
    "CacheStats",
    "CallEvent",
    "EntryInfo",
    "EvictionCause",
    "EvictionEvent",
    "Explanation",
    "Listener",
    "Metrics",
    "OnEvict",
    "Outcome",
    "ScopeKind",
    "Source",
    "StorageStats",
    "Total",
    "listeners",
    "publish_call",
    "publish_eviction",
    "publish_evictions",
    "register",
    "retire",
    "totals",
]
