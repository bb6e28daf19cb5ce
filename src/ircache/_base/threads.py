"""What ircache knows of each thread, and the epoch."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

from .environment import env_flag

# The one item is replaced whenever a call might go to another store than before. Until then, a
# cached function reuses the store that it last found.
epoch = [object()]


def advance() -> None:
    epoch[0] = object()


class Thread:
    """One thread's state. The accelerator holds the three lists, so they are never replaced."""

    is_always_checking = env_flag("IRCACHE_CHECK")
    # Every thread starts with this, and counts its own `disabled()` blocks on top.
    disabled = int(env_flag("IRCACHE_DISABLE"))

    def __init__(self) -> None:
        # The number of open `checking()` blocks.
        self.checks = 0
        # The open `with` blocks. See `_mlir/stack.py`.
        self.frames: list[tuple[Any, Any, Any]] = []
        # Where each running body has built, and who is told of new ops. See `_mlir/building.py`.
        self.visited: list[dict[int, Any]] = []
        self.interceptors: list[Callable[..., Any]] = []
        # The ops that each body has made while it is being checked. See `_mlir/recording.py`.
        self.recordings: list[Any] = []
        # The `id` of the context that was entered before the wrappers went in, if there is one.
        self.unwatched_context: int | None = None
        # The `id` of each context that this thread is editing.
        self.editing: tuple[int, ...] = ()
        # Above zero while ircache edits IR that only it has seen.
        self.quiet = 0
        self.listening = False


_threads: set[weakref.ref[Thread]] = set()


def all_threads() -> list[Thread]:
    return [thread for reference in _threads.copy() if (thread := reference())]


def _thread_ended(reference: weakref.ref[Thread]) -> None:
    _threads.discard(reference)
    advance()  # The next thread may get the same identifier.


class _FirstUse:
    """Makes a thread's state. Unlike an `__init__`, it allows a collection to call in meanwhile."""

    def __get__(self, local: "_Local", owner: type) -> Thread:
        made = Thread()
        _threads.add(weakref.ref(made, _thread_ended))
        thread: Thread = vars(local).setdefault("thread", made)
        return thread


class _Local(threading.local):
    thread = _FirstUse()


local = _Local()
