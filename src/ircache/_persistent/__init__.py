"""Results that outlive a process.

`storage` is the part that `ircache cache` uses. It is loaded only when it is imported by name, so a
program with no persistent cache does not pay for it.
"""

from .decorator import persistent_cache_ir

__all__ = ["persistent_cache_ir", "storage"]
