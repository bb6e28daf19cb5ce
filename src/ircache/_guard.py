"""The one lock, which guards every change to scopes and stores.

The collector and destructors can call in at any allocation, also on the thread that holds the
lock. Such work waits until the lock is released, as do listeners and the freeing of entries.

They can also call in while their thread holds any other lock, so the holder of this one must wait
for none. That rules out asking a binding for an op or a type, which may import its dialect.
"""

import functools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import ParamSpec

P = ParamSpec("P")

_FORK_SECONDS = 0.5


class _Waiting(threading.local):
    def __init__(self) -> None:
        self.jobs: deque[Callable[[], object]] = deque()


class Guard:
    __slots__ = ("_forking", "_lock", "_process", "_waiting", "depth", "is_held")

    def __init__(self) -> None:
        self._waiting = _Waiting()
        self._renew()

    def _renew(self) -> None:
        self._lock = threading.RLock()
        self.is_held: Callable[[], bool] = self._lock._is_owned  # type: ignore[attr-defined]
        self.depth = 0  # Tells the accelerator that no thread is in the middle of a change.
        self._process = os.getpid()
        self._forking: set[int] = set()

    def __enter__(self) -> None:
        while not self._lock.acquire(True, 0.1):
            # The holder will never run again: it is a daemon thread, or was left in the parent.
            if sys.is_finalizing() or os.getpid() != self._process:
                self._renew()
        self.depth += 1
        if self._forking:
            self._wait_for_forks()

    def __exit__(self, *exc_info: object) -> None:
        self.depth -= 1
        self._lock.release()
        jobs = self._waiting.jobs
        if jobs and not self.is_held():
            self._waiting.jobs = deque()
            while jobs:
                jobs.popleft()()

    def defer(self, job: Callable[[], object]) -> None:
        """Run `job` once this thread, which holds the lock, has released it."""
        self._waiting.jobs.append(job)

    def release_later(self, obj: object) -> None:
        """Keep `obj` until then, so that no destructor runs under the lock."""
        self._waiting.jobs.append([obj].clear)

    def exclusive(self, function: Callable[P, None]) -> Callable[P, None]:
        """Make `function` run under the lock, and never in the middle of another change."""

        @functools.wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> None:
            if self.is_held():
                self.defer(functools.partial(run, *args, **kwargs))
            else:
                with self:
                    function(*args, **kwargs)

        return run

    def before_fork(self) -> None:
        """Hold other threads' changes back, so that the child inherits no half of one."""
        with self:
            self._forking.add(threading.get_ident())

    def after_fork_in_parent(self) -> None:
        self._forking.discard(threading.get_ident())

    def after_fork_in_child(self) -> None:
        self._process = os.getpid()
        self._forking.clear()
        if not self.is_held():
            self._renew()

    def _wait_for_forks(self) -> None:
        """Not for ever: a fork takes the import lock and others, which this thread may hold."""
        mine, deadline = {threading.get_ident()}, time.monotonic() + _FORK_SECONDS
        while self._forking - mine and time.monotonic() < deadline:
            time.sleep(0.001)
        self._forking &= mine


guard = Guard()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=guard.before_fork,
        after_in_parent=guard.after_fork_in_parent,
        after_in_child=guard.after_fork_in_child,
    )
