"""A library's settings: what a program can have changed in the globals that its code names.

A library's globals also hold caches and handles, which no key could take. So they are read only a
few objects deep, for plain data and for the user's code. The result is a set of named leaves, of
which those that the library changes by itself can be left out.
"""

import contextvars
import enum
import functools
import os
import re
import sys
import threading
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from ..._core.classes import ClassTable, shape_of
from ..._core.contents import (
    attributes_of,
    cells,
    defines,
    items_of,
    layout_of,
    length_of,
    parts_of,
    state_of,
)
from ..._ir.binding import classify
from ..key.definitions import base_names, behind_wrappers, closure, has_hidden_state
from ..key.libraries import INERT
from ..key.origins import STANDARD
from ..key.parts import Opaque
from ..key.values import LRU_CACHE, Digest, Encoder, has_identity
from .digests import short_digest
from .places import is_below
from .snapshots import Snapshot, dict_of

_DEPTH = 4
_MOST_OBJECTS = 50_000
_UNREAD = {
    *INERT,
    "weakref.WeakValueDictionary",
    "weakref.WeakKeyDictionary",
    "_weakrefset.WeakSet",
    # PyTorch keeps its dispatch tables in these, and fills them as operators are used.
    "torch._ops.OperatorBase",
    "torch.distributed.tensor._dispatch.OpDispatcher",
}
# Instances of classes with these names are their text.
_PRINTED = ("dtype", "device", "Decimal", "Pattern")
# A number that is near one of these is an `id` or a pointer, which differs in each process.
_ADDRESSES = [address for address in (id(object()), id(bytes(1000))) if address > 2**44]
# A leaf with this ending has the user's code that a container holds. Another has all the rest.
CODE = " (code)"


class _Kind(enum.Enum):
    ATOM = enum.auto()
    MODULE = enum.auto()
    FUNCTION = enum.auto()
    CLASS = enum.auto()
    CONTAINER = enum.auto()
    OBJECT = enum.auto()
    UNREAD = enum.auto()


def _kind(cls: type) -> _Kind:
    if shape_of(cls).is_atom:
        return _Kind.ATOM
    for base, kind in (
        (ModuleType, _Kind.MODULE),
        (FunctionType, _Kind.FUNCTION),
        (type, _Kind.CLASS),
    ):
        if issubclass(cls, base):
            return kind
    if layout_of(cls).is_container:
        return _Kind.CONTAINER
    is_unread = classify(cls) or cls is type(os.environ) or not _UNREAD.isdisjoint(base_names(cls))
    return _Kind.UNREAD if is_unread else _Kind.OBJECT


_kind_of = ClassTable(_kind).get


