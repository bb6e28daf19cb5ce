"""Finding the scope of a call, and opening it."""

import contextlib
from collections.abc import Iterator

from ..._core.lock import guard
from ..._core.records import Bypass, BypassReason, ScopeKind
from ..._core.switches import DISABLED, is_disabled
from ..._ir.binding import Binding, Handle
from ..hooks.stack import has_entered, innermost_frame
from ..hooks.threads import local
from ..keys.rules import context_of, rule_for
from ..store import REENTRANT
from .lifetimes import (
    MAX_IDLE_CONTEXTS,
    MAX_UNENTERED,
    close,
    close_idle_contexts,
    close_unentered,
)
from .scopes import ContextScope, InsertionPointScope, Scope, contexts, insertion_points, process

_EDITING = Bypass(BypassReason.EDITING, "called while a pass, rewrite or other edit was running")
_DISOWNED = Bypass(BypassReason.SCOPE_TOO_WIDE, "the binding has disowned this ip=")

# The `id` of each context that is being edited. An edit's callbacks may run on MLIR's own threads.
being_edited: list[int] = []


def locate(
    kind: ScopeKind,
    binding: Binding | None,
    ip: Handle | None,
    context: Handle | None,
    *,
    makes_room: bool = True,
) -> tuple[Scope, bool] | Bypass:
    """The narrowest scope that a call needs, and whether it stays so until the next epoch.

    `ip` and `context` are what the call was given, if anything. With `makes_room`, opening a scope
    closes the oldest idle one if there are too many.
    """
    thread = local.thread
    if is_disabled():
        return DISABLED
    if thread.editing:
        return _EDITING
    if guard.is_held():
        return REENTRANT
    if guard.pending:
        guard.finish_pending()
    is_stable = ip is None and context is None
    if ip is not None:
        known = insertion_points.get(id(ip))
        context = (known and known.context) or context_of(ip)
        if context is None:
            return _DISOWNED
        ip = None if kind == "context" else ip
    else:
        wanted = binding if context is None else rule_for(type(context)).binding
        if (frame := innermost_frame(thread, wanted)) and (context is None or context is frame[2]):
            entered, binding, context = frame
            is_stable = is_stable and entered is not None
            if kind != "context":
                ip = entered if type(entered) is binding.InsertionPoint else binding.current_ip()
    if context is None:
        return process, is_stable
    if id(context) in being_edited:
        return _EDITING

    if ip is None and (whole := contexts.get(id(context))) and not whole.closed:
        return whole, is_stable
    if (scope := insertion_points.get(id(ip))) and scope.is_entered and not scope.closed:
        return scope, is_stable
    return open_scope(context, ip, makes_room), is_stable


@contextlib.contextmanager
def peek(
    kind: ScopeKind, binding: Binding | None, ip: Handle | None, context: Handle | None
) -> Iterator[Scope | Bypass]:
    """As `locate`, but a scope that has to be opened pushes no other out, and is closed again."""
    known = {*contexts.copy().values(), *insertion_points.copy().values()}
    found = locate(kind, binding, ip, context, makes_room=False)
    narrowest = found if isinstance(found, Bypass) else found[0]
    try:
        yield narrowest
    finally:
        if isinstance(narrowest, Scope) and (ip is not None or context is not None):
            for scope in (narrowest, contexts.get(id(narrowest.context))):
                if scope and scope not in known:
                    close(scope)


@guard.locked
def open_scope(context: Handle, ip: Handle | None, makes_room: bool = True) -> Scope:
    thread = local.thread
    parent = contexts.get(id(context))
    if parent is None:
        parent = ContextScope(context)
        if makes_room:
            close_idle_contexts(keep=MAX_IDLE_CONTEXTS)
    if ip is None:
        return parent
    is_entered = has_entered(thread, ip)
    scope = insertion_points.get(id(ip))
    if scope is None:
        if makes_room and not is_entered:
            close_unentered(parent, keep=MAX_UNENTERED - 1)
        scope = InsertionPointScope(parent, ip)
    scope.is_entered |= is_entered
    return scope
