"""Turning definitions into plain data, which is quicker than an encoder's digest.

A trace meets thousands of definitions, and every process checks each of them.
"""

import abc
import contextvars
import copyreg
import enum
import threading
import types
import typing
from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from ..._core.classes import ClassTable
from ..._core.contents import attributes_of, defines, pairs
from ..key.definitions import annotations, behind_wrappers, members
from ..key.origins import STANDARD, module_name, namespace_of
from ..key.parts import Opaque
from ..key.values import is_atom
from ..reads.snapshots import dict_of
from .values import StrictEncoder, full_name

_DEPTH = 5
_LONGEST = 1000
# Classes are looked up by `id`, since a DSL's metaclass may overload `==` and hash.
_PLAIN = set(map(id, (types.NoneType, bool, int, float, bytes)))
_ALIASES = {
    id(type(alias)) for alias in (list[int], int | None, typing.IO[str], typing.IO[str] | None)
}
_DESCRIPTORS = set(map(id, (property, staticmethod, classmethod)))


class Spelling:
    """Spells one value, such that only values that act alike give equal data.

    Attributes:
        reached: The objects with an identity that the value leads to.
        holders: The objects whose contents the data follows from. It is None if one of them is
            the user's, or holds what the garbage collector cannot see.
    """

    __slots__ = ("_encoder", "_path", "holders", "reached")

    def __init__(self, encoder: StrictEncoder, path: str) -> None:
        self._encoder, self._path = encoder, path
        self.reached: list[Any] = []
        self.holders: list[Any] | None = []

    def of(self, value: Any, depth: int = _DEPTH) -> object:
        cls, encoder = type(value), self._encoder
        if cls is str:
            return encoder.respell(value) if encoder.respell else value
        if id(cls) in _PLAIN:
            return value
        if cls is FunctionType and depth and behind_wrappers(value) is value:
            self._add(value)
            return "function", self._each(encoder.function_parts(value), depth)
        if issubclass(cls, type) and (name := encoder.class_name(value := behind_wrappers(value))):
            self.reached.append(value)
            return "class", name
        if (inner := behind_wrappers(value)) is not value:
            return self.of(inner, depth)
        if depth and (parts := self._parts(value)) is not None:
            if cls is not tuple and id(cls) not in _ALIASES:
                self._add(value)
            return cls.__name__, self._each(parts, depth)
        digest = encoder.digest(value, self._path)
        for obj in digest.reached:
            self._add(obj)
        return "digest", digest.hex

    def _each(self, parts: Iterable[Any], depth: int) -> list[object]:
        return [part if id(type(part)) in _PLAIN else self.of(part, depth - 1) for part in parts]

    def _parts(self, value: Any) -> Iterable[Any] | None:
        """The parts of a value, if it is of a kind that is common in a library."""
        cls = type(value)
        if cls is tuple or cls is list or cls is dict:
            return None if len(value) > _LONGEST else pairs(value) if cls is dict else value
        if id(cls) in _DESCRIPTORS:
            return (value.fget, value.fset, value.fdel) if cls is property else [value.__func__]
        if id(cls) in _ALIASES:
            return getattr(value, "__origin__", None), *value.__args__
        if cls is ModuleType:
            name = module_name(vars(value))
            return [name] if name and vars(value) is not self._encoder.origins.home else None
        if cls is BuiltinFunctionType and type(value.__self__) is ModuleType:
            return [full_name(value)]
        if issubclass(cls, enum.Enum) and self._encoder.origins.of_definition(cls).is_library:
            state = {k: v for k, v in vars(value).items() if k[0] + k[-1] != "__"}
            return cls, value._name_, value._value_, *pairs(state)
        return None

    def _add(self, obj: Any) -> None:
        self.reached.append(obj)
        cls, holders, origins = type(obj), self.holders, self._encoder.origins
        if holders is None or issubclass(cls, (ModuleType, *self._encoder.dsl.keyed_apart)):
            return
        if cls is FunctionType:
            is_seen = origins.of(obj.__globals__).is_library
            holders += obj, vars(obj), obj.__kwdefaults__, *(obj.__closure__ or ())
        elif is_seen := issubclass(cls, type):
            holders += () if self._encoder.class_name(obj) else (obj, dict_of(obj))
        else:
            is_local = issubclass(cls, (contextvars.ContextVar, threading.local))
            is_seen = origins.of_definition(cls).is_library and not is_local
            holders += (obj, attributes_of(obj)) if cls.__dictoffset__ else (obj,)
        if not is_seen:
            self.holders = None

    def of_class(self, cls: type, name: str) -> object:
        """A class's bases and data, and which methods it has."""
        origin, is_cache = self._encoder.origins.of_definition(cls), self._encoder.dsl.caches
        if self.holders is not None:
            self.holders += cls, dict_of(cls)
        data = self._each((type(cls), *cls.__bases__), _DEPTH)
        for key, member in members(cls).items():
            kind, is_seen = type(member), origin.is_library or not _is_native_code(member)
            if is_seen and (kind is FunctionType or kind is property):
                data.append(key)
            elif is_seen and is_method(kind):
                kind = type(member := behind_wrappers(member))
                detail = full_name(member) if kind is BuiltinFunctionType else kind.__name__
                if not is_cache.fullmatch(f"{name}.{key}"):
                    data.append(key if kind is FunctionType else (key, detail))
            elif _is_data(key, member, origin.is_library, origin is STANDARD):
                try:
                    if not is_cache.fullmatch(f"{name}.{key}"):
                        data.append([key, self.of(member)])
                except Opaque:  # If code names it, it has a read of its own, which fails.
                    data.append([key])
        if origin.is_library:
            return data
        return data, cls.__name__, self.of(pairs(annotations(cls))), self.of(_registrations(cls))


