"""Checking a hit: run the body again, compare, and take back what it has built."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from ..._core.arguments import Args, Kwargs
from ..._core.contents import cells, named_globals
from ..._core.counts import UNCHECKED
from ..._core.differences import Difference, mismatch
from ..._core.frames import file_and_line
from ..._core.function import BaseCache
from ..._core.records import EvictionCause
from ..._core.traversal import OverBudget, walk
from ..._ir.binding import Handle
from ..._ir.comparison import IRComparison
from ..._ir.scratch import scratch
from ..._ir.uses import addresses_in, handle_address, root_of
from ..hooks.building import unrecorded, without_effects
from ..hooks.threads import local
from ..keys.describe import describe
from ..keys.key import Key
from ..keys.rules import rule_for
from ..scopes.scopes import Scope
from ..scopes.visibility import visible_at
from ..store import Store
from ..table import Entry
from .comparison import compare_results
from .recording import Recording
from .snapshot import Snapshot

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
            for obj, rule, _ in walk(result, rule_for):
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
    if not entry.can_be_checked:
        cache.metrics.count(UNCHECKED)
        return cached
    rerun = _Rerun(scope, checked)
    body = cache.function
    snapshot = Snapshot([*args, *kwargs.values(), *cells(body), *named_globals(body)])
    is_visible = rerun.visibility(cached)
    with rerun.active():
        with without_effects():
            fresh = rerun.run(functools.partial(body, *args, **kwargs))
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
        with unrecorded(), scratch(rerun.ir, rerun.context):
            comparison = IRComparison(rerun.ir, new, rerun.served, is_visible)
            compare_results(cached, fresh, comparison)
            for op in rerun.outermost():
                comparison.compare_with_same_symbol(op)
            for op in rerun.outermost():
                comparison.compare_with_other_users(op)
    except Difference as difference:
        return str(difference)
    return None
