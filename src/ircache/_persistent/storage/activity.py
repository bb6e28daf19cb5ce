"""Telling whether a process is working, by the CPU time that Linux shows for it.

It is seen from outside, since MLIR's bindings keep the GIL while passes run. A process that is
suspended, at a breakpoint or in a deadlock uses next to none.
"""

import contextlib
import os
import time
from collections.abc import Iterator

# A holder that has done no work for this long is not waited for.
IDLE_SECONDS = 30.0
# Work is this share of that time, in one thread. A thread that only polls uses far less.
_WORK_SHARE = 0.02
_SAMPLES = 30


class Activity:
    """Watches the threads of a process and of its descendants."""

    def __init__(self, process: int) -> None:
        self._process = process
        self._baseline = dict(_cpu_ticks(process))
        self._sampled = self._worked = time.monotonic()

    def last_work(self) -> float:
        """The `time.monotonic()` at which work was last seen, or else at which watching began."""
        if (now := time.monotonic()) - self._sampled >= IDLE_SECONDS / _SAMPLES:
            self._sampled, ticks = now, dict(_cpu_ticks(self._process))
            least = IDLE_SECONDS * _WORK_SHARE * os.sysconf("SC_CLK_TCK")
            if any(count - self._baseline.get(key, 0) >= least for key, count in ticks.items()):
                self._baseline, self._worked = ticks, now
        return self._worked


def process_space() -> str:
    """A word that two processes share if each can see the other's id. It is empty if unknown."""
    try:
        if os.readlink("/proc/self") != str(os.getpid()):
            return ""
        boot = _read("/proc/sys/kernel/random/boot_id").decode().strip()
        return boot + os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""


def state(process: int) -> str:
    """The letter that `ps` shows for a process, or X if there is none to be seen."""
    try:
        return _fields(_read(f"/proc/{process}/stat"))[0].decode()
    except OSError:
        return "X"


def children(process: int) -> list[int]:
    return [int(child) for _, text in thread_files(process, "children") for child in text.split()]


def thread_files(process: int, name: str) -> Iterator[tuple[str, bytes]]:
    """The id of each of a process's threads, with its file of this name."""
    with contextlib.suppress(OSError):  # The process has ended.
        for thread in os.listdir(f"/proc/{process}/task"):
            with contextlib.suppress(OSError):
                yield thread, _read(f"/proc/{process}/task/{thread}/{name}")


def _cpu_ticks(process: int) -> Iterator[tuple[str, int]]:
    """The CPU time of each thread. Threads and children that have ended count as one more."""
    with contextlib.suppress(OSError):
        ended = sum(map(int, _fields(_read(f"/proc/{process}/stat"))[11:15]))
        for thread, status in thread_files(process, "stat"):
            ticks = sum(map(int, _fields(status)[11:13]))
            ended -= ticks
            yield thread, ticks
        yield f"ended in {process}", ended
    for child in children(process):
        yield from _cpu_ticks(child)


def _fields(status: bytes) -> list[bytes]:
    """The fields of a `stat` file that follow the program's name, which may hold anything."""
    return status.rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
