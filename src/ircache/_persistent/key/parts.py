"""The named parts of a key, and why one may have no digest."""

from collections.abc import Callable
from typing import NamedTuple


class Unkeyable(Exception):
    """A call has no stable key. The message names the culprit and the ways out."""


class InvalidArgument(ValueError):
    """IR among a call's arguments does not verify. That is an error with caching off too."""


class Opaque(Exception):
    """A value cannot be keyed. The message completes a sentence about it.

    Attributes:
        culprit: The object whose state cannot be read.
        path: The attributes and items that lead to it.
    """

    culprit: object = None
    path = ""

    def explained(self, label: str, name: str | None) -> Unkeyable:
        """The error for the part with this label, whose own path is `name`."""
        subject = label if name is None or self.path == name else f"{label}: {self.path}"
        cls = type(self.culprit)
        if self.culprit is None or cls.__module__ == "builtins":
            return Unkeyable(
                f"{subject} {self}. Say what identifies it with register_key() or key=."
            )
        line = f"ircache.register_key({cls.__module__}.{cls.__qualname__}, lambda x: ...)"
        return Unkeyable(f"{subject} {self}. Say what identifies it with `{line}`, or with key=.")


class Part(NamedTuple):
    """Something that a result rests on. `label` is for messages, and `ignore=` takes its `name`."""

    label: str
    value: object
    name: str = ""


def result_of(option: str, function: Callable[[], object]) -> Part:
    """The part that an option such as `key=` gives. Raises `Unkeyable`."""
    try:
        return Part(f"the result of {option}", function())
    except Exception as error:
        raise Unkeyable(f"{option} raised {type(error).__name__}: {error}") from None
