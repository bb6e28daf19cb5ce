"""The decorators, their options, inspection and the report."""

from .decorators import Decorator, cached_ir, decorate, lru_cache_ir, ttl_cache_ir, weak_cache_ir
from .function import CachedFunction
from .inspection import Subscription, caches, clear_all, subscribe
from .options import check_options
from .report import Report, report

__all__ = [
    "CachedFunction",
    "Decorator",
    "Report",
    "Subscription",
    "cached_ir",
    "caches",
    "check_options",
    "clear_all",
    "decorate",
    "lru_cache_ir",
    "report",
    "subscribe",
    "ttl_cache_ir",
    "weak_cache_ir",
]
