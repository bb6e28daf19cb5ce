"""What a place that keeps entries must do."""

import abc
import enum
from collections.abc import Iterable

from ..._core.records import Source

# The names of the stores' own threads start with this. No body can hand them work.
THREAD_PREFIX = "ircache-"


class WriteRefused(OSError):
    """A write failed, but the store may still be read."""


class Outcome(enum.Enum):
    """How a wait for another caller's lease ended."""

    NOT_HELD = enum.auto()
    RELEASED = enum.auto()
    # The holder has died or stopped working, and the lease is free again.
    EXPIRED = enum.auto()
    # The holder has stopped working, but still has the lease.
    IDLE = enum.auto()
    TIMED_OUT = enum.auto()


class Lease:
    """The sole right to make one entry. This class grants it to every caller.

    The object exists before it holds anything, so that an interrupt cannot lose a held lease.
    """

    def acquire(self) -> bool:
        """Take the lease, unless another caller has it."""
        return True

    def wait(self, deadline: float) -> Outcome:
        """Wait for the caller that has it, until `time.monotonic()` reaches the deadline."""
        return Outcome.NOT_HELD

    def release(self) -> None:
        """Let a waiter go on. It raises nothing, and may be called at any time, also twice."""


class Store(abc.ABC):
    """Bytes by name. A store needs only `get` and `put`. Any method may raise `OSError`."""

    source: Source = "server"
    # These two are shown in messages, so the location holds no password.
    kind = "folder"
    location: str
    is_read_only = False

    @abc.abstractmethod
    def get(self, name: str) -> bytes | None:
        """Return the entry, which has not been verified, or None. Never wait for a lease."""

    @abc.abstractmethod
    def put(self, name: str, data: bytes) -> None:
        """Store the entry, in place of any that has its name. It may raise `TooLarge`."""

    def is_available(self) -> bool:
        """Whether it is worth asking now. A store may rest after a failure."""
        return True

    def ping(self) -> None:
        """Raise `OSError` unless the store answers."""
        self.get("ping")

    def names(self, group: str) -> Iterable[str]:
        """Some of the entries in a group. They only explain a miss, so a store may give none."""
        return ()

    def touch(self, name: str) -> None:  # noqa: B027
        """Note that the entry has been used, so that it is kept for longer."""

    def lease(self, name: str) -> Lease:
        """The entry's lease, which has not been acquired."""
        return Lease()
