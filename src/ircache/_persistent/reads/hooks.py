"""Intercepting the standard library's functions that reach outside the process.

They are replaced only while a body is being recorded. An audit hook would miss `os.environ` and
`os.stat`, and could never be removed, so it would slow the rest of the program.
"""

import contextlib
import functools
import io
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from ..._core import events
from ..._core.imports import after_import
from . import tracing

# This has each function's module, the path to it from there, and the recording's method for it.
_INTERCEPTED = """
    builtins open open; io open open; io open_code open; os open open_descriptor
    os stat status; os lstat status; os access probe; os listdir listing; os scandir listing
    os mkdir make_folder; os rename move; os replace move; os link link; os symlink link
    os remove remove; os unlink remove; os getcwd working_folder; os readlink link_target
    os _Environ.__getitem__ variable; os _Environ.__iter__ all_variables
    os putenv set_variable; os unsetenv set_variable
    subprocess Popen._execute_child program; os system shell; shutil which find_program
    os posix_spawn spawn; os posix_spawnp spawn; os fork fork; os forkpty fork
    multiprocessing.process BaseProcess.start fork
    concurrent.futures.process ProcessPoolExecutor.submit fork
    multiprocessing.pool Pool._check_running use_pool
    queue Queue.put hand_over; asyncio.base_events BaseEventLoop.call_soon_threadsafe hand_over
    logging Logger.isEnabledFor logger_level; logging Logger.getEffectiveLevel logger_level
    importlib import_module import_module; _frozen_importlib_external FileLoader.get_data load
"""


