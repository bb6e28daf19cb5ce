"""Looking inside Python objects, and running as little of their code as can be."""

import contextlib
import itertools
from collections import deque
from types import BuiltinFunctionType, CellType, MappingProxyType, MemberDescriptorType
from typing import Any

_COLLECTIONS: tuple[Any, ...] = (
    *(tuple, list, set, frozenset, deque),
    *(type({}.keys()), type({}.values()), type({}.items())),
)
CONTAINERS = (*_COLLECTIONS, dict, MappingProxyType, slice, CellType)


def state_of(obj: object) -> dict[str, Any]:
    """The attributes in an object's `__dict__` and slots, read without running its code."""
    cls = type(obj)
    state = {}
    if cls.__dictoffset__:
        with contextlib.suppress(AttributeError):
            state.update(object.__getattribute__(obj, "__dict__"))
    for name, slot in slots_of(cls):
        with contextlib.suppress(AttributeError):
            state[name] = slot.__get__(obj)
    return state


def pairs(mapping: Any) -> tuple[Any, ...]:
    return tuple(itertools.chain.from_iterable(mapping.items()))


def contents(obj: Any) -> list[Any]:
    """What an object holds, one level down."""
    cls = type(obj)
    found = list(state_of(obj).values())
    if issubclass(cls, dict | MappingProxyType):
        found += pairs(obj)
    elif issubclass(cls, slice):
        found += (obj.start, obj.stop, obj.step)
    elif cls is CellType:
        with contextlib.suppress(ValueError):  # Empty.
            found.append(obj.cell_contents)
    for base in _COLLECTIONS:
        if issubclass(cls, base):
            found += base.__iter__(obj)
    return found


def defines(cls: type, name: str) -> bool:
    """Whether a base other than `object` does. Asking an ABC would hash the class."""
    return any(name in vars(base) for base in cls.__mro__[:-1])


def has_native_state(cls: type) -> bool:
    return any(type(vars(base).get("__new__")) is BuiltinFunctionType for base in cls.__mro__[:-1])


def slots_of(cls: type) -> list[tuple[str, MemberDescriptorType]]:
    return [
        (name, member)
        for base in cls.__mro__
        if vars(base).get("__slots__")
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
    ]
