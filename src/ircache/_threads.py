"""Where each thread is building: its open `with` blocks, as the hooks report them."""

import threading
import weakref
from typing import Any, NamedTuple

from ._mlir.binding import Binding, Handle, bindings
from ._table import speedups

# Replaced whenever a call might go to another store than before. Until then, a cached function
# reuses the store that it last found.
epoch: list[object] = speedups.epoch if speedups else [None]


def advance() -> None:
    epoch[0] = object()


advance()


class Place(NamedTuple):
    binding: Binding
    context: Handle
    # False in a `with` that opened before the hooks went in, which will also close unheard.
    is_watched: bool


class Thread:
    def __init__(self) -> None:
        # What was entered, its binding, and the context that was then current.
        self.frames: list[tuple[Handle, Binding, Handle]] = []
        self.unwatched_context: int | None = None
        self.last_found: tuple[object, Any] = (None, None)
        self.disabled = 0
        self.editing = 0
        self.quiet = 0
        self.listening = False

    def place(self, wanted: Binding | None = None) -> Place | None:
        """The current context of a binding, or else of the innermost one."""
        for _, binding, context in reversed(self.frames):
            if wanted is None or binding is wanted:
                return Place(binding, context, True)
        for binding in [wanted] if wanted else list(bindings.values()):
            if (context := binding.Context.current) is not None:
                self.unwatched_context = id(context)
                return Place(binding, context, False)
        self.unwatched_context = None
        return None

    def entered_ips(self, context: Handle) -> list[Handle]:
        """The open `with InsertionPoint` blocks of a context, outermost first."""
        return [
            handle
            for handle, binding, inside in self.frames
            if inside is context and isinstance(handle, binding.InsertionPoint)
        ]

    def has_entered(self, ip: Handle) -> bool:
        return id(ip) in [id(frame[0]) for frame in self.frames]


_threads: set[weakref.ref[Thread]] = set()


def _thread_ended(reference: weakref.ref[Thread]) -> None:
    _threads.discard(reference)
    advance()  # The next thread may get the same identifier.


class _Local(threading.local):
    def __init__(self) -> None:
        self.thread = Thread()
        self.frames = self.thread.frames
        _threads.add(weakref.ref(self.thread, _thread_ended))


local = _Local()


def push(binding: Binding, handle: Handle) -> None:
    """Note an `__enter__`. This and `pop` have twins in `_c/frames.c`."""
    frames, context = local.frames, binding.Context.current
    if isinstance(handle, binding.InsertionPoint) or not (frames and frames[-1][2] is context):
        advance()
    frames.append((handle, binding, context))


def pop(binding: Binding, handle: Handle) -> bool:
    """Note an `__exit__`, and say whether calls may now go elsewhere.

    As MLIR does, drop the binding's top frame, whichever that is.
    """
    frames = local.frames
    for index in reversed(range(len(frames))):
        if frames[index][1] is binding:
            _, _, context = frames.pop(index)
            is_point = isinstance(handle, binding.InsertionPoint)
            if not is_point and frames and frames[-1][2] is context:
                return False
            break
    advance()
    return True


def current_contexts() -> set[int | None]:
    """The `id` of every context that some thread is in."""
    here = local.thread
    found: set[int | None] = {id(binding.Context.current) for binding in list(bindings.values())}
    for reference in _threads.copy():
        if thread := reference():
            found.update([id(frame[2]) for frame in thread.frames.copy()])
            if thread is not here or thread.frames:
                found.add(thread.unwatched_context)
    return found
