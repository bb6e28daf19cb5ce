"""The decorators, their options, inspection and the report."""

from .decorators import Decorator, cached_ir, decorate, lru_cache_ir, ttl_cache_ir, weak_cache_ir
from .dynamo import support_torch_compile
from .editors import editors, mark_editor, mark_harmless
from .function import CachedFunction
from .inspection import Subscription, caches, clear_all, subscribe
from .names import publish_names
from .options import check_options
from .reporting import Report, report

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
    "editors",
    "lru_cache_ir",
    "mark_editor",
    "mark_harmless",
    "publish_names",
    "report",
    "subscribe",
    "support_torch_compile",
    "ttl_cache_ir",
    "weak_cache_ir",
]