class Leaves:
    """The leaves of one value of a library's.

    Attributes:
        texts: The text of each leaf, by its path.
        reached: The user's objects, the `functools` caches and the generators that the value holds.
        can_be_kept: Whether the leaves follow from what the collector can see, and hold no IR.
    """

    def __init__(self, value: object, encoder: Encoder) -> None:
        self.texts: dict[str, str] = {}
        self.reached: list[Any] = []
        self._encoder, self._origins = encoder, encoder.origins
        self._code: list[str] = []
        self._budget = _MOST_OBJECTS
        self._digests: dict[tuple[str, ...], str] = {}
        # These are all the objects that were looked into.
        self._holders: list[Any] = []
        self.can_be_kept = True
        self._add("", value, _DEPTH)
        del self._encoder, self._origins
        self.value = value
        self._snapshot = Snapshot(self._holders)

    def digest(self, left_out: tuple[str, ...]) -> str:
        if left_out not in self._digests:
            rest = sorted(item for item in self.texts.items() if item[0] not in left_out)
            self._digests[left_out] = short_digest(repr(rest))
        return self._digests[left_out]

    def are_current(self, value: object) -> bool:
        """Whether reading `value` would give these leaves again, which is quick to tell."""
        return value is self.value and self._snapshot.is_current()

    def _add(self, path: str, value: Any, depth: int) -> None:
        """Give each attribute a leaf of its own, and each container two."""
        kind = _kind_of(type(value))
        if kind is _Kind.CONTAINER:
            self._code = []
            self.texts[path] = self._container(value, depth)
            if self._code:
                self.texts[path + CODE] = "".join(self._code)
        else:
            self.texts[path], parts = self._describe(value, kind, depth)
            for name, part in parts.items():
                self._add(f"{path}.{name}", part, depth - 1)

    def _text(self, value: Any, depth: int) -> str:
        kind = _kind_of(type(value))
        if kind is _Kind.CONTAINER:
            return self._container(value, depth)
        text, parts = self._describe(value, kind, depth)
        return text + "".join([f"({name}={self._text(v, depth - 1)})" for name, v in parts.items()])

    def _container(self, value: Any, depth: int) -> str:
        self._budget -= length_of(value)
        if depth < -1 or self._budget < 0 or value is sys.modules or value is sys.path:
            return ""
        cls, texts = type(value), []
        self._holders.append(value)
        if issubclass(cls, dict) and "__builtins__" in dict.keys(value):  # These are some globals.
            return ""
        for item in items_of(value):
            known = len(self._code)
            texts.append(self._text(item, depth - 1))
            if len(self._code) > known and issubclass(cls, dict) and len(texts) % 2 == 0:
                self._code.append(texts[-2])  # It is the key that the code is registered for.
        # Libraries fill dicts, and tuples of classes, from sets, whose order differs between runs.
        if issubclass(cls, dict):
            texts = list(map(":".join, zip(texts[::2], texts[1::2], strict=True)))
        is_of_classes = cls is tuple and all(isinstance(item, type) for item in value)
        is_unordered = is_of_classes or issubclass(cls, dict | set | frozenset)
        return f"{cls.__name__}[{','.join(sorted(texts) if is_unordered else texts)}]"

    def _describe(self, value: Any, kind: _Kind, depth: int) -> tuple[str, dict[str, Any]]:
        """The text for a value that is no container, and the parts that are worth reading."""
        cls, respell = type(value), self._encoder.respell
        if kind is _Kind.ATOM:
            # An installed package's path counts alike, whether or not it is inside the checkout.
            is_users_text = cls is str and "-packages/" not in value
            return _atom(respell(value) if is_users_text and respell else value), {}
        if kind is _Kind.MODULE:
            return f"module {attributes_of(value).get('__name__')}", {}
        if kind is _Kind.UNREAD or value is sys.stdout or value is sys.stderr:
            self.can_be_kept &= not classify(cls)  # Nothing here may keep IR alive.
            return "unread", {}
        origin = self._origins.of_definition(cls if kind is _Kind.OBJECT else value)
        if not origin.is_library:
            return self._users(value), {}
        if (origin is STANDARD or kind is _Kind.CLASS) and (
            wrapped := behind_wrappers(value)
        ) is not value:
            return self._describe(wrapped, _kind_of(type(wrapped)), depth)
        if kind is _Kind.CLASS:
            name = f"{value.__module__}.{value.__qualname__}"
            return name, self._members(value) if depth == _DEPTH else {}
        if depth > 0:
            self._holders += (value, attributes_of(value), *cells(value))
            self.can_be_kept &= not issubclass(cls, contextvars.ContextVar | threading.local)
        if kind is _Kind.FUNCTION:
            code = value.__code__
            text = f"{value.__globals__.get('__name__')}.{code.co_qualname}:{code.co_firstlineno}"
            return text, _held_by_function(value) if depth > 0 else {}
        if cls is LRU_CACHE or is_generator(cls):
            self.reached.append(value)
        # An instance has the settings of its class too, where it has none of its own.
        shared = (
            self._members(cls) if depth >= _DEPTH - 1 and not issubclass(cls, enum.Enum) else {}
        )
        parts = shared | _held_by_object(value) if depth > 0 else {}
        # Nobody can have put a setting in the `cached_property` of an immutable object.
        is_mutable = has_identity(cls) and type(cls.__setattr__) is not FunctionType
        for name in () if is_mutable else shape_of(cls).lazy_names:
            parts.pop(name, None)
        return _name_of(value), parts

    def _users(self, value: object) -> str:
        try:
            digest = self._encoder.digest(value)
        except Opaque:  # If its code runs, the recording finds that nothing accounts for it.
            digest = Digest(type(value).__name__, [])
        self.can_be_kept = False
        self.reached += digest.reached
        self._code.append(digest.hex)
        return digest.hex

    def _members(self, cls: type) -> dict[str, Any]:
        """A class's data, and the methods that have been put there from another package."""
        found: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            package = self._origins.of_definition(base).package
            self._holders += [dict_of(base)] if package else ()
            for name, member in vars(base).copy().items() if package else ():
                inner = behind_descriptor(member)
                if type(inner) is FunctionType:
                    origin = self._origins.of_definition(inner)
                    is_counted = origin is not STANDARD and origin.package != package
                else:
                    is_own = (name[0] == "_" == name[-1]) or name == "_abc_impl"
                    is_counted = not (is_own or _is_native_member(inner)) or self._is_users(inner)
                if is_counted:
                    found[name] = inner
        return found

    def _is_users(self, value: object) -> bool:
        is_class = issubclass(type(value), type)
        return not self._origins.of_definition(value if is_class else type(value)).is_library


