"""Hands the hot path to the C extension, where it was built.

The extension follows the rules in `_rules`, and falls back to `Cache.call` for anything unusual.
"""

from ._cache import Cache
from ._hashers import LONG_TEXT
from ._metrics import listeners
from ._rules import KEYWORD, STATE, rule_for
from ._stores import Store
from ._table import speedups
from ._threads import epoch

Callable = speedups.Callable if speedups else None

_MASK_BITS = 64


def adopt(cls: type) -> None:
    """Make instances of a subclass of `Callable` as quick to call as its own."""
    if speedups:
        speedups.configure(cls, rule_for, KEYWORD, STATE, epoch, listeners)


def attach(function: object, cache: Cache) -> None:
    """Turn the fast path on, if `cache` is a plain LRU keyed on its arguments."""
    options, ignored = cache.options, cache.arguments.ignored_positions
    is_plain = type(cache) is Cache and options.store.func is Store and options.key is None
    if speedups and is_plain and options.maxsize != 0 and max(ignored, default=0) < _MASK_BITS:
        speedups.attach(
            function,
            cache.function,
            cache.counters,
            tuple(cache.arguments.ignored_names),
            sum(1 << position for position in ignored),
            -1 if options.maxsize is None else min(options.maxsize, 2**31 - 1),
            LONG_TEXT if options.hasher else -1,
            options.typed,
            options.on_evict is None,
        )
