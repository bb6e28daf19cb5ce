"""The time that a recording adds to a body. A hit does not save that, so it is left out."""

import functools
import itertools
import threading
from collections.abc import Callable
from time import perf_counter
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class _Spent(threading.local):
    seconds = 0.0


_spent = _Spent()
# Without `sys.monitoring`, a trace function sees every call of a body's, and counts it here.
count_call = itertools.count().__next__


def overhead(function: Callable[P, T]) -> Callable[P, T]:
    """Count the time in a function as a recording's own."""

    @functools.wraps(function)
    def timed(*args: P.args, **kwargs: P.kwargs) -> T:
        before, start = _spent.seconds, perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            _spent.seconds = before + perf_counter() - start

    return timed


class Stopwatch:
    """Times work on this thread, from now on."""

    def __init__(self) -> None:
        self._before, self._calls, self._start = _spent.seconds, count_call(), perf_counter()

    def read(self) -> tuple[float, float]:
        """The time that has passed, and how much of it the work would take unrecorded."""
        passed, calls = perf_counter() - self._start, count_call() - self._calls - 1
        own = _spent.seconds - self._before
        if calls:
            own += calls * min(_time_one_call() for _ in range(10))
        return passed, max(passed - own, 0.0)


def _time_one_call() -> float:
    start = perf_counter()
    (lambda: None)()
    return perf_counter() - start
