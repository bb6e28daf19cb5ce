"""When scopes begin and end: on calls, `with` exits, edits, collections and at exit."""

import atexit
import contextlib
import functools
import gc
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from .._base import advance, current_contexts, guard, local, pop, push
from .._keys import context_of, forget_unused, quietly, rule_for
from .._mlir import Binding, Handle, Hooks, Observer, Reach, Role, address
from .._observe import Bypass, BypassReason, EvictionCause, ScopeKind
from .._stores import REENTRANT
from . import accelerator as _accelerator
from .scopes import ContextScope, PointScope, Scope, contexts, points, process, watched_modules

T = TypeVar("T")

MAX_IDLE_CONTEXTS = 3  # One with all of IREE's dialects loaded takes about 3 MB.
MAX_LOOSE_POINTS = 16

DISABLED = Bypass(BypassReason.DISABLED, "caching is turned off")
EDITING = Bypass(BypassReason.EDITING, "called while a pass, rewrite or other edit was running")

_CLOSED, _INVALIDATED = EvictionCause.SCOPE_CLOSED, EvictionCause.INVALIDATED
_NO_CONTEXT = object()
_being_edited: list[int] = []  # A driver's callbacks may run on MLIR's own threads.


def locate(
    kind: ScopeKind, binding: Binding | None, ip: Handle | None, context: Handle | None
) -> tuple[Scope, bool] | Bypass:
    """The narrowest scope that a call needs, and whether it stays so until the next epoch.

    `ip` and `context` are what the call was given, if anything.
    """
    thread = local.thread
    if thread.disabled:
        return DISABLED
    if thread.editing:
        return EDITING
    if guard.is_held() or guard.overdue:
        return REENTRANT
    is_stable = ip is None and context is None
    if ip is not None:
        known = points.get(id(ip))
        context = (known and known.context) or context_of(ip)
        if context is None:
            return Bypass(BypassReason.SCOPE_TOO_WIDE, "the binding has disowned this ip=")
        ip = None if kind == "context" else ip
    elif frame := thread.innermost(binding if context is None else rule_for(type(context)).binding):
        entered, binding, current = frame
        if context is None or context is current:
            context, is_stable = current, is_stable and entered is not None
            ip = None if kind == "context" else binding.current_ip()
    if context is None:
        return process, is_stable
    if id(context) in _being_edited:
        return EDITING

    if ip is None and (whole := contexts.get(id(context))) and not whole.closed:
        return whole, is_stable
    if (point := points.get(id(ip))) and not (point.is_loose or point.closed):
        return point, is_stable
    return _open(context, ip), is_stable


@contextlib.contextmanager
def peek(
    kind: ScopeKind, binding: Binding | None, ip: Handle | None, context: Handle | None
) -> Iterator[Scope | Bypass]:
    """As `locate`, but a scope that has to be opened pushes no other out, and is closed again."""
    known = {*contexts.copy().values(), *points.copy().values()}
    with quietly():
        found = locate(kind, binding, ip, context)
    home = found if isinstance(found, Bypass) else found[0]
    try:
        yield home
    finally:
        if isinstance(home, Scope) and (ip is not None or context is not None):
            for scope in (home, contexts.get(id(home.context))):
                if scope and scope not in known:
                    _close(scope)


@guard.locked
def _open(context: Handle, ip: Handle | None) -> Scope:
    parent = contexts.get(id(context)) or _open_context(context)
    return parent if ip is None else _open_point(parent, ip)


def _open_context(context: Handle) -> ContextScope:
    scope = ContextScope(context)
    if not local.thread.quiet:
        _close_idle_contexts(keep=MAX_IDLE_CONTEXTS)
    return scope


def _open_point(parent: ContextScope, ip: Handle) -> PointScope:
    is_loose = not local.thread.has_entered(ip)
    point = points.get(id(ip))
    if point is None:
        if is_loose and not local.thread.quiet:
            _close_loose_points(parent, keep=MAX_LOOSE_POINTS - 1)
        point = PointScope(parent, ip)
    point.is_loose &= is_loose
    return point


def _close_loose_points(parent: ContextScope, keep: int) -> None:
    for newer, point in enumerate([point for point in reversed(parent.points) if point.is_loose]):
        if newer >= keep or point.is_abandoned():
            point.close(_CLOSED)


def _close_idle_contexts(keep: int) -> None:
    if len(contexts) > keep:
        current = current_contexts()
        idle = [scope for key, scope in contexts.items() if key not in current]
        for scope in idle[: max(len(idle) - keep, 0)]:
            scope.close(_CLOSED)


@guard.exclusive
def _close(scope: Scope) -> None:
    if scope.context is not None:  # `closed` is set first, so it may be only half closed.
        scope.close(_CLOSED)


