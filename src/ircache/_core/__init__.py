"""What both halves share: the cached function, its options, counts and events. It knows no IR."""

from typing import TypeVar

T = TypeVar("T")


def public(definition: T) -> T:
    """Make a class or function print and pickle as `ircache.<name>`, wherever its source is."""
    definition.__module__ = "ircache"
    return definition
