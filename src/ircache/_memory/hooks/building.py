"""Where a running body builds, and who is told of the ops that it makes.

A handle inside a result may be dead, so it cannot be asked where it is. Instead, each insertion
point that a body enters or passes as `ip=` is noted in that body's `Footprint`.
"""

import contextlib
import operator
from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from ..._ir.binding import Binding, Handle
from ..._ir.scratch import is_private
from .effects import Emitted, judge_running_bodies, note_op
from .threads import all_threads, local

T = TypeVar("T")

_MAX_PLACES = 64

# This has what `scopes/visibility.py` has found in each block, by address. Any edit empties it.
seen_blocks: dict[int, Any] = {}
# The one item is the time spent on noting ops. A body would not take that without a cache.
noting_seconds = [0.0]


class Place(NamedTuple):
    """An insertion point that a body has built at, and whether its block was empty before."""

    ip: Handle
    was_empty: bool


class Footprint(Emitted):
    """Where one running body has built, and what it has edited.

    It has no `__init__`, so that the accelerator can make one without running Python code.
    """

    # The body has made an op at the current insertion point.
    built_here = False
    # The body may have built at insertion points that `places` lacks.
    built_anywhere = False
    # These are the insertion points that it has entered or passed as `ip=`, by their `id`.
    places: Mapping[int, Place] = MappingProxyType({})
    # These are the `id`s of the contexts whose IR it has changed. None stands for any context.
    edited: frozenset[int | None] = frozenset()
    # The body has moved or freed IR, which check mode could not undo.
    has_moved_ir = False

    def has_edited(self, context: Handle) -> bool:
        return None in self.edited or id(context) in self.edited

    def forget_places(self) -> None:
        self.built_anywhere, self.places = True, {}


class TrustedFootprint(Footprint):
    is_trusted = True


class DefiningFootprint(Footprint):
    may_define = True


def wrap_creator(original: Callable[..., Any], binding: Binding) -> Callable[..., Any]:
    """Wrap a function that makes ops. `c/wrappers.c` has a quicker version."""

    def create(*args: Any, **kwargs: Any) -> Any:
        thread = local.thread
        is_noted = thread.footprints and makes_op(original, args, kwargs)
        if is_noted:
            given = (*args, *kwargs.values())
            ips = (a for a in given if a is False or issubclass(type(a), binding.InsertionPoint))
            note_place(next(ips, None))
        if thread.interceptors:
            result = thread.interceptors[-1](original, *args, **kwargs)
        else:
            result = original(*args, **kwargs)
        if is_noted:
            start = perf_counter()
            note_op(args[0] if result is None else result)
            noting_seconds[0] += perf_counter() - start
        return result

    return create


def makes_op(creator: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """False for the form of `OpView.__init__` that wraps an op which exists."""
    return len(args) + len(kwargs) > 2 or not is_constructor(creator)


def is_constructor(creator: Callable[..., Any]) -> bool:
    return getattr(creator, "__name__", None) == "__init__"


def note_place(ip: Handle) -> None:
    """Note that the running bodies build at `ip`, which may be None or False, as `ip=` may."""
    if is_private():
        return
    place = None
    for body in reversed(local.thread.footprints):
        if body.built_anywhere or (body.built_here if ip is None else id(ip) in body.places):
            break  # The bodies further out know all that this one does.
        if ip is None:
            body.built_here = True
        elif ip is False or len(body.places) >= _MAX_PLACES:
            body.forget_places()
        else:
            place = place or Place(ip, _is_empty(ip))
            body.places = {**body.places, id(ip): place}


def _is_empty(ip: Handle) -> bool:
    try:
        return next(iter(ip.block.operations), None) is None
    except RuntimeError:  # The binding has disowned it.
        return False


class EditedFrame(tuple[Any, Any, Any]):
    """A `with` block that was open during an edit that no scope was told of."""

    __slots__ = ()


def note_edit(is_announced: bool, keeps_ops: bool) -> None:
    """Note that blocks are about to change, whether or not the scopes are told."""
    thread = local.thread
    if thread.footprints and not keeps_ops:
        judge_running_bodies()
    if not (thread.recordings and is_private()):  # What a check erases was never listed.
        seen_blocks.clear()
    if not (is_announced or is_private()):
        thread.frames[:] = map(EditedFrame, thread.frames)


def note_move() -> None:
    """Note that this thread's running bodies are about to move IR."""
    for body in local.thread.footprints:
        body.has_moved_ir = True
        body.forget_places()


def note_change(context_id: int | None) -> None:
    """Note that IR which a running body was given may change. None stands for any context."""
    for body in local.thread.footprints:
        body.edited |= {context_id}


def note_module(root: int) -> None:
    """Note that the running bodies have made a Module, so that its ops are none of the caller's."""
    for body in local.thread.footprints:
        body.note_own(root)


def note_free(context_id: int | None, root: int | None = None) -> None:
    """Note that IR may be freed, and release the handles that were noted while they are alive.

    `root` is the address of a Module that has been freed.
    """
    seen_blocks.clear()
    for thread in all_threads():
        is_inside = any(id(frame[2]) == context_id for frame in thread.frames.copy())
        if is_inside or thread is local.thread:
            for body in thread.footprints.copy():
                body.edited |= {context_id}
                body.has_moved_ir = True
                if root:
                    body.forget_module(root)
                if body.places:
                    body.forget_places()
            for recording in thread.recordings.copy():
                recording.give_up(context_id)


@contextlib.contextmanager
def without_effects() -> Iterator[None]:
    """Keep the ops of this block from counting as effects of the bodies that are running."""
    footprints = local.thread.footprints
    depth = len(footprints)
    try:
        footprints.append(TrustedFootprint())
        yield
    finally:
        del footprints[depth:]


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """Hide where this block builds from the bodies that are running."""
    footprints, interceptors = local.thread.footprints, local.thread.interceptors
    depths, barrier = (len(footprints), len(interceptors)), TrustedFootprint()
    barrier.built_anywhere = True
    try:
        footprints.append(barrier)
        if interceptors and interceptors[-1] is not refuse_op:
            interceptors.append(operator.call)
        yield
    finally:
        del footprints[depths[0] :], interceptors[depths[1] :]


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
