"""Checking a hit: run the body again, compare, and take back what it has built."""

import contextlib
import functools
from typing import Any

from .._base import Entry, cells, file_and_line, local
from .._keys import Key, OverBudget, describe, rule_for, walk
from .._mlir import (
    Difference,
    Handle,
    IRComparison,
    Recording,
    handle_address,
    scratch,
)
from .._observe import EvictionCause
from .._scopes import Scope
from .._stores import Store
from .base import Args, BaseCache, Kwargs
from .check import mismatch
from .comparison import compare_results
from .snapshot import Snapshot


class _Rerun(Recording):
    """It also notes what the body's own cached calls do."""

    def __init__(self, scope: Scope, checked: set[tuple[int, float]]) -> None:
        binding = rule_for(type(scope.context)).binding
        self.ir = binding and binding.ir
        self.context: Handle = scope.context
        super().__init__(self.ir, scope.context, getattr(scope, "ip", None))
        # Each entry is checked once under the outermost hit, or recursion would take for ever.
        self.checked = checked
        self.served: set[int] = set()
        self.stored: list[tuple[Store, Key]] = []

    def note_served(self, result: object) -> None:
        with contextlib.suppress(OverBudget):
            for obj, rule, _ in walk(result):
                if rule.is_ir and (found := handle_address(obj)):
                    self.served.add(found)

    def evict_stored(self) -> None:
        """Those entries may hold ops that are about to be erased."""
        while self.stored:
            store, key = self.stored.pop()
            store.evict([store.find(key)], EvictionCause.CLEARED)


def note_stored(store: Store, key: Key) -> None:
    if (reruns := local.thread.recordings) and store.scope in ("insertion_point", "module"):
        reruns[-1].stored.append((store, key))


def check_hit(
    cache: BaseCache, scope: Scope, entry: Entry, cached: Any, args: Args, kwargs: Kwargs
) -> Any:
    """Return the result to serve, or raise `CacheMismatch`."""
    outer: _Rerun | None = next(reversed(local.thread.recordings), None)
    checked = outer.checked if outer else set()
    if outer:
        outer.note_served(cached)
    # Holding the entry itself would hold its ops, which the outer check may have to erase.
    identity = id(entry), entry.born
    if identity in checked:
        return cached
    checked.add(identity)
    rerun = _Rerun(scope, checked)
    snapshot = Snapshot([*args, *kwargs.values(), *cells(cache.function)])
    with rerun.active():
        fresh = rerun.run(functools.partial(cache.function, *args, **kwargs))
        new = rerun.addresses()
        difference = _first_difference(rerun, new, cached, fresh)
        if rerun.is_valid:
            snapshot.undo_where_gained(new)
            rerun.evict_stored()
            fresh = cached
            rerun.erase()
    if difference:
        arguments, origin = describe(entry.tokens, entry.objects), file_and_line(entry.origin)
        raise mismatch(cache.metrics.name, arguments, origin, difference)
    # After an edit in the body the cached IR may be gone, so the new result is the one to serve.
    return fresh


def _first_difference(rerun: _Rerun, new: set[int], cached: Any, fresh: Any) -> str | None:
    try:
        if not (rerun.ir and rerun.is_valid):
            compare_results(cached, fresh, None)
            return None
        with scratch(rerun.ir, rerun.context):
            comparison = IRComparison(rerun.ir, new, rerun.served)
            compare_results(cached, fresh, comparison)
            for op in rerun.outermost():
                comparison.compare_with_namesake(op)
    except Difference as difference:
        return str(difference)
    return None
