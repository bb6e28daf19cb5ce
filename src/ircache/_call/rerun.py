"""Checking a hit: run the body again, compare, and take back what it has built."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from .._base import Entry, file_and_line, local
from .._keys import Key, OverBudget, describe, rule_for, walk
from .._mlir import (
    Difference,
    Handle,
    IRComparison,
    Recording,
    addresses_in,
    handle_address,
    root_of,
    scratch,
    visible_at,
)
from .._observe import EvictionCause
from .._scopes import Scope
from .._stores import Store
from .base import Args, BaseCache, Kwargs
from .check import mismatch
from .comparison import compare_results
from .snapshot import Snapshot, surroundings

IR_SCOPES = ("insertion_point", "module")


class _Rerun(Recording):
    """It also notes what the body's own cached calls do."""

    def __init__(self, scope: Scope, checked: set[tuple[int, float]]) -> None:
        binding = self._binding = rule_for(type(scope.context)).binding
        self.ir = binding and binding.ir
        self.context: Handle = scope.context
        super().__init__(self.ir, scope.context, getattr(scope, "ip", None))
        # Each entry is checked once under the outermost hit, or recursion would take for ever.
        self.checked = checked
        self.served: set[int] = set()
        self.stored: list[tuple[Store, Key]] = []

    def visibility(self, cached: object) -> Callable[[Handle], bool] | None:
        """A test of whether a handle inside `cached` is alive, since callers may have put it in."""
        rule, ip = rule_for(type(cached)), self._ip
        if ip is None or not (rule.is_container or rule.is_searched) or not self._binding:
            return None
        is_near = visible_at(self._binding, ip)

        def is_in_module(handle: Handle) -> bool:
            root = root_of(ip)
            return root is None or handle_address(handle) in addresses_in(self.ir, root)

        return lambda handle: bool(is_near and is_near(handle)) or is_in_module(handle)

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
    if (reruns := local.thread.recordings) and store.scope in IR_SCOPES:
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
    if entry.origin is None and scope.kind in IR_SCOPES:
        cache.metrics.unchecked += 1
        return cached
    rerun = _Rerun(scope, checked)
    snapshot = Snapshot([*args, *kwargs.values(), *surroundings(cache.function)])
    is_visible = rerun.visibility(cached)
    with rerun.active():
        fresh = rerun.run(functools.partial(cache.function, *args, **kwargs))
        new = rerun.addresses()
        difference = _first_difference(rerun, new, cached, fresh, is_visible)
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


def _first_difference(
    rerun: _Rerun,
    new: set[int],
    cached: Any,
    fresh: Any,
    is_visible: Callable[[Handle], bool] | None,
) -> str | None:
    try:
        if not (rerun.ir and rerun.is_valid):
            compare_results(cached, fresh, None)
            return None
        with scratch(rerun.ir, rerun.context):
            comparison = IRComparison(rerun.ir, new, rerun.served, is_visible)
            compare_results(cached, fresh, comparison)
            for op in rerun.outermost():
                comparison.compare_with_namesake(op)
            for op in rerun.outermost():
                comparison.compare_with_other_users(op)
    except Difference as difference:
        return str(difference)
    return None
