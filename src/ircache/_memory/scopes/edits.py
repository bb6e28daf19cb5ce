"""Ending the entries that an edit may make stale, before it is made."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, TypeVar

from ..._core import public
from ..._core.lock import advance, guard
from ..._core.metrics import count_wrapper_seconds
from ..._core.records import EvictionCause
from ..._ir.binding import Handle, Role, address, ancestors, symbol_name
from ..._ir.editors import Reach, may_move, stays_in_function
from ..._ir.scratch import is_private
from ..._ir.uses import contents_of, op_of, root_of
from ..hooks.building import note_free, note_move
from ..hooks.stack import entered_ips, may_be_erased
from ..hooks.threads import local
from ..keys.rules import context_of, rule_for
from ..store import Store
from ..table import Entry
from .lookup import being_edited, open_scope
from .scopes import UNKNOWN_ROOT, ContextScope, ModuleScope, Scope, contexts, watched_modules

T = TypeVar("T")

_INVALIDATED = EvictionCause.INVALIDATED
# This stands for the context of a dead handle. The binding will refuse the edit.
_NO_CONTEXT = object()


def edit(method: str, subjects: Sequence[Any], reach: Reach, apply: Callable[[], T]) -> T:
    """End what an edit may make stale, and then apply it with this context's caches off."""
    thread = local.thread
    if is_private():
        return apply()
    start = perf_counter()
    handles = [item for each in subjects for item in _items(each) if rule_for(type(item)).role]
    context = _context_of_any(handles)
    key, outer = id(context), thread.editing
    thread.editing = (*outer, key)
    try:
        being_edited.append(key)
        advance()
        note_move()
        if reach > Reach.VALUES:
            note_free(context and key)
        unaffected = set() if reach is Reach.TYPES else _prepare_scopes(context, handles, method)
        if context is None or key in contexts:
            _end_stale_entries(context, reach, method, unaffected)
        count_wrapper_seconds(perf_counter() - start)
        return apply()
    finally:
        thread.editing = outer
        being_edited.remove(key)


def _items(subject: Any) -> Sequence[Any]:
    return subject if type(subject) in (list, tuple) else (subject,)


def _context_of_any(handles: list[Handle]) -> Handle | None:
    try:
        return next((found for each in handles if (found := context_of(each)) is not None), None)
    except RecursionError:
        raise
    except RuntimeError:
        return _NO_CONTEXT


def _prepare_scopes(context: Handle | None, handles: list[Handle], method: str) -> set[Scope]:
    """Note each scope's module, and return the scopes of other modules than the edit's.

    Those of their entries that hold the edited module's IR are ended here.
    """
    if context is not None:
        # A scope that opened after this edit could not know whether its block is still there.
        for ip in entered_ips(local.thread, context):
            open_scope(context, ip)
    parents = list(contexts.copy().values()) if context is None else [contexts.get(id(context))]
    unaffected: set[Scope] = set()
    for parent in filter(None, parents):
        for scope in parent.insertion_points.copy():
            if scope.root is None:
                root = None if may_be_erased(local.thread, scope.ip) else root_of(scope.ip)
                scope.root = UNKNOWN_ROOT if root is None else address(root)
        is_in_use = parent.modules or any(scope.caches for scope in parent.insertion_points)
        roots = _roots_of(handles) if is_in_use or may_move(method) else {}
        if roots:
            unaffected |= _other_modules_scopes(parent, roots, method)
            if parent.modules and stays_in_function(method):
                unaffected |= _scopes_of_other_callees(parent, handles)
        if may_move(method):
            for scope in set(parent.insertion_points) - unaffected:
                scope.root = UNKNOWN_ROOT
    return unaffected


def _roots_of(handles: list[Handle]) -> dict[int, Handle]:
    """The outermost operations that an edit can change, by address. Empty if that is unknown."""
    found = [root_of(handle) for handle in handles if rule_for(type(handle)).is_ir]
    roots = {address(root): root for root in found if root is not None}
    # A list of operands does not tell its operation, which is in the module of the new operand.
    is_known = all(root is not None for root in found) or roots.keys() <= watched_modules.keys()
    return roots if is_known else {}


def _other_modules_scopes(
    parent: ContextScope, roots: dict[int, Handle], method: str
) -> set[Scope]:
    """The scopes outside the edited modules, less their entries that hold IR of those."""
    others = [s for s in parent.insertion_points.copy() if s.root and s.root not in roots]
    indexed = [pair for scope in others for pair in scope.indexed_stores()]
    for at, root in roots.items():
        unsearched = [
            (store, index)
            for store, index in indexed
            if index.searched.get(at) != store.table.additions
            and (store.table.may_hold_foreign_ir or index.has_wrappers())
        ]
        binding = rule_for(type(root)).binding
        inside = contents_of(binding.ir, root) if unsearched and binding else None
        for store, index in unsearched:
            if inside is None:
                evict(store, store.table.entries(), method)
            else:
                evict(store, index.entries_holding(inside) + index.entries_wrapping(inside), method)
            index.searched = {at: store.table.additions}
    return {*others, *(scope for scope in list(parent.modules.values()) if scope.root not in roots)}


def _scopes_of_other_callees(parent: ContextScope, handles: list[Handle]) -> set[Scope]:
    """The scopes of `outline`, if the edit is wholly inside symbols that are none of its own."""
    scopes: set[Scope] = set()
    owners = (op_of(handle) for handle in handles if rule_for(type(handle)).is_ir)
    chains = [ancestors(op) for op in owners if op is not None]
    for scope in list(parent.modules.values()):
        if scope.is_for_outline and chains and all(_is_in_caller(scope, c) for c in chains):
            scopes.add(scope)
    return scopes


def _is_in_caller(scope: ModuleScope, chain: list[Handle]) -> bool:
    addresses = list(map(address, chain))
    depth = addresses.index(scope.address) if scope.address in addresses else 0
    return depth > 1 and not scope.symbols.get(symbol_name(chain[depth - 1]) or "")


def evict(store: Store, entries: list[Entry], method: str) -> None:
    if entries:
        store.evict(entries, _INVALIDATED, method)


@guard.exclusive
def _end_stale_entries(
    context: Handle | None, reach: Reach, by: str, unaffected: set[Scope]
) -> None:
    for parent in list(contexts.values()) if context is None else [contexts.get(id(context))]:
        if parent is None:
            continue
        if reach is Reach.TYPES:
            parent.close(_INVALIDATED, by)
            continue
        for scope in parent.insertion_points:
            if scope not in unaffected:
                scope.empty(_INVALIDATED, by)
        for module in list(parent.modules.values()):
            if reach is Reach.SYMBOLS and module not in unaffected:
                module.close(_INVALIDATED, by)


@public
def invalidate(context: Handle | None = None) -> None:
    """End in-memory entries around an edit that ircache cannot see, such as one from C++.

    Call it before the edit where you can, so that handles are released while their IR is alive.

    Args:
        context: The MLIR `Context` whose entries end. By default those of every context do.

    Raises:
        TypeError: `context` is neither a Context nor None.

    Example:
        >>> index = ircache.lru_cache_ir(scope="context")(lambda: ir.IndexType.get())
        >>> with ir.Context() as context:
        ...     index_type = index()
        ...     ircache.invalidate(context)
        ...     index.cache_info().currsize
        0
    """
    if context is not None and rule_for(type(context)).role is not Role.CONTEXT:
        raise TypeError(f"context must be an MLIR Context or None, not {type(context).__name__}")
    for body in local.thread.footprints:
        body.give_up()  # The edit may have been made already.
    edit("invalidate", [context], Reach.TYPES, lambda: None)
