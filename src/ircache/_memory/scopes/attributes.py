"""Ending the entries that may depend on an operation, before one of its attributes is set.

That frees nothing, so every entry that cannot depend on the operation stays.
"""

from time import perf_counter

from ..._core.lock import guard
from ..._core.metrics import count_wrapper_seconds
from ..._core.records import EvictionCause
from ..._ir.binding import MODULE_OPS, Binding, Handle, address, ancestors, owner_of, symbol_name
from ..._ir.blocks import ops_before
from ..._ir.scratch import is_private
from ..._ir.uses import contents_of, dependents_of
from ..hooks.building import note_change
from .edits import evict
from .index import addresses_in_key
from .scopes import ContextScope, ModuleScope, Scope, contexts


def set_attribute(method: str, binding: Binding, op: Handle, name: str, is_new: bool) -> None:
    start, key = perf_counter(), id(op.context)
    if is_private() or not (parent := contexts.get(key)):
        return
    if not is_new:
        note_change(key)
    kept: list[Scope] = [scope for scope in parent.insertion_points.copy() if scope.caches]
    if parent.modules:
        kept += _module_scopes_kept(parent, binding, op, name, is_new, method)
    if kept:
        _end_dependents(kept, binding, op, is_new, method)
    count_wrapper_seconds(perf_counter() - start)


def _end_dependents(
    scopes: list[Scope], binding: Binding, op: Handle, is_new: bool, method: str
) -> None:
    inside: set[int] | None = set()
    # A body may have read the attributes of the operations around its insertion point.
    if len(op.regions) and _is_being_built(binding, op):
        # It keeps growing, so searching it each time would cost more than all the entries save.
        for scope in scopes:
            if not isinstance(scope, ModuleScope):
                _empty(scope, method)
        if not (scopes := [scope for scope in scopes if isinstance(scope, ModuleScope)]):
            return
        if op.name in MODULE_OPS and not is_new:
            inside = None
    elif len(op.regions):
        inside = contents_of(binding.ir, op)
    dependents = dependents_of(binding.ir, op)
    for scope in scopes:
        ip = getattr(scope, "ip", None)
        if is_new and ip is None:
            _end_given(scope, dependents or {address(op)}, method)
        elif dependents is None or inside is None or (inside and _is_in(ip, inside)):
            _empty(scope, method)
        else:
            _end_holding(scope, dependents | inside, op, is_new, method)


def _end_holding(scope: Scope, addresses: set[int], op: Handle, is_new: bool, method: str) -> None:
    for store, index in scope.indexed_stores():
        if not index.may_list(addresses):
            continue
        evict(store, index.entries_holding(addresses), method)
        # A builder holds the function that it is filling, whatever its bodies read.
        around = set(map(address, ancestors(op)[1:]))
        wrapping = index.entries_wrapping(addresses - around)
        if wrapping and not (is_new and _is_newest(op, getattr(scope, "ip", None))):
            evict(store, wrapping, method)


def _end_given(scope: Scope, addresses: set[int], method: str) -> None:
    """A new attribute leaves a symbol what it was, and a miss might define that symbol again."""
    for store, index in scope.indexed_stores():
        entries = index.entries_holding(addresses)
        evict(store, [entry for entry in entries if addresses & addresses_in_key(entry)], method)


def _is_newest(op: Handle, ip: Handle | None) -> bool:
    """No body that has built at `ip` can have been given the op that comes last there."""
    before = None if ip is None else ops_before(ip)
    return next(map(address, before or ()), None) == address(op)


def _is_in(ip: Handle | None, blocks: set[int]) -> bool:
    try:
        return ip is not None and hash(ip.block) in blocks
    except RuntimeError:  # The binding has disowned it.
        return True


def _module_scopes_kept(
    parent: ContextScope, binding: Binding, op: Handle, name: str, is_new: bool, method: str
) -> list[Scope]:
    """Their entries may stand for a symbol by its name alone, which no search would find."""
    chain = ancestors(op)
    kept: list[Scope] = []
    addresses = list(map(address, chain))
    for scope in list(parent.modules.values()):
        if scope.root != addresses[-1]:
            continue
        depth = addresses.index(scope.address) if scope.address in addresses else 0
        symbol = chain[depth - 1] if depth else None
        if name == "sym_name" and depth == 1 and not is_new:
            is_stale = True
        elif scope.is_for_outline:
            is_stale = symbol is not None and bool(scope.symbols.get(symbol_name(symbol) or ""))
        else:
            is_stale = not is_new and not (symbol is not None and _is_being_built(binding, symbol))
        if is_stale:
            _close(scope, method)
        elif not scope.is_for_outline:
            kept.append(scope)
    return kept


def _is_being_built(binding: Binding, symbol: Handle) -> bool:
    ip = binding.current_ip()
    return ip is not None and address(symbol) in map(address, ancestors(owner_of(ip)))


@guard.exclusive
def _empty(scope: Scope, by: str) -> None:
    scope.empty(EvictionCause.INVALIDATED, by)


@guard.exclusive
def _close(scope: ModuleScope, by: str) -> None:
    if scope.context is not None:
        scope.close(EvictionCause.INVALIDATED, by)
