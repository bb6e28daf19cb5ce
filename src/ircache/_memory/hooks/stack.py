"""Each thread's open `with` blocks, copied from the binding since asking it is slow.

`c/wrappers.c` has quicker versions of the two wrappers.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from ..._core.lock import advance
from ..._ir.binding import Binding, Handle, bindings
from .building import EditedFrame, note_place
from .threads import Thread, all_threads, local

# A frame has what a `with` entered, its binding, and the context that was then current. The first
# is None for a block that opened before the binding was wrapped. ircache is not told when it ends.
Frame: TypeAlias = tuple[Handle | None, Binding, Handle]
# It takes what was entered, and the context that was current in the block.
OnLeave: TypeAlias = Callable[[Handle, Handle | None], None]


def wrap_enter(original: Callable[..., Any], binding: Binding, is_ip: bool) -> Callable[..., Any]:
    def enter(handle: Handle, /) -> Any:
        result = original(handle)
        thread, context = local.thread, binding.Context.current
        if is_ip or not is_inside(thread, context):
            advance()
        thread.frames.append((handle, binding, context))
        if is_ip and thread.footprints:
            note_place(handle)
        return result

    return enter


def wrap_exit(
    original: Callable[..., Any], binding: Binding, is_ip: bool, on_leave: OnLeave
) -> Callable[..., Any]:
    """`on_leave` is called if the thread's calls may go to another scope after the block."""

    def exit(handle: Handle, /, *args: Any, **kwargs: Any) -> Any:
        result = original(handle, *args, **kwargs)
        thread, context = local.thread, None
        # MLIR drops the binding's top frame, whichever handle that is for.
        for index in reversed(range(len(thread.frames))):
            if thread.frames[index][1] is binding:
                context = thread.frames.pop(index)[2]
                break
        if is_ip or not is_inside(thread, context):
            advance()
            on_leave(handle, context)
        return result

    return exit


def is_inside(thread: Thread, context: Handle | None) -> bool:
    """Whether `context` is current in the thread's innermost block."""
    return bool(thread.frames) and thread.frames[-1][2] is context


def innermost_frame(thread: Thread, wanted: Binding | None = None) -> Frame | None:
    """The innermost open block of a binding, or else of any."""
    for handle, binding, context in reversed(thread.frames):
        if wanted is None or binding is wanted:
            return handle, binding, context
    for binding in [wanted] if wanted else list(bindings.values()):
        if (context := binding.Context.current) is not None:
            thread.unwatched_context = id(context)
            return None, binding, context
    thread.unwatched_context = None
    return None


def entered_ips(thread: Thread, context: Handle) -> list[Handle]:
    """The open `with InsertionPoint` blocks of a context, the outermost first."""
    return [
        handle
        for handle, binding, inside in thread.frames
        if inside is context and isinstance(handle, binding.InsertionPoint)
    ]


def has_entered(thread: Thread, ip: Handle) -> bool:
    for frame in reversed(thread.frames):  # noqa: SIM110 (`any` takes twice as long.)
        if frame[0] is ip:
            return True
    return False


def may_be_erased(thread: Thread, ip: Handle) -> bool:
    """Whether an entered insertion point's block may have been erased with no scope told."""
    return any(frame[0] is ip and type(frame) is EditedFrame for frame in thread.frames)


def current_contexts() -> set[int | None]:
    """The `id` of every context that some thread is in."""
    found: set[int | None] = {id(binding.Context.current) for binding in list(bindings.values())}
    for thread in all_threads():
        found.update([id(frame[2]) for frame in thread.frames.copy()])
        if thread is not local.thread or thread.frames:
            found.add(thread.unwatched_context)
    return found
