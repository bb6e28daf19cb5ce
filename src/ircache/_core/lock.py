"""The one lock, which guards every change to counts, scopes and stores.

None of the user's code runs under it. The collector is paused while it is held, and listeners and
the freeing of entries wait until it is released. A caller may hold any other lock, so the holder
must wait for none. That rules out asking a binding for an op, which may import its dialect.

Ctrl-C can raise at the start of any function and after any call, and a fork can copy the process
at any step. So the guard is no context manager, and every change is safe to run again.
"""

import functools
import gc
import os
import sys
from collections import deque
from collections.abc import Callable
from threading import RLock, get_ident
from typing import ParamSpec, TypeAlias, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
Job: TypeAlias = Callable[[], object]

IS_FREE_THREADED = "t" in getattr(sys, "abiflags", "")

# The one item is replaced whenever a call might go to another store than before. Until then, a
# cached function reuses the store that it last found.
epoch = [object()]


def advance() -> None:
    """Start a new epoch."""
    epoch[0] = object()


class Guard:
    """Runs functions under the lock, and what they defer after it."""

    def __init__(self) -> None:
        # A signal handler or a destructor may call in between taking it and noting the holder.
        self._lock = RLock()
        self._holder: int | None = None
        self._jobs: deque[Job] = deque()
        # The thread of each call that holds the lock or waits for it.
        self._callers: dict[int, int] = {}
        self._has_paused_collector = False
        # The process of each thread that is in the middle of a fork.
        self._forks: dict[int, int] = {}
        # Changes that have not run to their end. No call may hit while there is one.
        self.pending: deque[Job] = deque()

    def is_held(self) -> bool:
        """Whether this thread holds the lock, as it may when a signal handler calls in."""
        return self._holder == get_ident()

    def locked(self, function: Callable[P, T]) -> Callable[P, T]:
        """Make `function` run under the lock."""

        @functools.wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> T:
            thread = get_ident()
            if self._holder == thread:
                return function(*args, **kwargs)
            if sys.is_finalizing() or (self._forks and self._is_new_child()):
                self._forget_other_threads()
            jobs: deque[Job] = deque()
            call = id(jobs)
            self._callers[call] = thread
            try:
                if gc.isenabled():
                    try:
                        gc.disable()
                    finally:
                        self._has_paused_collector = True
                with self._lock:
                    self._holder, self._jobs = thread, jobs
                    try:
                        return function(*args, **kwargs)
                    finally:
                        try:
                            while self.pending:
                                self._make_next_change()
                        finally:
                            self._holder = None
            finally:
                del self._callers[call]
                try:
                    if self._has_paused_collector and not self._callers:
                        self._has_paused_collector = False
                        gc.enable()
                finally:
                    try:
                        while jobs:
                            jobs.popleft()()
                    finally:
                        if jobs:
                            _run_the_rest(jobs)

        return run

    def atomic(self, function: Callable[P, T]) -> Callable[P, T]:
        """Lock a function that needs no lock where there is a GIL."""
        return self.locked(function) if IS_FREE_THREADED else function

    def exclusive(self, function: Callable[P, None]) -> Callable[P, None]:
        """Make `function` a change: it runs under the lock, to its end, and inside no other."""

        @self.locked
        @functools.wraps(function)
        def enqueue(*args: P.args, **kwargs: P.kwargs) -> None:
            advance()
            self.pending.append(functools.partial(function, *args, **kwargs))

        @functools.wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> None:
            try:
                enqueue(*args, **kwargs)
            except BaseException:
                enqueue(*args, **kwargs)  # The IR that it ends entries for may be gone already.
                raise

        return run

    def _make_next_change(self) -> None:
        change = self.pending[0]
        change()
        self.release_later(change)
        self.pending.popleft()

    def finish_pending(self) -> None:
        """Run the changes that an exception or a fork cut short."""
        self.locked(advance)()

    def defer(self, job: Job) -> None:
        """Run `job` once this thread, which holds the lock, has released it."""
        self._jobs.append(job)

    def release_later(self, obj: object) -> None:
        """Keep `obj` until then, so that no destructor runs under the lock."""
        self._jobs.append([obj].clear)

    def before_fork(self) -> None:
        self._forks[get_ident()] = os.getpid()

    def after_fork_in_parent(self) -> None:
        self._forks.pop(get_ident(), None)

    def after_fork_in_child(self) -> None:
        if self._is_new_child():
            self._forget_other_threads()
        self.finish_pending()

    def _is_new_child(self) -> bool:
        """Another library's fork handler may call in before `after_fork_in_child` has run."""
        return any(process != os.getpid() for process in self._forks.copy().values())

    def _forget_other_threads(self) -> None:
        """They were left in the parent, or are daemons that will never run again."""
        self._forks.clear()
        me = get_ident()
        for call, thread in self._callers.copy().items():
            if thread != me:
                self._callers.pop(call, None)
        if self._holder != me:
            self._lock, self._holder = RLock(), None


def _run_the_rest(jobs: deque[Job]) -> None:
    """A job may hold handles that must be released now, so one that raises stops no other."""
    try:
        while jobs:
            jobs.popleft()()
    finally:
        if jobs:
            _run_the_rest(jobs)


guard = Guard()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=guard.before_fork,
        after_in_parent=guard.after_fork_in_parent,
        after_in_child=guard.after_fork_in_child,
    )
