"""What the stores on a network have in common: time limits, rests, and messages with no secret."""

import contextlib
import queue
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from .stores import THREAD_PREFIX, Store, WriteRefused

T = TypeVar("T")

REST_SECONDS = 30.0
LONGEST_REQUEST = 600.0
THREAD_NAME = f"{THREAD_PREFIX}remote"

_TICK = 0.1
_SLOWEST_RATE = 50_000  # In bytes a second. A transfer that is slower than this is given up.
# Buffers may take this much of a transfer at once. An upload then drains from them in silence.
_BUFFERED = 4 * 2**20
_DOWNLOAD_RATE, _UPLOAD_RATE = 2**19, 2**17
_PRIVATE_PARTS_OF_URLS = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=\?)[\w-]+=[^\s'\"]+")


class _NoAnswer(Exception):
    """A request has stalled."""


class Answer(Generic[T]):
    """The result of a request that another thread makes.

    A socket's timeout would bound neither the lookup of a name nor a client's retries. That
    thread's CPU time shows whether anything is happening, since every packet wakes it.
    """

    def __init__(self) -> None:
        self._results: queue.SimpleQueue[tuple[T] | Exception] = queue.SimpleQueue()
        self._clock: int | None = None

    @contextlib.contextmanager
    def giving(self) -> Iterator[Callable[[T], None]]:
        """The other thread makes the request in this block, and gives the function its result."""
        try:
            self._clock = time.pthread_getcpuclockid(threading.get_ident())
            yield lambda result: self._results.put((result,))
        except Exception as error:  # Each client has errors of its own.
            self._results.put(error)

    def wait(self, timeout: float, size: int, answers: Callable[[], int]) -> tuple[T] | Exception:
        """Wait for a transfer of about `size` bytes, unless it stalls.

        It has not stalled while the store's count of `answers` grows, since it may be in a queue.
        Its error is returned, so that it is not confused with one that a signal handler raises.
        """
        longest = min(10 * timeout + size / _SLOWEST_RATE, LONGEST_REQUEST)
        progress, last_change = (self._cpu_time(), answers()), 0
        # Counting ticks leaves out the time for which a compile on a third thread keeps the GIL.
        for tick in range(1, round(longest / _TICK)):
            with contextlib.suppress(queue.Empty):
                return self._results.get(timeout=_TICK)
            if progress != (progress := (self._cpu_time(), answers())):
                last_change = tick
            elif (tick - last_change) * _TICK >= timeout:
                return _NoAnswer(f"no answer in {timeout:.0f} s")
        return _NoAnswer(f"no complete answer in {longest:.0f} s")

    def _cpu_time(self) -> int | None:
        with contextlib.suppress(OSError):  # The thread has just ended.
            return None if self._clock is None else time.clock_gettime_ns(self._clock)
        return None


class NetworkStore(Store):
    """A store that is left alone for a while after a failed read, or after any timeout."""

    # A request is given up after this many seconds in which nothing has moved.
    timeout: float

    def __init__(self) -> None:
        self._rests_until = 0.0
        self._is_silent = False
        self._answers = 0

    def is_available(self) -> bool:
        return time.monotonic() >= self._rests_until

    def secrets(self) -> Iterable[str]:
        """The texts that no message may show."""
        return ()

    def ask(self, start: Callable[[Answer[T]], object], size: int, is_write: bool) -> T:
        """Start a request of about `size` bytes, and return its answer or raise `OSError`."""
        # The holder of a lease may go on using a store that refuses, but not a silent one.
        if self._is_silent and not self.is_available():
            raise OSError("it did not answer the last request")
        result: tuple[T] | Exception
        try:
            start(answer := Answer[T]())
        except TimeoutError:  # It is from the program's own signal handler.
            raise
        except Exception as error:  # The client cannot be imported, or refuses the URL's options.
            result = error
        else:
            silence = min(size, _BUFFERED) / (_UPLOAD_RATE if is_write else _DOWNLOAD_RATE)
            result = answer.wait(self.timeout + silence, size, lambda: self._answers)
        if not isinstance(result, Exception):
            self._answers += 1
            return result[0]
        message, is_silent = self._describe(result), isinstance(result, _NoAnswer)
        if is_write and not is_silent:
            raise WriteRefused(message)
        self._rests_until, self._is_silent = time.monotonic() + REST_SECONDS, is_silent
        raise OSError(message)

    def _describe(self, error: Exception) -> str:
        message = str(error) or type(error).__name__
        for secret in sorted(filter(None, self.secrets()), key=len, reverse=True):
            message = message.replace(secret, "***")
        return _PRIVATE_PARTS_OF_URLS.sub("***", message).partition("\n")[0].rstrip(".")