class _Interceptor:
    """Stands in for a function. It equals that, since `os.supports_fd` is a set of functions."""

    def __init__(self, original: Any, around: Callable[..., Any]) -> None:
        self._around = around
        functools.update_wrapper(self, original, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        original = vars(self)["__wrapped__"]
        # In any thread, `_warn` has to make up for this frame.
        if not tracing.thread.recordings and self._around is not _warn:
            return original(*args, **kwargs)
        return self._around(original, *args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_method = instance is not None and type(vars(self)["__wrapped__"]) is FunctionType
        return MethodType(self, instance) if is_method else self

    def __eq__(self, other: object) -> bool:
        return other is self or other is vars(self)["__wrapped__"]

    def __hash__(self) -> int:
        return hash(vars(self)["__wrapped__"])

    def __reduce__(self) -> str:
        return str(vars(self)["__name__"])


@contextlib.contextmanager
def _told(method: str, frame: FrameType | None, /, *args: Any, **kwargs: Any) -> Iterator[None]:
    """Tell this thread's recordings of the call that the block makes."""
    recordings = tracing.thread.recordings
    with tracing.suspended():
        errors = [recording.intercept(method, frame, args, kwargs) for recording in recordings]
    yield
    # The call has not failed, so it was not its arguments that could not be understood.
    for recording, error in zip(recordings, errors, strict=True):
        if error:
            recording.refuse(error)


def _telling(method: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _told(method, sys._getframe(2), *args, **kwargs):
        return original(*args, **kwargs)


def _make_path(original: Any, /, *args: Any) -> Any:
    path, frame = original(*args), sys._getframe(2)
    if not tracing.thread.recordings[-1].origins.of(frame.f_globals).is_library:
        with _told("made_path", frame, path):
            pass
    return path


def _unrecorded(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with tracing.suspended():
        return original(*args, **kwargs)


def _for_recordings(work: Callable[..., Any]) -> Callable[..., Any]:
    """Make work that another thread will do count for this thread's recordings."""
    recordings = tracing.thread.recordings

    def run(*args: Any, **kwargs: Any) -> Any:
        with tracing.recording_thread([each for each in recordings if each in tracing.active]):
            return work(*args, **kwargs)

    return run


def _start_thread(original: Any, thread: Any) -> Any:
    for recording in tracing.thread.recordings:
        recording.threads.add(thread)
    run = _for_recordings(thread.run)

    def run_once() -> None:
        del thread.run  # It would tie the thread into a cycle.
        run()

    thread.run = run_once
    return _unrecorded(original, thread)


def _submit(original: Any, executor: Any, work: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _unrecorded(original, executor, _for_recordings(work), *args, **kwargs)


def _warn(
    original: Any,
    /,
    message: Any,
    category: Any = None,
    stacklevel: int = 1,
    *args: Any,
    **kwargs: Any,
) -> Any:
    with _told("warning", sys._getframe(2), message, category, stacklevel):
        # The interceptor adds three frames, which the warning must not be blamed on.
        return _unrecorded(original, message, category, max(stacklevel, 1) + 3, *args, **kwargs)


def _show_warning(original: Any, shown: Any) -> Any:
    with _told("shown_warning", None, shown):
        return _unrecorded(original, shown)


class _SameInstances(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return (
            isinstance(instance, _FILE_IO)
            if cls is _FileIO
            else super().__instancecheck__(instance)
        )


_FILE_IO = io.FileIO


class _FileIO(io.FileIO, metaclass=_SameInstances):  # type: ignore[metaclass]
    __wrapped__ = io.FileIO

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        with _told("open", sys._getframe(1), *args, **kwargs):
            super().__init__(*args, **kwargs)


_AROUND: dict[tuple[str, str], Callable[..., Any]] = {
    **{
        (module, path): functools.partial(_telling, method)
        for module, path, method in map(str.split, re.split(r"[;\n]", _INTERCEPTED.strip()))
    },
    ("posixpath", "join"): _make_path,
    ("pathlib", "PurePath.__str__"): _make_path,
    ("pathlib", "PurePath.__fspath__"): _make_path,
    ("threading", "Thread.start"): _start_thread,
    ("concurrent.futures.thread", "ThreadPoolExecutor.submit"): _submit,
    ("logging", "Logger.handle"): _unrecorded,
    (events.__name__, "_publish"): _unrecorded,
    ("warnings", "warn"): _warn,
    ("warnings", "_showwarnmsg"): _show_warning,
}


class _ImportWatcher:
    """A meta-path finder that finds nothing. It notes each module that a body imports."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        for recording in tracing.thread.recordings:
            recording.calls.imports.add(name)


class _Hooks:
    """The replacements that are in place. They stay until the last recording has ended."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        # Each has an owner, an attribute's name, what was there and what is there now.
        self._replaced: list[tuple[Any, str, Any, Any]] = []
        self._interceptors: dict[int, Any] = {id(_FILE_IO): _FileIO}
        self._done: set[tuple[str, str]] = set()
        # This has the places where each module keeps a copy of an intercepted function.
        self._copies: dict[tuple[str, int], list[tuple[Any, str]]] = {}
        self._watcher = _ImportWatcher()

    def install(self) -> None:
        """Intercept the functions of the modules that are loaded by now."""
        if self._watcher not in sys.meta_path:
            sys.meta_path.insert(0, self._watcher)
            self._replace(io, "FileIO")
        for (module, path), around in _AROUND.items():
            *classes, name = path.split(".")
            owner = functools.reduce(
                lambda o, n: getattr(o, n, None), classes, sys.modules.get(module)
            )
            if (module, path) not in self._done and name in getattr(owner, "__dict__", ()):
                self._done.add((module, path))
                original = vars(owner)[name]
                if type(original) is not _Interceptor:
                    if id(original) not in self._interceptors:
                        self._interceptors[id(original)] = _Interceptor(original, around)
                    self._replace(owner, name)

    def replace_copies(self, module: str) -> None:
        """Intercept the copies that `from os import stat` makes in a module, or in its classes."""
        owner = sys.modules[module]
        key = module, len(vars(owner))
        if key not in self._copies:
            classes = [
                v for v in vars(owner).copy().values() if type(v) is type and v.__module__ == module
            ]
            self._copies[key] = [
                (each, name)
                for each in (owner, *classes)
                for name, value in vars(each).copy().items()
                if id(_behind_static(value)) in self._interceptors
            ]
        for each, name in self._copies[key]:
            self._replace(each, name)

    def _replace(self, owner: Any, name: str) -> None:
        old = vars(owner).get(name)
        if new := self._interceptors.get(id(_behind_static(old))):
            new = staticmethod(new) if type(old) is staticmethod else new
            self._replaced.append((owner, name, old, new))
            setattr(owner, name, new)

    def uninstall(self) -> None:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(self._watcher)
        self._done.clear()
        while self._replaced:
            owner, name, old, new = self._replaced[-1]
            if vars(owner).get(name) is new:
                setattr(owner, name, old)
            self._replaced.pop()
        self._interceptors = {id(_FILE_IO): _FileIO}


def is_intercepted(obj: object) -> bool:
    """Whether this is one of the native functions that are replaced, and not its replacement."""
    if type(obj) is not BuiltinFunctionType or obj.__module__ not in ("io", "_io", "posix"):
        return False
    return ("io", obj.__name__) in _AROUND or ("os", obj.__name__) in _AROUND


def _behind_static(value: Any) -> Any:
    return value.__func__ if type(value) is staticmethod else value


_hooks = _Hooks()


@contextlib.contextmanager
def recorded(recording: Any) -> Iterator[None]:
    """Tell `recording` of all that the block reads."""
    try:
        with _hooks.lock:
            tracing.active.append(recording)
            _hooks.install()
            tracing.start_monitoring()
        with tracing.recording_thread((*recording.outer, recording)):
            yield
    finally:
        with _hooks.lock:
            if recording in tracing.active:
                tracing.active.remove(recording)
            if not tracing.active:
                tracing.stop_monitoring()
                _hooks.uninstall()


def entered(module: str) -> None:
    """Note that a recording has first met a module, which may have copies of the functions."""
    with _hooks.lock:
        if tracing.active:
            _hooks.replace_copies(module)


def _imported(module: ModuleType) -> None:
    with _hooks.lock:
        if tracing.active:
            _hooks.install()


after_import({module for module, _ in _AROUND}.__contains__, _imported)


def _renew_lock() -> None:
    _hooks.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
