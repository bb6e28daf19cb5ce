"""Results that outlive a process."""

from .decorator import persistent_cache_ir

__all__ = ["persistent_cache_ir"]