def leaves_of(name: object, value: object, encoder: Encoder, kept: dict[object, Any]) -> Leaves:
    """The leaves of the value that has this name. They are read again only if it has changed."""
    known: Leaves | None = kept.get(name)
    if known and known.are_current(value):
        return known
    kept.pop(name, None)
    if (leaves := Leaves(value, encoder)).can_be_kept:
        kept[name] = leaves
    return leaves


def _atom(value: Any) -> str:
    if type(value) is int:
        is_pid = value == os.getpid() and value > 1024
        is_address = any(abs(value - near) < 2**36 for near in _ADDRESSES)
        return "0x..." if is_pid or is_address else hex(value)
    if type(value) is str and value.startswith(os.sep):
        return portable(value)
    return re.sub(r" at 0x\w+>", ">", repr(value))


def portable(path: str) -> str:
    """Leave out where a package was installed, and whose home a folder is in."""
    _, site, inside = path.rpartition("-packages/")
    for folder in () if site else (sys.prefix, os.path.expanduser("~")):
        if len(folder) > 1 and is_below(path, folder):
            return path.removeprefix(folder)
    return inside


def behind_descriptor(member: Any) -> Any:
    cls = type(member)
    if cls is staticmethod or cls is classmethod:
        return member.__func__
    return member.fget if cls is property else member


def _is_native_member(member: object) -> bool:
    cls = type(member)
    is_code = callable(member) or defines(cls, "__get__")
    return is_code and has_hidden_state(cls) and cls is not functools.partial


def _name_of(value: Any) -> str:
    cls = type(value)
    if issubclass(cls, enum.Enum):
        return f"{cls.__name__}.{value._name_}"
    if cls.__name__ in _PRINTED or cls.__name__.endswith("DType") or issubclass(cls, os.PathLike):
        return portable(str(value))
    return f"{cls.__name__} {value.__name__}" if cls is BuiltinFunctionType else cls.__name__


def _held_by_function(function: FunctionType) -> dict[str, Any]:
    held = {"defaults": function.__defaults__, "keywords": function.__kwdefaults__}
    held = {name: value for name, value in held.items() if value}
    return (
        held | closure(function) | vars(function)
        if function.__closure__ or vars(function)
        else held
    )


def _held_by_object(value: Any) -> dict[str, Any]:
    cls = type(value)
    if cls is contextvars.ContextVar:
        return {"value": value.get(None)}
    if issubclass(cls, threading.local):
        return dict(threading.local.__getattribute__(value, "__dict__"))
    if issubclass(cls, enum.Enum):
        return {}
    # A hash that an object keeps depends on the hash seed.
    state = {name: part for name, part in state_of(value).items() if name != "_hash"}
    return {**{str(index): part for index, part in enumerate(parts_of(value))}, **state}


def _is_generator(cls: type) -> bool:
    names = (
        "random.Random",
        "numpy.random._generator.Generator",
        "numpy.random.mtrand.RandomState",
    )
    return not set(base_names(cls)).isdisjoint(names)


# It says whether a class's instances are generators of random numbers.
is_generator = ClassTable(_is_generator).get
