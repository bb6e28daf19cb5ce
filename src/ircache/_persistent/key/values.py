"""Digests of data, by value."""

import ast
import contextlib
import contextvars
import copyreg
import dataclasses
import enum
import functools
import hashlib
import operator
import os
import struct
import sys
import threading
import types
import typing
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from ..._core.classes import registered_key, shape_of
from ..._core.contents import (
    PLAIN,
    defines,
    has_native_state,
    items_of,
    layout_of,
    parts_of,
    slots_of,
    state_of,
)
from ..._core.names import as_bytes
from .parts import Opaque

_MAX_DEPTH = 100
MAX_OBJECTS = 1_000_000
_IS_HEAP_TYPE = 1 << 9

Parts = Iterable[Any]

_ATOMS: dict[type, Callable[[Any], bytes]] = {
    types.NoneType: lambda _: b"",
    types.EllipsisType: lambda _: b"",
    types.NotImplementedType: lambda _: b"",
    bool: lambda flag: b"%d" % flag,
    int: lambda number: b"%x" % number,
    float: struct.Struct("<d").pack,
    str: as_bytes,
    bytes: bytes,
}
# Classes are looked up by `id`, since a DSL's metaclass may overload `==` and hash.
_ATOMS_BY_ID = {id(cls): (cls.__name__.encode(), spell) for cls, spell in _ATOMS.items()}


def _attributes(*names: str) -> Callable[[Any], Parts]:
    return lambda obj: [getattr(obj, name, None) for name in names]


def _reduced(obj: Any) -> Parts:
    """What `pickle` would rebuild the object from."""
    reduce = copyreg.dispatch_table.get(type(obj))
    try:
        recipe = reduce(obj) if reduce else obj.__reduce_ex__(2)
    except Exception as error:
        raise Opaque(f"holds {a(obj)}, whose contents cannot be read") from error
    if isinstance(recipe, str):
        return [recipe]
    return [*recipe[:3], *(list(items or ()) for items in recipe[3:5])]


# What stands for the instances of other standard classes, or of a subclass, besides attributes.
_CONTENTS: dict[Any, Callable[[Any], Parts]] = {
    memoryview: lambda view: [view.format, view.shape, view.tobytes()],
    type(os.environ): lambda environment: sorted(environment.items()),
    types.SimpleNamespace: lambda _: [],
    ast.AST: lambda _: [],
    # Until it is entered, as when it is a decorator, it is the call that made it.
    contextlib._GeneratorContextManager: operator.attrgetter("func", "args", "kwds"),
    threading.local: lambda local: [threading.local.__getattribute__(local, "__dict__")],
    contextvars.ContextVar: lambda variable: [variable.name, _current(variable)],
    weakref.ref: lambda reference: [reference()],
    struct.Struct: _attributes("format"),
    functools.cached_property: _attributes("func"),
    staticmethod: _attributes("__func__"),
    classmethod: _attributes("__func__"),
    property: _attributes("fget", "fset", "fdel"),
    types.MemberDescriptorType: _attributes("__objclass__", "__name__"),
    types.GetSetDescriptorType: _attributes("__objclass__", "__name__"),
    types.MethodDescriptorType: _attributes("__objclass__", "__name__"),
    types.ClassMethodDescriptorType: _attributes("__objclass__", "__name__"),
    types.WrapperDescriptorType: _attributes("__objclass__", "__name__"),
    types.MethodWrapperType: _attributes("__self__", "__name__"),
    dataclasses.Field: _attributes("name", "default", "default_factory", "metadata", "compare"),
    dataclasses.InitVar: _attributes("type"),
    typing.ForwardRef: _attributes("__forward_arg__"),
    **dict.fromkeys(
        (typing.TypeVar, typing.ParamSpec, typing.TypeVarTuple),
        _attributes("__name__", "__bound__", "__constraints__"),
    ),
    typing.NewType: _attributes("__name__", "__supertype__"),
    getattr(typing, "TypeAliasType", typing.NewType): _attributes(
        "__name__", "__supertype__", "__value__"
    ),
    **dict.fromkeys((operator.attrgetter, operator.itemgetter, operator.methodcaller), _reduced),
    type(vars(typing.NamedTuple("_Probe", [("field", int)]))["field"]): _reduced,
}
_CONTENTS_BY_ID = {id(cls): read for cls, read in _CONTENTS.items()}
# The attributes of these hold the same again, or caches.
_WITHOUT_STATE = (
    *(type(os.environ), functools.cached_property, dataclasses.Field, typing.ForwardRef),
    contextlib._GeneratorContextManager,
)

