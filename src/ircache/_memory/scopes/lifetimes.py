"""When scopes end: with a `with` block or a Module, at a collection, and at exit."""

import contextlib
import functools
import gc
import sys
import weakref
from time import perf_counter

from ..._core.lock import advance, guard
from ..._core.metrics import count_wrapper_seconds
from ..._core.records import EvictionCause
from ..._ir.binding import Handle, address
from ..._ir.scratch import is_private
from ..hooks.building import note_free, note_module
from ..hooks.stack import current_contexts, has_entered, is_inside
from ..hooks.threads import local
from ..keys.hashers import forget_unused
from ..reads import release_values, restore_values
from .scopes import ContextScope, Scope, contexts, insertion_points, watched_modules

MAX_IDLE_CONTEXTS = 3  # One with all of IREE's dialects loaded takes about 3 MB.
MAX_UNENTERED = 16

_CLOSED = EvictionCause.SCOPE_CLOSED


@guard.exclusive
def close(scope: Scope) -> None:
    if scope.context is not None:  # `closed` is set first, so it may be only half closed.
        scope.close(_CLOSED)


def close_unentered(parent: ContextScope, keep: int) -> None:
    """Close the scopes that no `with` will end, but for the newest. It needs the guard."""
    unentered = [scope for scope in reversed(parent.insertion_points) if not scope.is_entered]
    for newer, scope in enumerate(unentered):
        if newer >= keep or scope.is_abandoned():
            scope.close(_CLOSED)


def close_idle_contexts(keep: int) -> None:
    """Close those that no thread is in, but for the ones left last. It needs the guard."""
    if len(contexts) > keep:
        current = current_contexts()
        idle = [scope for key, scope in contexts.items() if key not in current]
        for scope in idle[: max(len(idle) - keep, 0)]:
            scope.close(_CLOSED)


def left(handle: Handle, context: Handle | None) -> None:
    """Close what ends with a `with` block, in which `context` was current."""
    if not contexts:
        return
    start, thread = perf_counter(), local.thread
    if (scope := insertion_points.get(id(handle))) and not has_entered(thread, handle):
        close(scope)
    if not is_inside(thread, context) and id(context) in contexts and not is_private():
        _leave_context(id(context))
    count_wrapper_seconds(perf_counter() - start)


@guard.exclusive
def _leave_context(key: int) -> None:
    if key in contexts and key not in current_contexts():
        scope = contexts[key]
        del contexts[key]  # With `pop`, an interrupt after that call would lose the scope.
        contexts[key] = scope
        for inner in scope.insertion_points.copy():
            inner.close(_CLOSED)
        if scope.caches or scope.modules:
            close_idle_contexts(keep=MAX_IDLE_CONTEXTS)
        else:
            scope.close(_CLOSED)


def module_made(module: Handle, is_new: bool) -> None:
    key, root = id(module.context), address(module.operation)
    watched_modules[root] = weakref.ref(module, functools.partial(_module_freed, key, root))
    if is_new:
        note_module(root)
    if key in contexts:
        _close_abandoned(key)


@guard.exclusive
def _close_abandoned(key: int) -> None:
    if scope := contexts.get(key):
        close_unentered(scope, keep=MAX_UNENTERED)


def _module_freed(key: int, root: int, reference: weakref.ref[Handle]) -> None:
    try:
        _end_module(key, root, reference)
    finally:
        note_free(key, root)
        release_values(keeps_ir=False)
        restore_values()


@guard.exclusive
def _end_module(key: int, root: int, reference: weakref.ref[Handle]) -> None:
    if watched_modules.get(root) is reference:
        del watched_modules[root]
    if (scope := contexts.get(key)) and not sys.is_finalizing():
        for module in [module for module in scope.modules.values() if module.root == root]:
            module.close(_CLOSED)
        close_unentered(scope, keep=0)
        # An argument may have been one of its Values, and nothing can tell any more.
        for inner in scope.insertion_points:
            for stores in filter(None, [reference() for reference in list(inner.caches)]):
                if (store := stores.by_scope.get(inner)) and store.table.may_hold_foreign_ir:
                    stores.close(inner, EvictionCause.INVALIDATED, "the freeing of a Module")
        advance()


def on_collection(phase: str, info: dict[str, int]) -> None:
    # Handles hold their context through C++, so the collector cannot find these cycles itself.
    if phase == "start" and info["generation"] == 2:
        _close_all_idle()
        release_values()
    elif phase == "stop":
        restore_values()


@guard.exclusive
def _close_all_idle() -> None:
    close_idle_contexts(keep=0)
    for scope in contexts.values():
        close_unentered(scope, keep=MAX_UNENTERED)
    guard.defer(forget_unused)


@guard.exclusive
def on_exit() -> None:
    """Release every handle while the bindings still work."""
    with contextlib.suppress(ValueError):
        gc.callbacks.remove(on_collection)
    for scope in list(contexts.values()):
        scope.close(_CLOSED)
    watched_modules.clear()
