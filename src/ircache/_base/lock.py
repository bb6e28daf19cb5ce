"""The one lock, which guards every change to scopes and stores.

The collector and destructors can call in at any allocation, also on the thread that holds the
lock. Their changes wait for the one under way. Listeners and the freeing of entries wait until the
lock is released.

They can also call in while their thread holds any other lock, so the holder of this one must wait
for none. That rules out asking a binding for an op or a type, which may import its dialect.

Ctrl-C can raise at the start of any function and after any call. So the guard is no context
manager, and a change unlists a thing last, in a step without calls, and is safe to make again.
"""

import functools
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from threading import RLock, get_ident
from typing import ParamSpec, TypeAlias, TypeVar

from .threads import advance

P = ParamSpec("P")
T = TypeVar("T")
Job: TypeAlias = Callable[[], object]

_FORK_SECONDS = 0.5


class Guard:
    __slots__ = ("_forking", "_jobs", "_lock", "_process", "holder", "overdue")

    def __init__(self) -> None:
        self._jobs: list[Job] = []
        self.overdue: deque[Job] = deque()  # Changes that came in the middle of another.
        self._renew()

    def _renew(self) -> None:
        self._lock = RLock()
        self.holder: int | None = None  # The thread that is in the middle of a change.
        self._process = os.getpid()
        self._forking: set[int] = set()

    def is_held(self) -> bool:
        return self.holder == get_ident()

    def locked(self, function: Callable[P, T]) -> Callable[P, T]:
        """Make `function` run under the lock."""

        @functools.wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> T:
            thread = get_ident()
            if self.holder == thread:
                return function(*args, **kwargs)
            if sys.is_finalizing() or (self._forking and os.getpid() != self._process):
                self._renew()  # A holder would be a daemon thread, or left in the parent.
            jobs: list[Job] = []
            try:
                with self._lock:
                    self.holder, self._jobs = thread, jobs
                    try:
                        if self._forking:
                            self._wait_for_forks()
                        return function(*args, **kwargs)
                    finally:
                        try:
                            while self.overdue:
                                self._catch_up()
                        finally:
                            self.holder = None
            finally:
                try:
                    for job in jobs:
                        job()
                finally:
                    jobs.clear()

        return run

    def exclusive(self, function: Callable[P, None]) -> Callable[P, None]:
        """Make `function` run under the lock, to its end, and never inside another change."""
        complete = self.locked(_complete)

        @functools.wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> None:
            change = functools.partial(function, *args, **kwargs)
            if self.is_held():
                self.overdue.append(change)
                advance()  # No call may hit until it is made.
            else:
                complete(change)

        return run

    def _catch_up(self) -> None:
        try:
            _complete(self.overdue[0])
        finally:
            self.release_later(self.overdue.popleft())

    def defer(self, job: Job) -> None:
        """Run `job` once this thread, which holds the lock, has released it."""
        self._jobs.append(job)

    def release_later(self, obj: object) -> None:
        """Keep `obj` until then, so that no destructor runs under the lock."""
        self._jobs.append([obj].clear)

    def before_fork(self) -> None:
        """Hold other threads' changes back, so that the child inherits no half of one."""
        self.locked(lambda: self._forking.add(get_ident()))()

    def after_fork_in_parent(self) -> None:
        self._forking.discard(get_ident())

    def after_fork_in_child(self) -> None:
        self._process = os.getpid()
        self._forking.clear()
        if not self.is_held():
            self._renew()

    def _wait_for_forks(self) -> None:
        """Not for ever: a fork takes the import lock and others, which this thread may hold."""
        mine, deadline = {get_ident()}, time.monotonic() + _FORK_SECONDS
        while self._forking - mine and time.monotonic() < deadline:
            time.sleep(0.001)
        self._forking &= mine


def _complete(change: Job) -> None:
    try:
        change()
    except BaseException:
        change()  # The IR that it ends entries for may be gone already.
        raise


guard = Guard()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=guard.before_fork,
        after_in_parent=guard.after_fork_in_parent,
        after_in_child=guard.after_fork_in_child,
    )
