"""Where a running body builds, and who is told of the ops that it makes.

A handle inside a result may be dead, so it cannot be asked where it is. Instead, each insertion
point that a body enters or passes as `ip=` is noted in that body's `Visits`.
"""

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias, TypeVar

from .._base import all_threads, local
from .binding import Binding, Handle

T = TypeVar("T")

# Every op that Python code makes goes through one of these.
OP_CREATORS = (
    ("Operation", "create"),
    ("OpView", "__init__"),
    ("OpView", "build_generic"),
    ("_OperationBase", "clone"),
)
_MAX_VISITS = 64

# What `visibility.py` has found in each block, by its address. Any edit or free empties it.
seen_blocks: dict[int, Any] = {}

# These keys in `Visits` say that the body may have built anywhere, that it has made an op at the
# current insertion point, that it has edited IR of an unknown context, and that it has moved or
# freed IR.
ANYWHERE, HERE, EDITED, RESHAPED = range(4)


class Visit(NamedTuple):
    ip: Handle
    was_empty: bool


# A thread has one for each body that is running. The `id` of an insertion point maps to its Visit.
# The `id` of a context is a key once IR of that context has been edited or freed.
Visits: TypeAlias = dict[int, Visit | None]


def wrap_creator(original: Callable[..., Any], binding: Binding) -> Callable[..., Any]:
    """It has a quicker twin in `_c/wrappers.c`."""

    def create(*args: Any, **kwargs: Any) -> Any:
        thread = local.thread
        if thread.visited and makes_op(original, args, kwargs):
            given = (*args, *kwargs.values())
            ips = (a for a in given if a is False or issubclass(type(a), binding.InsertionPoint))
            visit(next(ips, None))
        if thread.interceptors:
            return thread.interceptors[-1](original, *args, **kwargs)
        return original(*args, **kwargs)

    return create


def makes_op(creator: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """False for the form of `OpView.__init__` that wraps an op which exists."""
    return len(args) + len(kwargs) > 2 or not is_constructor(creator)


def is_constructor(creator: Callable[..., Any]) -> bool:
    return getattr(creator, "__name__", None) == "__init__"


def visit(ip: Handle) -> None:
    """Note that the running bodies build at `ip`, which may be None or False, as `ip=` may."""
    thread, key, found = local.thread, HERE if ip is None else id(ip), None
    if thread.quiet:
        return
    for visits in reversed(thread.visited):
        if key in visits or ANYWHERE in visits:
            break  # The bodies further out know all that this one does.
        if ip is None:
            visits[HERE] = None
        elif ip is False or len(visits) >= _MAX_VISITS:
            _lose_track(visits)
        else:
            visits[key] = found = found or Visit(ip, _is_empty(ip))


def _is_empty(ip: Handle) -> bool:
    try:
        return next(iter(ip.block.operations), None) is None
    except RuntimeError:  # The binding has disowned it.
        return False


def _lose_track(visits: Visits) -> None:
    visits[ANYWHERE] = None
    for key, found in visits.copy().items():
        if found:
            visits.pop(key, None)


class EditedFrame(tuple[Any, Any, Any]):
    """A `with` block that was open during an edit that no scope was told of."""

    __slots__ = ()


def note_edit(is_announced: bool) -> None:
    """Note that blocks are about to change, whether or not the scopes are told."""
    thread = local.thread
    if not (thread.quiet and thread.recordings):  # What a check erases was never listed.
        seen_blocks.clear()
    if not (is_announced or thread.quiet):
        thread.frames[:] = map(EditedFrame, thread.frames)


def note_move() -> None:
    """Note that this thread's running bodies are about to move IR."""
    for visits in local.thread.visited:
        visits[RESHAPED] = None
        _lose_track(visits)


def note_change(context_id: int | None) -> None:
    """Note that IR which a running body was given may change. None stands for any context."""
    for visits in local.thread.visited:
        visits[context_id or EDITED] = None


def note_free(context_id: int | None) -> None:
    """Note that IR may be freed, and release the handles that were noted while they are alive."""
    seen_blocks.clear()
    for thread in all_threads():
        is_inside = any(id(frame[2]) == context_id for frame in thread.frames.copy())
        if is_inside or thread is local.thread:
            for visits in thread.visited.copy():
                visits[context_id or EDITED] = visits[RESHAPED] = None
                if any(visits.copy().values()):
                    _lose_track(visits)
            for recording in thread.recordings.copy():
                recording.give_up(context_id)


def was_edited(visits: Visits, context: Handle) -> bool:
    return EDITED in visits or id(context) in visits


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """Hide where this block builds from the bodies that are running."""
    visited, interceptors = local.thread.visited, local.thread.interceptors
    depths = len(visited), len(interceptors)
    try:
        visited.append({ANYWHERE: None})
        if interceptors and interceptors[-1] is not refuse_op:
            interceptors.append(operator.call)
        yield
    finally:
        del visited[depths[0] :], interceptors[depths[1] :]


class EmitsIR(BaseException):
    """Code that had to leave no IR tried to make an op. `except Exception` must not swallow it."""


def refuse_op(creator: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not makes_op(creator, args, kwargs):
        return creator(*args, **kwargs)
    raise EmitsIR


def without_ops(function: Callable[..., T], *args: object) -> T:
    """Call `function`, and stop it with `EmitsIR` before it makes an op."""
    interceptors = local.thread.interceptors
    depth = len(interceptors)
    try:
        interceptors.append(refuse_op)
        return function(*args)
    finally:
        del interceptors[depth:]
