"""Seeing which Python code a body runs, beside any debugger, profiler or coverage tool."""

import contextlib
import sys
import threading
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any, Protocol

from ..overhead import count_call


class Listener(Protocol):
    """A recording, as far as this module knows it."""

    # This has the `id` of each code object that it has been told of.
    seen: dict[int, CodeType]

    def started(self, frame: FrameType) -> None: ...

    def refuse(self, problem: str) -> None: ...


class _Thread(threading.local):
    # These are the recordings that this thread's work belongs to, the innermost last.
    recordings: tuple[Any, ...] = ()


thread = _Thread()
# These are the recordings of all threads.
active: list[Listener] = []


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Keep ircache's own work, or a log handler's, out of this thread's recordings."""
    recordings, thread.recordings = thread.recordings, ()
    try:
        yield
    finally:
        thread.recordings = recordings


def _tell(frame: FrameType) -> None:
    recordings, thread.recordings = thread.recordings, ()
    try:
        for recording in recordings:
            if id(frame.f_code) not in recording.seen:
                try:
                    recording.started(frame)
                except Exception as error:  # The body must go on, as it would without a cache.
                    recording.refuse(f"what it read could not be recorded: {error!r}")
    finally:
        thread.recordings = recordings


def _on_trace(frame: FrameType, event: str, argument: object) -> None:
    count_call()
    recordings = thread.recordings
    if recordings and event == "call" and id(frame.f_code) not in recordings[-1].seen:
        _tell(frame)


def _on_start(code: CodeType, offset: int) -> object:
    if thread.recordings:
        _tell(sys._getframe(1))
    is_known = all(id(code) in recording.seen for recording in active)
    return _monitoring.DISABLE if is_known else None


_monitoring: Any = getattr(sys, "monitoring", None)
# Python has set no use for these two of its six slots.
_FREE_TOOLS = (3, 4)
_tool: int | None = None


def start_monitoring() -> None:
    """Have `sys.monitoring` report each code object once more. The caller holds the hooks' lock."""
    global _tool
    if _monitoring and _tool is None:
        _tool = next((tool for tool in _FREE_TOOLS if _monitoring.get_tool(tool) is None), None)
        if _tool is not None:
            _monitoring.use_tool_id(_tool, "ircache")
            _monitoring.register_callback(_tool, _monitoring.events.PY_START, _on_start)
            _monitoring.set_events(_tool, _monitoring.events.PY_START)
    if _tool is not None:
        _monitoring.restart_events()


def stop_monitoring() -> None:
    global _tool
    if _tool is not None:
        _monitoring.set_events(_tool, 0)
        _monitoring.free_tool_id(_tool)
        _tool = None


@contextlib.contextmanager
def recording_thread(recordings: Sequence[Listener]) -> Iterator[None]:
    """Tell these recordings of the code that this thread runs inside the block."""
    # Without `sys.monitoring`, a thread has two hooks. Another tool may hold one of them.
    hooks = (
        [(sys.gettrace, sys.settrace), (sys.getprofile, sys.setprofile)] if _tool is None else []
    )
    is_hooked = any(get() is _on_trace for get, _ in hooks)
    free = None if is_hooked else next(((get, put) for get, put in hooks if get() is None), None)
    outer = thread.recordings
    try:
        thread.recordings = tuple(recordings)
        if free:
            free[1](_on_trace)
        _check(recordings)
        yield
        _check(recordings)
    finally:
        thread.recordings = outer
        if free and free[0]() is _on_trace:
            free[1](None)


def _probe() -> None:
    """Do nothing, but be seen to start."""


def _check(recordings: Sequence[Listener]) -> None:
    """A debugger can take the hook, and nothing is traced at its prompt."""
    code = _probe.__code__.replace()
    FunctionType(code, globals())()
    for recording in recordings:
        if id(code) not in recording.seen:
            recording.refuse("other tools hold the hooks through which ircache sees what code runs")