@guard.exclusive
def _leave_context(key: int) -> None:
    if key in contexts and key not in current_contexts():
        scope = contexts[key]
        del contexts[key]  # Not `pop`: an interrupt after that call would lose the scope.
        contexts[key] = scope
        for point in scope.points.copy():
            point.close(_CLOSED)
        if scope.tenants or scope.modules:
            _close_idle_contexts(keep=MAX_IDLE_CONTEXTS)
        else:
            scope.close(_CLOSED)


@guard.exclusive
def _end_stale_entries(context: Handle | None, reach: Reach) -> None:
    for scope in list(contexts.values()) if context is None else [contexts.get(id(context))]:
        if scope is None:
            continue
        if reach is Reach.TYPES:
            scope.close(_INVALIDATED)
            continue
        for point in scope.points:
            point.frees += reach is Reach.SYMBOLS
            point.empty(_INVALIDATED)
        if reach is Reach.SYMBOLS:
            for module in list(scope.modules.values()):
                module.close(_INVALIDATED)


@guard.exclusive
def _sweep_loose_points(key: int) -> None:
    if scope := contexts.get(key):
        _close_loose_points(scope, keep=MAX_LOOSE_POINTS)


@guard.exclusive
def _module_died(key: int, root: int, reference: weakref.ref[Handle]) -> None:
    if watched_modules.get(root) is reference:
        del watched_modules[root]
    if (scope := contexts.get(key)) and not sys.is_finalizing():
        for module in [module for module in scope.modules.values() if module.root == root]:
            module.close(_CLOSED)
        _close_loose_points(scope, keep=0)
        # An argument may have been one of its Values, and nothing can tell any more.
        for point in scope.points:
            point.frees += 1
            point.empty_where_keyed_on_ir(_INVALIDATED)


@guard.exclusive
def _collect() -> None:
    _close_idle_contexts(keep=0)
    for scope in contexts.values():
        _close_loose_points(scope, keep=MAX_LOOSE_POINTS)
    guard.defer(forget_unused)


def _on_gc(phase: str, info: dict[str, int]) -> None:
    # Handles hold their context through C++, so the collector cannot find these cycles itself.
    if phase == "start" and info["generation"] == 2:
        _collect()


@guard.exclusive
def _on_exit() -> None:
    """Release every handle while the bindings still work."""
    with contextlib.suppress(ValueError):
        gc.callbacks.remove(_on_gc)
    for scope in list(contexts.values()):
        scope.close(_CLOSED)
    watched_modules.clear()


def _exited(binding: Binding, handle: Handle) -> None:
    if (frame := pop(binding, handle)) and contexts:
        _left(handle, frame[2])


def _left(handle: Handle, context: Handle | None) -> None:
    """Close what ends with a `with` block, in which `context` was current."""
    thread = local.thread
    if (point := points.get(id(handle))) and not thread.has_entered(handle):
        _close(point)
    is_still_inside = thread.frames and thread.frames[-1][2] is context
    if not is_still_inside and id(context) in contexts and not thread.quiet:
        _leave_context(id(context))


def _module_made(module: Handle) -> None:
    key, root = id(module.context), address(module.operation)
    watched_modules[root] = weakref.ref(module, functools.partial(_module_died, key, root))
    if key in contexts:
        _sweep_loose_points(key)


def _edit(method: str, subjects: Sequence[Any], reach: Reach, apply: Callable[[], T]) -> T:
    """End what an edit may make stale, and then apply it with this context's caches off."""
    thread = local.thread
    if thread.quiet:
        return apply()
    context = None
    try:
        for subject in subjects:
            if (context := context_of(subject)) is not None:
                break
    except RecursionError:
        raise
    except RuntimeError:  # A dead handle, which the binding will refuse too.
        context = _NO_CONTEXT
    key, outer = id(context), thread.editing
    thread.editing = (*outer, key)
    try:
        _being_edited.append(key)
        advance()
        if context is None or key in contexts:
            _end_stale_entries(context, reach)
        return apply()
    finally:
        thread.editing = outer
        _being_edited.remove(key)


def _forget_other_threads_edits() -> None:
    _being_edited[:] = local.thread.editing


def invalidate(context: Handle | None = None) -> None:
    """End the entries of `context`, or of every context, around an edit made from native code.

    Call it before the edit where you can, so that handles are released while their IR is alive.
    """
    if context is not None and rule_for(type(context)).role is not Role.CONTEXT:
        raise TypeError(f"context must be an MLIR Context or None, not {type(context).__name__}")
    _edit("invalidate", [context], Reach.TYPES, lambda: None)


@contextlib.contextmanager
def disabled() -> Iterator[None]:
    """Make this thread's calls skip every cache. Entries stay as they are."""
    thread = local.thread
    thread.disabled += 1
    try:
        advance()
        yield
    finally:
        thread.disabled -= 1


_frame_hook = _accelerator.connect(_being_edited, _left)
hooks = Hooks(Observer(push, _exited, _module_made, _edit, contexts, _frame_hook))
hooks.install()
gc.callbacks.append(_on_gc)
atexit.register(_on_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads_edits)