# These are their attributes, though they do not define `==`.
_RECORDS = {"pydantic.fields.FieldInfo", "pydantic.fields.ModelPrivateAttr", "string.Template"}

# Loggers, locks and the standard streams cannot change a result.
_INERT = {
    *("logging.Filterer", "logging.LoggerAdapter", "loguru._logger.Logger"),
    *("_thread.lock", "_thread.RLock", "threading.Condition", "threading.Semaphore"),
    *("multiprocessing.synchronize.SemLock", "asyncio.locks.Lock", "filelock._api.BaseFileLock"),
    *("_ctypes.CField", "ctypes.CField"),  # These only repeat their structure's `_fields_`.
}


def _current(variable: contextvars.ContextVar[Any]) -> list[Any]:
    try:
        return [variable.get()]
    except LookupError:
        return []


def a(obj: object) -> str:
    """Name an object by its class, for a message."""
    return f"an object of type '{type(obj).__qualname__}'"


def is_atom(obj: object) -> bool:
    return id(type(obj)) in _ATOMS_BY_ID


def is_native_class(cls: type) -> bool:
    is_static = not cls.__flags__ & _IS_HEAP_TYPE
    return is_static or type(vars(cls).get("__new__")) is types.BuiltinFunctionType


def has_hidden_state(cls: type) -> bool:
    """Whether instances hold more than their attributes, as those of native classes do."""
    if has_native_state(cls) or is_native_class(cls):
        return True
    # A native class may have no constructor. Its instances are then told by their size.
    pointers = len(slots_of(cls)) + (cls.__dictoffset__ > 0) + (cls.__weakrefoffset__ > 0)
    return cls.__basicsize__ > object.__basicsize__ + pointers * struct.calcsize("P")


def _has_identity(cls: type) -> bool:
    """Whether `==` or a dict tells apart two instances that hold the same, and that can matter."""
    methods: Any = cls
    if methods.__eq__ is not object.__eq__ and methods.__hash__ is not object.__hash__:
        return False
    if is_native_class(cls) or issubclass(cls, type):
        return False
    return not registered_key(cls) and _INERT.isdisjoint(_bases(cls))


def _bases(cls: type) -> set[str]:
    """The full names of a class and its bases, to recognise a library's without importing it."""
    return {f"{base.__module__}.{base.__qualname__}" for base in cls.__mro__}