def _registrations(cls: type) -> tuple[object, ...]:
    """What the standard library's registries say of a class. Their other entries do not count."""
    modules = (namespace_of(name) or {} for name in ("numbers", "_collections_abc"))
    bases = (each for module in modules for each in module.values() if type(each) is abc.ABCMeta)
    registered = vars(abc)["_get_dump"]
    names = [base.__name__ for base in bases if any(ref() is cls for ref in registered(base)[0])]
    return *names, *(how for key, how in copyreg.dispatch_table.items() if key is cls)


def _is_native_code(member: object) -> bool:
    """Such a member is not seen to run, and code may compute its name. So it counts as data."""
    return (callable(member) or id(type(member)) in _DESCRIPTORS) and not functions_in(member)


def _is_data(name: str, member: object, is_librarys: bool, is_standard: bool) -> bool:
    """Python derives a library's members such as `__dataclass_fields__` from its source."""
    if is_atom(member) or is_definition(member):
        return not is_librarys or name != "__doc__"
    return not (is_standard or (is_librarys and name[0] == "_" == name[-1]))


def _is_method(cls: type) -> bool:
    return defines(cls, "__get__") or (defines(cls, "__call__") and not issubclass(cls, type))


# It says whether a class's member of this type is code that runs when it is called or looked up.
is_method = ClassTable(_is_method).get


def is_definition(value: object) -> bool:
    """Only these count of the standard library, whose other data is caches and process state."""
    return issubclass(type(value), (type, FunctionType, BuiltinFunctionType))


def functions_in(member: Any) -> list[FunctionType]:
    """The Python functions that run when a member is used, the outermost first."""
    cls = type(member := behind_wrappers(member))
    inner: tuple[Any, ...] = ()
    if cls is FunctionType:
        return [member]
    if cls is property:
        inner = member.fdel, member.fset, member.fget
    elif cls is staticmethod or cls is classmethod:
        inner = (member.__func__,)
    elif cls.__dictoffset__ and is_method(cls):
        inner = tuple(map(attributes_of(member).get, ("fget", "func", "__wrapped__")))
    return [function for each in inner if each is not None for function in functions_in(each)]
