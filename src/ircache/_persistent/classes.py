"""The classes that a result may hold, besides the built-in ones."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from .._core import public

T = TypeVar("T")


class Registered(NamedTuple):
    """How to store the instances of one class."""

    dump: Callable[[Any], object]
    load: Callable[[Any], Any]


registered: "weakref.WeakKeyDictionary[type, Registered]" = weakref.WeakKeyDictionary()


@public
def register_result(cls: type[T], dump: Callable[[T], object], load: Callable[[Any], T]) -> None:
    """Let a persistent cache store the instances of a class, such as a loaded kernel.

    Args:
        cls: The class. Its subclasses need registrations of their own.
        dump: Turns an instance into anything that can be stored, such as bytes or a tuple.
        load: Turns that back into an instance. If it raises, the entry is a miss.

    Raises:
        TypeError: `cls` is no class, or `dump` or `load` is not callable.

    Example:
        >>> from fractions import Fraction
        >>> ircache.register_result(Fraction, str, Fraction)
        >>> half = ircache.persistent_cache_ir(lambda n: Fraction(n, 2))
        >>> half(3), half(3), half.cache_info().hits
        (Fraction(3, 2), Fraction(3, 2), 1)
    """
    if not isinstance(cls, type):
        raise TypeError(f"cls must be a class, not {type(cls).__name__}")
    for name, function in (("dump", dump), ("load", load)):
        if not callable(function):
            raise TypeError(f"{name} must be callable, not {type(function).__name__}")
    registered[cls] = Registered(dump, load)