class Encoder:
    """Spells values as bytes, so that only values that act alike have one spelling.

    A subclass says what stands for functions, classes, modules and IR.

    Attributes:
        skips_caches: Whether to leave out what `functools.cached_property` has stored.
    """

    def __init__(self) -> None:
        self.skips_caches = False
        self._budget = MAX_OBJECTS
        # Objects are held, so that no other takes their `id`.
        self._done: dict[int, tuple[object, bytes]] = {}
        self._open: dict[int, int] = {}
        self._cycles = 0
        self._alike: dict[bytes, list[object]] = {}
        self._numbers: dict[int, int] = {}

    def reference(self, obj: Any) -> Parts | None:
        """What stands for an object that is no data, or None if `obj` is data."""
        raise NotImplementedError

    def singleton(self, obj: Any) -> Parts | None:
        """What stands for an object that a library has a name for."""
        raise NotImplementedError

    def is_library(self, cls: type) -> bool:
        raise NotImplementedError

    def encode(self, obj: Any) -> bytes:
        """Raises `Opaque`."""
        self._budget -= 1
        if self._budget < 0:
            raise Opaque(f"holds more than {MAX_OBJECTS:,} objects")
        if atom := _ATOMS_BY_ID.get(id(type(obj))):
            data = atom[1](obj)
            if len(data) > 64:
                return b"%b#%b" % (atom[0], hashlib.sha256(data).digest())
            return b"%b:%d:%b" % (atom[0], len(data), data)
        if done := self._done.get(id(obj)):
            return done[1]
        if id(obj) in self._open:
            self._cycles += 1
            return b"^%d;" % (len(self._open) - self._open[id(obj)])
        if len(self._open) >= _MAX_DEPTH:
            raise Opaque(f"is nested more than {_MAX_DEPTH} deep")
        cycles, self._open[id(obj)] = self._cycles, len(self._open)
        try:
            spelled = b"(" + hashlib.sha256(b"".join(map(self.encode, self._parts(obj)))).digest()
        finally:
            del self._open[id(obj)]
        if _has_identity(type(obj)):
            spelled = self._numbered(obj, spelled)
        if cycles == self._cycles:  # Inside a cycle, the spelling depends on where it was entered.
            self._done[id(obj)] = obj, spelled
        return spelled

    def _numbered(self, obj: object, spelled: bytes) -> bytes:
        """Number objects that look alike, such as two variables of a graph that have no names."""
        if id(obj) not in self._numbers:
            alike = self._alike.setdefault(spelled, [])
            self._numbers[id(obj)] = len(alike)
            alike.append(obj)
        number = self._numbers[id(obj)]
        return b"~%d%b" % (number, spelled) if number else spelled

    def _state(self, obj: object) -> dict[str, Any]:
        state = state_of(obj)
        for name in shape_of(type(obj)).lazy_names if self.skips_caches else ():
            state.pop(name, None)
        return state

    def _parts(self, obj: Any) -> Parts:
        cls = type(obj)
        if cls is tuple or cls is list or cls is dict:
            return [cls.__name__, *parts_of(obj)]
        if registered := registered_key(cls):
            return "registered", cls, registered(obj)
        if (parts := self.reference(obj)) is not None:
            return parts
        bases = _bases(cls)
        if not _INERT.isdisjoint(bases) or any(obj is s for s in (sys.stdout, sys.stderr)):
            return ["inert"]
        return "instance", cls, *self._contents(obj, bases)

    def _contents(self, obj: Any, bases: set[str]) -> Parts:
        cls = type(obj)
        if issubclass(cls, enum.Enum):
            state = {
                name: value for name, value in state_of(obj).items() if name[0] + name[-1] != "__"
            }
            return obj._name_, obj._value_, state
        if issubclass(cls, set | frozenset):
            # The order of iteration depends on the hash seed.
            return b"".join(sorted(map(self.encode, items_of(obj)))), state_of(obj)
        if "numpy.ndarray" in bases or "numpy.generic" in bases:
            data = obj.tolist() if obj.dtype.hasobject else _array_digest(obj)
            return obj.dtype, obj.shape, obj.strides, data, state_of(obj)
        if layout_of(cls) is not PLAIN:
            return *parts_of(obj), state_of(obj)
        for base in cls.__mro__:
            if read := _CONTENTS_BY_ID.get(id(base)):
                return *read(obj), None if issubclass(cls, _WITHOUT_STATE) else state_of(obj)
        is_native = has_hidden_state(cls)
        if not is_native and (defines(cls, "__dataclass_fields__") or _RECORDS & bases):
            return [self._state(obj)]
        if defines(cls, "__eq__"):
            return _reduced(obj) if is_native or self.is_library(cls) else [self._state(obj)]
        if not is_native and (callable(obj) or defines(cls, "__get__")):
            return [self._state(obj)]  # Such an object is a closure, written as a class.
        if (parts := self.singleton(obj)) is not None:
            return parts
        raise Opaque(f"holds {a(obj)}, which has only an identity")


def _array_digest(array: Any) -> bytes:
    # Through the base class, since a masked array would fill in its masked items.
    return hashlib.sha256(sys.modules["numpy"].asarray(array).tobytes()).digest()
