"""The operating system's locks, which let one caller at a time make an entry.

A lock file for each key would pile up, and deleting one lets two callers in. A fixed number of them
would make unrelated compiles wait for each other. So the files are numbered slots. A caller locks a
free slot and writes the entry's name and a random token in it, and any other that finds this name
in a locked slot waits. No slot is ever deleted, and there are as many as there have been callers at
once.

Each slot has one temporary file, so those that killed writers leave do not pile up either.
"""

import contextlib
import errno
import fcntl
import io
import itertools
import os
import time
import weakref
from collections.abc import Iterator

from .files import open_file, open_or_create, remove
from .stores import Lease

_PATIENCE = 30.0  # For a lock that is held only briefly. Its holder may have been suspended.
_LONGEST_POLL = 0.05
_TOKEN_SIZE = 8

_open_files: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


class LockFile(Lease):
    """An open lock file. Closing it releases its lock, if it has one."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.file = open_or_create(path)
        self._is_locked = False
        _open_files.add(self.file)

    def try_lock(self) -> bool:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._is_locked = True
        return self._is_locked

    def close(self) -> None:
        with contextlib.suppress(OSError), contextlib.closing(self.file):
            if self._is_locked and not self.file.closed:
                # Closing is not enough while a child that native code forked shares the file.
                fcntl.flock(self.file, fcntl.LOCK_UN)

    release = close


@contextlib.contextmanager
def locked(path: str) -> Iterator[io.FileIO]:
    """Hold a lock that nobody keeps for long."""
    with contextlib.closing(LockFile(path)) as lock:
        deadline = time.monotonic() + _PATIENCE
        for pause in _pauses():
            if lock.try_lock():
                break
            if time.monotonic() > deadline:
                raise TimeoutError(errno.ETIMEDOUT, "another process does not release", path)
            time.sleep(pause)
        yield lock.file


class Slots:
    """The slots in one folder, which must exist."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def claim(self, name: str) -> LockFile | None:
        """Lock a slot for this entry, or return None if another caller has one."""
        with locked(os.path.join(self._folder, "slots.lock")):
            self.sweep()
            if any(_holder(path, name) for path in self._paths(".lock")):
                return None
            for number in itertools.count():
                with contextlib.ExitStack() as unless_kept:
                    slot = LockFile(os.path.join(self._folder, f"{number}.lock"))
                    unless_kept.callback(slot.close)
                    if slot.try_lock():
                        # NFS shows a write to other machines only when its file is closed.
                        with open_file(slot.path, "r+") as file:
                            file.write(name.encode() + os.urandom(_TOKEN_SIZE))
                        unless_kept.pop_all()
                        break
            return slot

    def wait(self, name: str) -> bytes | None:
        """Wait for the entry's lease to end, and return its token. No file stays open meanwhile."""
        with contextlib.suppress(FileNotFoundError):  # The user has deleted the store.
            for path in self._paths(".lock"):
                if token := _holder(path, name):
                    for pause in _pauses():
                        time.sleep(pause)
                        if _holder(path, name) != token:
                            return token
        return None

    def sweep(self) -> None:
        """Remove the temporary files of writers that have died."""
        for path in self._paths(".tmp"):
            with contextlib.closing(LockFile(f"{path.removesuffix('.tmp')}.lock")) as slot:
                if slot.try_lock():
                    remove(path)

    def _paths(self, suffix: str) -> list[str]:
        return [
            os.path.join(self._folder, name)
            for name in os.listdir(self._folder)
            if name.endswith(suffix) and name.removesuffix(suffix).isdecimal()
        ]


def temporary_path(slot: LockFile) -> str:
    """Where the holder of a slot writes its entry, before it is renamed into place."""
    return f"{slot.path.removesuffix('.lock')}.tmp"


def _holder(path: str, name: str) -> bytes | None:
    """The token in a slot, if the slot is locked for this entry."""
    with contextlib.closing(LockFile(path)) as slot:
        if slot.file.read(len(name)) != name.encode():
            return None
        token = slot.file.read(_TOKEN_SIZE)
        return None if slot.try_lock() else token


def _pauses() -> Iterator[float]:
    pause = 0.0005
    while True:
        yield pause
        pause = min(pause * 1.5, _LONGEST_POLL)


def _close_in_child() -> None:
    """A child that kept these files open would keep its parent's locks after the parent died."""
    for file in list(_open_files):
        file.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_in_child)
