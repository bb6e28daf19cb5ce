"""The one lock, which guards every change to scopes and stores.

The collector and destructors can call in at any allocation, also on the thread that holds the
lock. Such work waits until the lock is released, as do listeners and the freeing of entries.
"""

import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import ParamSpec

P = ParamSpec("P")


class _Waiting(threading.local):
    def __init__(self) -> None:
        self.jobs: deque[Callable[[], object]] = deque()


class Guard:
    def __init__(self) -> None:
        self._waiting = _Waiting()
        self._renew()

    def _renew(self) -> None:
        self._lock = threading.RLock()
        self.is_held: Callable[[], bool] = self._lock._is_owned  # type: ignore[attr-defined]

    def __enter__(self) -> None:
        while not self._lock.acquire(True, 0.1):
            if sys.is_finalizing():  # The holder is a daemon thread that will never run again.
                self._renew()

    def __exit__(self, *exc_info: object) -> None:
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


guard = Guard()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=guard.__enter__, after_in_parent=guard.__exit__, after_in_child=guard._renew
    )
