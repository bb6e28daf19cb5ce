"""What the folder and the server have in common."""

from typing import Protocol

from ..._observe import Source


class Claim(Protocol):
    """The sole right to make one entry. It ends when it is released, or when its holder dies."""

    def write(self, data: bytes) -> None:
        """Store the entry, in place of any that has its name."""

    def release(self) -> None:
        """Let a waiter go on. It raises nothing, and a second call does nothing."""


class Backend(Protocol):
    """Bytes by name. Any method may raise `OSError`."""

    source: Source
    location: str  # For messages, so it holds no password.

    def read(self, name: str) -> bytes | None:
        """Return the entry, which has not been verified, or None. Never wait for a claim."""

    def touch(self, name: str) -> None:
        """Note that the entry has been used, so that it is kept for longer."""

    def claim(self, name: str) -> Claim | None:
        """Claim the entry, or return None if another caller has."""

    def wait(self, name: str) -> bytes | None:
        """Wait for that caller's claim to end, and return its token. None if it had ended."""
