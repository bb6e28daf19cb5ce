"""Caches for Python-embedded MLIR DSLs."""

__version__ = "0.3.0"

# Each name is loaded from its module when it is first used, so a program pays only for its half.
_NAMES = {
    "_core.classes": ("register_key",),
    "_core.differences": ("CacheMismatch",),
    "_core.events": ("Subscription", "subscribe"),
    "_core.function": ("CachedFunction", "caches", "clear_all"),
    "_core.names": ("short_name",),
    "_core.records": (
        "BypassReason",
        "CacheInfo",
        "CacheMiss",
        "CacheStats",
        "CallEvent",
        "EntryInfo",
        "EvictionCause",
        "EvictionEvent",
        "Explanation",
    ),
    "_core.switches": ("checking", "disabled"),
    "_ir.fingerprint": ("fingerprint",),
    "_memory.decorators": ("cached_ir", "lru_cache_ir", "ttl_cache_ir", "weak_cache_ir"),
    "_memory.editors": ("editors", "mark_editor", "mark_harmless"),
    "_memory.outline.decorator": ("outline",),
    "_memory.outline.ops": ("FunctionOps",),
    "_memory.scopes.edits": ("invalidate",),
    "_persistent.classes": ("register_result",),
    "_persistent.decorator": ("persistent_cache_ir",),
    "_report.report": ("Report", "report"),
}
__all__ = sorted(name for names in _NAMES.values() for name in names)


def _load(name: str) -> object:
    from importlib import import_module

    module = next((module for module, names in _NAMES.items() if name in names), None)
    if module is None:
        raise AttributeError(f"module 'ircache' has no attribute {name!r}")
    if module.startswith("_memory."):
        from ._memory.installation import install

        install()
    return globals().setdefault(name, getattr(import_module(f"ircache.{module}"), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


TYPE_CHECKING = False  # Importing `typing` would take longer than the rest of this file.
if TYPE_CHECKING:
    from ._core.classes import register_key as register_key
    from ._core.differences import CacheMismatch as CacheMismatch
    from ._core.events import Subscription as Subscription
    from ._core.events import subscribe as subscribe
    from ._core.function import CachedFunction as CachedFunction
    from ._core.function import caches as caches
    from ._core.function import clear_all as clear_all
    from ._core.names import short_name as short_name
    from ._core.records import BypassReason as BypassReason
    from ._core.records import CacheInfo as CacheInfo
    from ._core.records import CacheMiss as CacheMiss
    from ._core.records import CacheStats as CacheStats
    from ._core.records import CallEvent as CallEvent
    from ._core.records import EntryInfo as EntryInfo
    from ._core.records import EvictionCause as EvictionCause
    from ._core.records import EvictionEvent as EvictionEvent
    from ._core.records import Explanation as Explanation
    from ._core.switches import checking as checking
    from ._core.switches import disabled as disabled
    from ._ir.fingerprint import fingerprint as fingerprint
    from ._memory.decorators import cached_ir as cached_ir
    from ._memory.decorators import lru_cache_ir as lru_cache_ir
    from ._memory.decorators import ttl_cache_ir as ttl_cache_ir
    from ._memory.decorators import weak_cache_ir as weak_cache_ir
    from ._memory.editors import editors as editors
    from ._memory.editors import mark_editor as mark_editor
    from ._memory.editors import mark_harmless as mark_harmless
    from ._memory.outline.decorator import outline as outline
    from ._memory.outline.ops import FunctionOps as FunctionOps
    from ._memory.scopes.edits import invalidate as invalidate
    from ._persistent.classes import register_result as register_result
    from ._persistent.decorator import persistent_cache_ir as persistent_cache_ir
    from ._report.report import Report as Report
    from ._report.report import report as report
else:
    __getattr__ = _load
    del TYPE_CHECKING
