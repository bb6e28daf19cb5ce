"""What the wrappers know of each thread."""

import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._core.lock import advance

if TYPE_CHECKING:
    from .building import Footprint


class Thread:
    """One thread's state. The accelerator holds the first three lists, so they must stay."""

    def __init__(self) -> None:
        # These are the open `with` blocks, which `stack.py` describes.
        self.frames: list[tuple[Any, Any, Any]] = []
        # There is one for each body that is running, the innermost last.
        self.footprints: list[Footprint] = []
        # The last one is called in place of each function that makes an op.
        self.interceptors: list[Callable[..., Any]] = []
        # Each has the ops that a body has made while it is being checked.
        self.recordings: list[Any] = []
        # This is the `id` of the context that was entered before the binding was wrapped, if any.
        self.unwatched_context: int | None = None
        # These are the `id`s of the contexts that this thread is editing.
        self.editing: tuple[int, ...] = ()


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
