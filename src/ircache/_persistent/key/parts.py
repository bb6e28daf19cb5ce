"""The named parts of a key, and why one may have no digest."""

from collections.abc import Callable
from typing import NamedTuple

from .definitions import own_name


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

    def explained(self, label: str, name: str) -> Unkeyable:
        """The error for a part. It never suggests `ignore=`, since the result may rest on it."""
        subject = label if self.path in ("", name) else f"{self.path}, in {label},"
        cls, remedy = type(self.culprit), "register_key()"
        if self.culprit is not None and own_name(cls) and cls.__module__ != "builtins":
            module = "" if cls.__module__ == "__main__" else f"{cls.__module__}."
            remedy = f"`ircache.register_key({module}{cls.__qualname__}, lambda x: ...)`"
        return Unkeyable(f"{subject} {self}. Say what identifies it with {remedy}.")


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
