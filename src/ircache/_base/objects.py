"""Looking inside Python objects without running their code.

Everything is read through the built-in base class, since a subclass may override any method.
"""

import gc
from collections import OrderedDict, deque
from collections.abc import Iterable
from itertools import chain, islice
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
)
from typing import Any

_COLLECTIONS: tuple[Any, ...] = (
    *(tuple, list, set, frozenset, deque),
    *(type({}.keys()), type({}.values()), type({}.items())),
)
CONTAINERS = (*_COLLECTIONS, dict, MappingProxyType, slice, CellType)
_NATIVE_DESCRIPTORS = (GetSetDescriptorType, MemberDescriptorType)


def attributes_of(obj: object) -> dict[str, Any]:
    """The object's own `__dict__`, which may be of a subclass of dict, or an empty one."""
    if type(obj).__dictoffset__:
        for base in type(obj).__mro__:
            descriptor = vars(base).get("__dict__")
            if type(descriptor) in _NATIVE_DESCRIPTORS:
                found = descriptor.__get__(obj)  # type: ignore[union-attr]
                return found if issubclass(type(found), dict) else {}
    return {}


def state_of(obj: object, limit: int | None = None) -> dict[str, Any]:
    """A copy of the attributes in an object's slots, and of the first `limit` in its `__dict__`."""
    state = dict(islice(dict.items(attributes_of(obj)), limit))
    for name, slot in slots_of(type(obj)):
        try:  # noqa: SIM105 (`suppress` takes several times as long.)
            state[name] = slot.__get__(obj)
        except AttributeError:
            pass
    return state


def pairs(mapping: dict[Any, Any], limit: int | None = None) -> tuple[Any, ...]:
    """The keys and values, in turn, of the first `limit` items of a dict."""
    base: Any = OrderedDict if issubclass(type(mapping), OrderedDict) else dict
    return tuple(chain.from_iterable(islice(base.items(mapping), limit)))


def items_of(obj: Any) -> Iterable[Any]:
    """What a container holds, with a dict's keys and values in turn. Nothing for other objects."""
    cls = type(obj)
    if issubclass(cls, dict):
        return pairs(obj)
    if cls is slice:
        return obj.start, obj.stop, obj.step
    if cls is CellType or cls is MappingProxyType:
        return gc.get_referents(obj)  # The one object that it stands for.
    for base in _COLLECTIONS:
        if issubclass(cls, base):
            return tuple(base.__iter__(obj))
    return ()


def last_item(container: Any) -> Any:
    """The last item or value of a container that is not empty."""
    if issubclass(type(container), list):
        return list.__getitem__(container, -1)
    if issubclass(type(container), dict):
        return next(reversed(dict.values(container)))
    return tuple(items_of(container))[-1]


def length_of(obj: Any) -> int:
    """How many items a container has, or 0. It takes the same time at any length."""
    for base in (*_COLLECTIONS, dict):
        if issubclass(type(obj), base):
            return int(base.__len__(obj))
    return 0


def contents(obj: Any) -> list[Any]:
    """The attributes and items of an object."""
    return [*state_of(obj).values(), *items_of(obj)]


def cells(function: object) -> tuple[CellType, ...]:
    """The closure variables of a function. Other objects have none."""
    return (type(function) is FunctionType and function.__closure__) or ()


def defines(cls: type, name: str) -> bool:
    """Whether a base other than `object` defines `name`. Asking an ABC would hash the class."""
    return any(name in vars(base) for base in cls.__mro__[:-1])


def has_native_state(cls: type) -> bool:
    """Whether instances are more than their attributes."""
    return any(type(vars(base).get("__new__")) is BuiltinFunctionType for base in cls.__mro__[:-1])


def hides_dict(cls: type) -> bool:
    """Whether a property stands in for the instances' `__dict__`, as in many proxies."""
    found = (vars(base).get("__dict__") for base in cls.__mro__)
    return any(item is not None and type(item) not in _NATIVE_DESCRIPTORS for item in found)


def slots_of(cls: type) -> list[tuple[str, MemberDescriptorType]]:
    return [
        (name, member)
        for base in cls.__mro__
        if vars(base).get("__slots__")
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
    ]
