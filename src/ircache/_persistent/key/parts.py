"""The labelled parts of one key.

Parts refer to each other by label, so recursion needs no care, and a change shows in the one part
that has it.
"""

import hashlib
from collections.abc import Callable, Hashable
from typing import NamedTuple


class Unkeyable(Exception):
    """A call has no stable key. The message names the culprit and the ways out."""


class InvalidArgument(ValueError):
    """IR among a call's arguments does not verify. That is an error with caching off too."""


class Opaque(Exception):
    """A value cannot be keyed. The walk adds where it was found, and raises `Unkeyable`."""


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


class Later(NamedTuple):
    """A value that is read only when its turn comes, since reading it finds more parts."""

    read: Callable[[], object]


class PartList:
    """Gives each part a label of its own, and then a digest."""

    def __init__(self) -> None:
        self._labels: dict[Hashable, str] = {}
        # Values are held to the end, since an identity may include their `id`.
        self._values: dict[str, tuple[object, str]] = {}
        self._digests: dict[str, str] = {}

    def add(self, identity: Hashable, label: str, value: object, name: str = "") -> str:
        """Make `value` a part, once, and return its label. `ignore=` would call it `name`."""
        if identity not in self._labels:
            unique, count = label, 1
            while unique in self._values:
                count += 1
                unique = f"{label} ({count})"
            self._labels[identity] = unique
            self._values[unique] = value, name
        return self._labels[identity]

    def digests(self, encode: Callable[[object], bytes]) -> dict[str, str]:
        """Digest every part, and those that `encode` adds meanwhile. Raises `Unkeyable`."""
        done = self._digests
        # Sorted, since the order in which a set's items are met depends on the hash seed.
        while batch := sorted(list(self._values)[len(done) :]):
            for label in batch:
                value, name = self._values[label]
                try:
                    data = encode(value.read() if type(value) is Later else value)
                except (Unkeyable, InvalidArgument):
                    raise
                except Opaque as problem:
                    raise unkeyable(f"{label} {problem}", name) from None
                except Exception as error:  # Reading may run the user's code, or go too deep.
                    raise unkeyable(f"{label} cannot be read: {error!r}", name) from error
                done[label] = hashlib.sha256(data).hexdigest()
        return done


def unkeyable(problem: str, name: str) -> Unkeyable:
    """An error that also gives the ways out."""
    ignore = f"ignore=[{name!r}]" if name else "ignore="
    return Unkeyable(
        f"{problem}. Say what identifies it with register_key() or key=, or leave it out with "
        f"{ignore} and list what matters in depends_on=."
    )
