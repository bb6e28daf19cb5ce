"""Caches for Python-embedded MLIR DSLs."""

from . import _api
from ._api import (
    CachedFunction,
    Report,
    Subscription,
    cached_ir,
    caches,
    clear_all,
    editors,
    lru_cache_ir,
    mark_editor,
    mark_harmless,
    report,
    subscribe,
    ttl_cache_ir,
    weak_cache_ir,
)
from ._call import CacheMismatch, checking
from ._keys import fingerprint, register_key, short_name
from ._observe import (
    BypassReason,
    CacheInfo,
    CacheStats,
    CallEvent,
    EntryInfo,
    EvictionCause,
    EvictionEvent,
    Explanation,
)
from ._outline import FunctionOps, outline
from ._persistent import persistent_cache_ir
from ._scopes import disabled, invalidate

__version__ = "0.2.0"

__all__ = [
    "BypassReason",
    "CacheInfo",
    "CacheMismatch",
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
    "checking",
    "clear_all",
    "disabled",
    "editors",
    "fingerprint",
    "invalidate",
    "lru_cache_ir",
    "mark_editor",
    "mark_harmless",
    "outline",
    "persistent_cache_ir",
    "register_key",
    "report",
    "short_name",
    "subscribe",
    "ttl_cache_ir",
    "weak_cache_ir",
]

_api.publish_names(__name__)
_api.support_torch_compile()
