"""What a place that keeps entries must do."""

import abc
from collections.abc import Iterable

from ..._core.records import Source


class Lease:
    """The sole right to make one entry. It ends when it is released, or when its holder dies."""

    def release(self) -> None:
        """Let a waiter go on. It raises nothing, and a second call does nothing."""


class Store(abc.ABC):
    """Bytes by name. A store needs only `get` and `put`. Any method may raise `OSError`."""

    source: Source = "server"
    # It is shown in messages, so it holds no password.
    location: str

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

    def lease(self, name: str) -> Lease | None:
        """Take the entry's lease, or return None if another caller has it.

        A store that has no leases grants one to every caller.
        """
        return Lease()

    def wait(self, name: str) -> bytes | None:
        """Wait for that caller's lease to end, and return its token. None if it had ended."""
        return None
