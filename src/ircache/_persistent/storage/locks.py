"""The operating system's locks, which let one caller at a time make an entry.

Each entry that is being made has a lock file, which names its holder. So does each temporary file.
The holder removes the file before it unlocks, so a lock counts only while its file has its name.
"""

import contextlib
import errno
import fcntl
import functools
import io
import os
import re
import time
import weakref
from collections.abc import Iterator

from . import activity
from .files import open_file, open_or_create, remove
from .stores import Lease, Outcome

_PATIENCE = 30.0  # For a lock that is held only briefly. Its holder may have been suspended.
_LONGEST_POLL = 0.05
_LOCK_NAME = re.compile(r"([0-9a-f]+)\.lock")
# This has the holder's process space, its process id, and the time at which it took the lock.
_HOLDER = re.compile(r"(\S+) (\d+) (\d+\.\d+)\n")

_open_files: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


def locked(path: str) -> io.FileIO:
    """Take a lock that nobody keeps for long. Closing the file releases it.

    Use it in a `with` block. A file's exit is native code, which an interrupt cannot skip.
    """
    _open_files.add(file := open_or_create(path))
    try:
        deadline, pauses = time.monotonic() + _PATIENCE, _pauses()
        while not _try_lock(file):
            if time.monotonic() > deadline:
                raise TimeoutError(errno.ETIMEDOUT, "another process does not release", path)
            time.sleep(next(pauses))
        return file
    except BaseException:
        file.close()
        raise


class EntryLock(Lease):
    """The lease of one entry, in a folder that must exist."""

    def __init__(self, folder: str, name: str = "") -> None:
        self._folder, self._name = folder, name.replace("/", "")
        self._file: io.FileIO | None = None

    @property
    def temporary(self) -> str:
        """Where the holder may write an entry, before it is renamed into place."""
        return os.path.join(self._folder, f"{self._name}.tmp")

    @property
    def _path(self) -> str:
        return os.path.join(self._folder, f"{self._name}.lock")

    def acquire(self) -> bool:
        try:
            self._file = file = open_or_create(self._path)
        except FileNotFoundError:
            if os.path.isdir(self._folder):  # Its holder has just removed it.
                return False
            raise
        _open_files.add(file)
        if not _owns(file):
            file.close()
            return False
        with contextlib.suppress(OSError):  # The disk may be full.
            file.write(f"{_space()} {os.getpid()} {time.monotonic():f}\n".encode())
            # NFS shows a write to other machines only when a descriptor is closed.
            os.close(os.dup(file.fileno()))
        return True

    def wait(self, deadline: float) -> Outcome:
        first, pauses = self._holder(), _pauses()
        if first is None:
            return Outcome.NOT_HELD
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(next(pauses), left))
            holder = self._holder()
            if holder is None or first not in ("", holder):
                return Outcome.RELEASED
            if _is_idle(first := holder):
                return Outcome.IDLE
        return Outcome.TIMED_OUT

    def release(self) -> None:
        if (file := self._file) and not file.closed:
            with contextlib.suppress(OSError):
                if _owns(file):
                    remove(self.temporary)
                    remove(self._path)
            with contextlib.suppress(OSError), file:
                # Closing is not enough while a child that native code forked shares the file.
                fcntl.flock(file, fcntl.LOCK_UN)

    def remove_if_abandoned(self) -> None:
        with contextlib.suppress(OSError), open_file(self._path, "r+") as self._file:
            _open_files.add(self._file)
            self.release()

    def _holder(self) -> str | None:
        """What the holder has written, or None if there is no holder."""
        with contextlib.suppress(FileNotFoundError), open_file(self._path, "r+") as file:
            _open_files.add(file)
            if not _try_lock(file):
                with contextlib.suppress(OSError):  # SMB refuses to read a locked file.
                    return file.read(256).decode(errors="replace")
                return ""
        return None


class ScratchLock(EntryLock):
    """The lock of a new name, which keeps `sweep` away from a writer's temporary file."""

    def acquire(self) -> bool:
        sweep(self._folder)
        while True:  # Another caller's `sweep` may take the new file first.
            self._name = os.urandom(16).hex()
            if super().acquire():
                return True


def sweep(folder: str) -> None:
    """Remove the locks and temporary files of holders that have died."""
    for match in filter(None, map(_LOCK_NAME.fullmatch, os.listdir(folder))):
        EntryLock(folder, match[1]).remove_if_abandoned()


# Waiters share what they see, so one idle process costs one wait for all of its entries.
_activity_of = functools.lru_cache(maxsize=64)(activity.Activity)
_space = functools.cache(activity.process_space)


def _is_idle(holder: str) -> bool:
    """Whether the holder is seen to do no work. One in another container or machine is not seen."""
    match = _HOLDER.match(holder)
    if not match or match[1] != _space() or activity.state(process := int(match[2])) == "X":
        return False
    since = max(float(match[3]), _activity_of(process).last_work())
    return time.monotonic() - since >= activity.IDLE_SECONDS


def _owns(file: io.FileIO) -> bool:
    return _try_lock(file) and os.fstat(file.fileno()).st_nlink > 0


def _try_lock(file: io.FileIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _pauses() -> Iterator[float]:
    pause = 0.0005
    while True:
        yield pause
        pause = min(pause * 1.5, _LONGEST_POLL)


def _close_in_child() -> None:
    """A child that kept these files open would keep its parent's locks after the parent died."""
    for file in list(_open_files):
        file.close()
    _space.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_in_child)
