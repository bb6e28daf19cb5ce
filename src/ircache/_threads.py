"""Where each thread is building: its open `with` blocks, as the hooks report them."""

import threading
import weakref

from ._mlir.binding import Binding, Handle, bindings

# Replaced whenever a call might go to another store than before. Until then, a cached function
# reuses the store that it last found.
epoch = [object()]


def advance() -> None:
    epoch[0] = object()


_UNASKED = object()


class Place:
    """A context, and the insertion point that is active in it, if any."""

    __slots__ = ("_ip", "binding", "context", "is_watched")

    def __init__(
        self, binding: Binding, context: Handle, ip: Handle = _UNASKED, *, is_watched: bool = True
    ) -> None:
        self.binding = binding
        self.context = context
        self._ip = ip
        # False in a `with` that opened before the hooks went in, which will also close unheard.
        self.is_watched = is_watched

    @property
    def ip(self) -> Handle | None:
        if self._ip is _UNASKED:  # Slow when there is none, so put off until a cache needs it.
            self._ip = self.binding.current_ip()
        return self._ip


class Thread:
    def __init__(self) -> None:
        self.frames: list[tuple[Handle, Place]] = []
        self.unwatched_context: int | None = None
        self.disabled = 0
        self.editing = 0
        self.quiet = 0
        self.listening = False

    def push(self, binding: Binding, handle: Handle) -> None:
        context = binding.Context.current
        frames = self.frames
        if isinstance(handle, binding.ir.InsertionPoint):
            place = Place(binding, context, handle)
        elif frames and frames[-1][1].context is context:
            frames.append((handle, frames[-1][1]))
            return
        else:
            place = Place(binding, context)
        frames.append((handle, place))
        advance()

    def pop(self, binding: Binding) -> Place | None:
        """Drop the binding's top frame, as MLIR does. Return its place if that is now left."""
        frames = self.frames
        index = len(frames) - 1
        while index >= 0 and frames[index][1].binding is not binding:
            index -= 1
        place = frames.pop(index)[1] if index >= 0 else None
        if frames and frames[-1][1] is place:
            return None
        advance()
        return place

    def place(self, binding: Binding | None = None) -> Place | None:
        """Where `binding`, or else the innermost one, would build now."""
        for _, place in reversed(self.frames):
            if binding is None or place.binding is binding:
                return place
        for candidate in [binding] if binding else list(bindings.values()):
            if (context := candidate.Context.current) is not None:
                self.unwatched_context = id(context)
                return Place(candidate, context, is_watched=False)
        self.unwatched_context = None
        return None

    def has_entered(self, ip: Handle) -> bool:
        return any(handle is ip for handle, _ in self.frames)

    def entered_ips(self, context: Handle) -> list[Handle]:
        """The open `with InsertionPoint` blocks of a context, outermost first."""
        return [
            handle
            for handle, place in self.frames
            if place.context is context and isinstance(handle, place.binding.ir.InsertionPoint)
        ]


_threads: set[weakref.ref[Thread]] = set()


def _thread_ended(reference: weakref.ref[Thread]) -> None:
    _threads.discard(reference)
    advance()  # The next thread may get the same identifier.


class _Local(threading.local):
    def __init__(self) -> None:
        self.thread = Thread()
        _threads.add(weakref.ref(self.thread, _thread_ended))


local = _Local()


def current_contexts() -> set[int | None]:
    """The `id` of every context that some thread is in."""
    here = local.thread
    found: set[int | None] = {id(binding.Context.current) for binding in list(bindings.values())}
    for reference in _threads.copy():
        if thread := reference():
            found.update(id(place.context) for _, place in thread.frames.copy())
            if thread is not here or thread.frames:
                found.add(thread.unwatched_context)
    return found
