"""Where each thread is building: its open `with` blocks, as the hooks report them."""

import threading
import weakref
from typing import TypeAlias

from .._mlir import Binding, Handle, bindings
from .table import env_flag, speedups

# Replaced whenever a call might go to another store than before. Until then, a cached function
# reuses the store that it last found.
epoch: list[object] = speedups.epoch if speedups else [None]


def advance() -> None:
    epoch[0] = object()


advance()


# What a `with` entered, its binding, and the context that was then current. The first is None for a
# block that opened before the hooks went in, which will also close unheard.
Frame: TypeAlias = tuple[Handle | None, Binding, Handle]

_DISABLED_BY_ENVIRONMENT = env_flag("IRCACHE_DISABLE")
_CHECKING_BY_ENVIRONMENT = env_flag("IRCACHE_CHECK")


class Thread:
    __slots__ = (
        "__weakref__",
        "checking",
        "disabled",
        "editing",
        "frames",
        "listening",
        "quiet",
        "unwatched_context",
    )

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self.unwatched_context: int | None = None
        self.disabled = int(_DISABLED_BY_ENVIRONMENT)
        self.checking = int(_CHECKING_BY_ENVIRONMENT)
        self.editing: tuple[int, ...] = ()  # The `id` of each context.
        self.quiet = 0
        self.listening = False

    def innermost(self, wanted: Binding | None = None) -> Frame | None:
        """The innermost open block of a binding, or else of any."""
        for frame in reversed(self.frames):
            if wanted is None or frame[1] is wanted:
                return frame
        for binding in [wanted] if wanted else list(bindings.values()):
            if (context := binding.Context.current) is not None:
                self.unwatched_context = id(context)
                return None, binding, context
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
        for frame in reversed(self.frames):  # noqa: SIM110 (quicker than any)
            if frame[0] is ip:
                return True
        return False


_threads: set[weakref.ref[Thread]] = set()


def _thread_ended(reference: weakref.ref[Thread]) -> None:
    _threads.discard(reference)
    advance()  # The next thread may get the same identifier.


class _FirstUse:
    """Unlike an `__init__`, this serves a collection that starts while it runs."""

    def __get__(self, local: "_Local", owner: type) -> Thread:
        made = Thread()
        _threads.add(weakref.ref(made, _thread_ended))
        thread: Thread = vars(local).setdefault("thread", made)
        return thread


class _Local(threading.local):
    thread = _FirstUse()


local = _Local()


def push(binding: Binding, handle: Handle) -> None:
    """Note an `__enter__`. This and `pop` have twins in `_c/frames.c`."""
    frames, context = local.thread.frames, binding.Context.current
    if isinstance(handle, binding.InsertionPoint) or not (frames and frames[-1][2] is context):
        advance()
    frames.append((handle, binding, context))


def pop(binding: Binding, handle: Handle) -> Frame | None:
    """Note an `__exit__`, and give the frame that was left if calls may now go elsewhere.

    As MLIR does, drop the binding's top frame, whichever that is.
    """
    frames = local.thread.frames
    frame: Frame = None, binding, None
    for index in reversed(range(len(frames))):
        if frames[index][1] is binding:
            frame = frames.pop(index)
            is_point = isinstance(handle, binding.InsertionPoint)
            if not is_point and frames and frames[-1][2] is frame[2]:
                return None
            break
    advance()
    return frame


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
