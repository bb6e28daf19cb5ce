"""Digests of values and definitions, such that only those that act alike have one digest.

A function counts by its own code. What that code names is recorded when it runs, by `reads/`.
"""

import copy
import enum
import functools
import hashlib
import itertools
import re
import struct
import sys
import types
from collections.abc import Callable, Collection, Iterable, Sequence
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple, Self

from ..._core.classes import ClassTable, registered_key, shape_of
from ..._core.contents import (
    PLAIN,
    attributes_of,
    defines,
    items_of,
    layout_of,
    pairs,
    parts_of,
    state_of,
)
from ..._core.differences import show
from ..._core.function import CachedFunction
from ..._core.names import as_bytes
from ..._ir.binding import Handle, HandleClass, Role, classify, context_settings
from ..._ir.fingerprint import exact_digest
from ..._ir.serialize import problem_with
from . import definitions
from .bytecode import instructions_of, names_of
from .definitions import (
    added_attributes,
    base_names,
    behind_wrappers,
    has_hidden_state,
    is_native_class,
    own_name,
    usual_name,
)
from .libraries import Parts, an_object, is_inert, library_parts, reduced
from .origins import OURS, Origins, module_name, namespace_of
from .parts import InvalidArgument, Opaque
from .syntax import code_of, syntax_of

MAX_OBJECTS = 1_000_000
_MAX_DEPTH = 100
LRU_CACHE = type(functools.cache(len))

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


class Digest(NamedTuple):
    """The digest of a value, and each object with an identity that the value leads to."""

    hex: str
    reached: list[Any]


class _Node(NamedTuple):
    """The digest of what one object holds. Those with an identity are in it only by position."""

    digest: bytes
    linked: tuple[Any, ...]


class Named(NamedTuple):
    """A global of a library's, which stands for its value. Its settings are recorded apart."""

    module: str
    name: str


def is_atom(obj: object) -> bool:
    return id(type(obj)) in _ATOMS_BY_ID


def _spell(atom: object) -> bytes:
    name, spell = _ATOMS_BY_ID[id(type(atom))]
    data = spell(atom)
    if len(data) > 64:
        return b"%b#%b" % (name, hashlib.sha256(data).digest())
    return b"%b:%d:%b" % (name, len(data), data)


def _has_identity(cls: Any) -> bool:
    """Whether a program can depend on two instances that hold the same being one object."""
    # A replacement for a function must count as that function does.
    if issubclass(cls, type | enum.Enum) or str(cls.__module__).startswith(f"{OURS}."):
        return True
    is_value = cls.__eq__ is not object.__eq__ and cls.__hash__ not in (None, object.__hash__)
    return not (is_value or registered_key(cls) or classify(cls)) or cls is BuiltinFunctionType


has_identity = ClassTable(_has_identity).get


class Encoder:
    """Digests values as they are at one moment. It reads each object once.

    Attributes:
        ir: The Modules, operations, types and attributes that it has met.
        unfilled: The `cached_property` names that were empty, by the `id` of their object.
    """

    def __init__(
        self,
        origins: Origins,
        ignore: Collection[str],
        locations: bool,
        arguments: Sequence[object],
    ) -> None:
        self.origins = origins
        self.ir: list[Handle] = []
        self.unfilled: dict[int, frozenset[str]] = {}
        # This makes the text that stands for a str, such as a path without the checkout's folder.
        self.respell: Callable[[str], str] | None = None
        self._ignore, self.locations, self._arguments = ignore, locations, arguments
        self._budget = MAX_OBJECTS
        # Objects are held, so that no other takes their `id`.
        self._nodes: dict[int, tuple[object, _Node]] = {}
        self._depth = 0

    def later(self, unchanged: Iterable[object] = ()) -> Self:
        """An encoder for a later moment, to which a newly filled `cached_property` is no change."""
        later = copy.copy(self)
        later.ir, later.respell, later._budget = [], None, MAX_OBJECTS
        later._nodes = {
            id(obj): self._nodes[id(obj)] for obj in unchanged if id(obj) in self._nodes
        }
        return later

    def digest(self, value: object, path: str = "") -> Digest:
        """Raises `Opaque`, whose `path` leads from `value` to the object that has no key."""
        digest, queue, numbers = hashlib.sha256(), [(value,)], dict[int, int]()
        holders: list[int] = [0]
        for at, obj in enumerate(queue):
            try:
                node = self._node(obj)
            except Opaque as problem:
                way = _way_to(problem.culprit, queue, holders, at)
                problem.path = path + _spell_path(way)
                raise
            for linked in node.linked:
                if numbers.setdefault(id(linked), len(queue)) == len(queue):
                    queue.append(linked)
                    holders.append(at)
            digest.update(b"%b%a" % (node.digest, [numbers[id(each)] for each in node.linked]))
        return Digest(digest.hexdigest()[:32], queue[1:])

    def _node(self, obj: Any) -> _Node:
        if known := self._nodes.get(id(obj)):
            return known[1]
        if self._depth >= _MAX_DEPTH:
            raise Opaque(f"is nested more than {_MAX_DEPTH} deep")
        self._depth += 1
        try:
            node = self._combine(self._parts(obj))
        except Opaque as problem:
            problem.culprit = obj if problem.culprit is None else problem.culprit
            raise
        except InvalidArgument:
            raise
        except Exception as error:  # Reading may run the user's code, or go too deep.
            raise Opaque(f"cannot be read: {error!r}") from error
        finally:
            self._depth -= 1
        self._nodes[id(obj)] = obj, node
        return node

    def _combine(self, parts: Parts) -> _Node:
        pieces, linked = [], dict[int, tuple[int, Any]]()

        def position(obj: object) -> int:
            return linked.setdefault(id(obj), (len(linked), obj))[0]

        for part in parts:
            cls = type(part)
            if id(cls) in _ATOMS_BY_ID:
                pieces.append(_spell(self.respell(part) if cls is str and self.respell else part))
            elif cls is Named or self._has_identity(cls):
                pieces.append(b"@%d;" % position(part))
            else:
                node = self._node(part)
                pieces.append(b"(%b%a" % (node.digest, list(map(position, node.linked))))
        self._budget -= len(pieces)
        if self._budget < 0:
            raise Opaque(f"holds more than {MAX_OBJECTS:,} objects")
        digest = hashlib.sha256(b"".join(pieces)).digest()
        return _Node(digest, tuple(obj for _, obj in linked.values()))

    def _parts(self, obj: Any) -> Parts:
        cls = type(obj)
        if cls is tuple or cls is list or cls is dict or cls is Named:
            return cls.__name__, *parts_of(obj)
        cls = type(obj := behind_wrappers(obj))
        if registered := registered_key(cls):
            return "registered", cls, registered(obj)
        if handle := classify(cls):
            return self._handle(obj, handle)
        if issubclass(cls, ModuleType) and library_parts(obj, base_names(cls)) is None:
            name = module_name(attributes_of(obj))
            return "module", self._module(name) if name else definitions.members(obj)
        if issubclass(cls, type):
            return self._library_name(obj) or self._class(obj)
        if cls is FunctionType:
            return self._function(obj)
        if callable(obj) and (parts := self._callable(obj)):
            return parts
        bases = base_names(cls)
        if is_inert(obj, bases):
            return ["inert"]
        return "instance", cls, *self._instance(obj, bases)

    def _instance(self, obj: Any, bases: list[str]) -> Parts:
        cls = type(obj)
        if issubclass(cls, enum.Enum):
            state = {k: v for k, v in state_of(obj).items() if k[0] + k[-1] != "__"}
            return obj._name_, obj._value_, *pairs(state)
        if issubclass(cls, set | frozenset):
            # The order of iteration depends on the hash seed.
            items = items_of(obj)
            if not any(obj is argument for argument in self._arguments):
                items = tuple(sorted(items, key=self._sort_key))
            return items, *self._state(obj)
        if (parts := library_parts(obj, bases)) is not None:
            return parts
        if layout_of(cls) is not PLAIN:
            return parts_of(obj), *self._state(obj)
        is_library, is_native = self._is_librarys(cls), has_hidden_state(cls)
        is_record = defines(cls, "__dataclass_fields__")
        if defines(cls, "__eq__") and (is_native or (is_library and not is_record)):
            return reduced(obj)
        if is_library and (named := _library_constant(obj, is_native)):
            return named
        if is_native:
            raise Opaque(f"holds {an_object(obj)}, whose state cannot be read")
        return self._state(obj)

    def _has_identity(self, cls: type) -> bool:
        return has_identity(cls)

    def _is_librarys(self, cls: type) -> bool:
        """Whether a class's instances count by their name or their pickle, if they have one."""
        return self.origins.of_definition(cls).is_library

    def _sort_key(self, item: object) -> bytes:
        return _spell(item) if is_atom(item) else self.digest(item).hex.encode()

    def _state(self, obj: object) -> tuple[Any, ...]:
        state = state_of(obj)
        if lazy_names := shape_of(type(obj)).lazy_names:
            for name in self.unfilled.setdefault(id(obj), lazy_names - state.keys()):
                state.pop(name, None)
        return pairs(state)

    def _library_name(self, obj: Any) -> Parts | None:
        """What stands for a definition that a library has a name for."""
        if found := own_name(obj):
            return [Named(*found)] if self.origins.of_name(found[0]).is_library else None
        # Some bindings define their Context inside a function.
        is_native = issubclass(type(obj), type) and (is_native_class(obj) or classify(obj))
        if is_native and self.origins.of_definition(obj).is_library:
            return [Named(obj.__module__, obj.__qualname__)]
        return None

    def _callable(self, obj: Any) -> Parts | None:
        cls = type(obj)
        if named := self._library_name(obj):
            return named
        if cls is BuiltinFunctionType:
            return "builtin", obj.__name__, obj.__self__
        if cls is LRU_CACHE:
            return "cached", obj.__wrapped__, *pairs(added_attributes(obj))
        if issubclass(cls, CachedFunction):
            depends_on = obj._cache.options.depends_on
            return (
                "cached",
                obj.__wrapped__,
                pairs(added_attributes(obj)),
                depends_on and depends_on(),
            )
        return None

    def _module(self, name: object) -> object:
        """The cached function's own module has one name as a script, and another when imported."""
        return "" if name == self.origins.home.get("__name__") else usual_name(name)

    def _class(self, cls: type) -> Parts:
        members = self._without_ignored(definitions.members(cls), cls.__name__)
        names = cls.__name__, cls.__qualname__, self._module(cls.__module__)
        return (
            "class",
            names,
            type(cls),
            cls.__bases__,
            members,
            pairs(definitions.annotations(cls)),
        )

    def _without_ignored(self, members: dict[str, Any], owner: str = "") -> tuple[Any, ...]:
        ignore = self._ignore
        return pairs(
            {k: v for k, v in members.items() if k not in ignore and f"{owner}.{k}" not in ignore}
        )

    def _function(self, function: FunctionType) -> Parts:
        code, origin = code_of(function), self.origins.of_definition(function)
        members, closure = definitions.members(function), definitions.closure(function)
        if origin.is_library:
            module = str(function.__globals__.get("__name__"))
            if named := self._library_name(function):
                return named
            if code.co_qualname.startswith("singledispatch.") and "registry" in members:
                return "singledispatch", members["registry"]
            if "<" not in code.co_qualname and not closure and module in sys.modules:
                return [Named(module, code.co_qualname)]
        syntax = None if origin.is_library else syntax_of(function)
        is_detached = not (
            function.__globals__ is self.origins.home or module_name(function.__globals__)
        )
        # No later process could find the globals of a function that is in no module.
        named_values = globals_in(function) if is_detached and not origin.is_library else {}
        # The cached function's own parameters can be ignored too.
        defaults = definitions.defaults(function)
        return (
            *("function", instructions_of(code), syntax and syntax.digest),
            (
                function.__name__,
                function.__qualname__,
                function.__doc__,
                self._module(function.__module__),
            ),
            pairs(definitions.annotations(function)),
            self._without_ignored(defaults)
            if function is self.origins.function
            else pairs(defaults),
            *map(self._without_ignored, (members, closure, named_values)),
        )

    def _handle(self, obj: Any, handle: HandleClass) -> Parts:
        cls, ir = type(obj), Named(handle.binding.ir.__name__, handle.base.__name__)
        is_argument = any(obj is argument for argument in self._arguments)
        if handle.role is Role.OPERATION and not is_argument:
            raise Opaque("holds an operation, which may have been erased. Pass it as an argument")
        if handle.role is Role.CONTEXT:
            return ir, context_settings(obj)
        if handle.role is Role.LOCATION:
            return ir, obj.attr if self.locations else None
        try:
            digest = exact_digest(obj, locations=self.locations)
        except ValueError as error:
            if is_argument and handle.role is not Role.UNIQUED and problem_with(obj):
                raise InvalidArgument(str(error)) from None
            raise
        if digest:
            self.ir.append(obj)
            is_subclass = handle.role is Role.UNIQUED and cls.__dictoffset__
            return ir, digest, (cls, *self._state(obj)) if is_subclass else None
        if handle.role is Role.UNIQUED:  # It is an affine expression, map or set.
            return ir, str(obj)
        raise Opaque(f"holds {an_object(obj)}, whose state cannot be read")


def _library_constant(obj: Any, is_native: bool) -> Parts | None:
    """What stands for an object that a library has a name for."""
    cls = type(obj)
    if defines(cls, "__members__") and defines(cls, "__int__"):  # It is an enum of pybind11's.
        return [int(obj)]
    # A native object that pickles as its name is a constant, such as `torch.float32`.
    if is_native and defines(cls, "__reduce__") and isinstance(name := obj.__reduce__(), str):
        return [name]
    if is_native or cls.__module__.partition(".")[0] in sys.stdlib_module_names:
        return None
    names = (k for k, v in (namespace_of(cls.__module__) or {}).copy().items() if v is obj)
    return next(([Named(cls.__module__, name)] for name in names), None)


def globals_in(function: FunctionType) -> dict[str, Any]:
    namespace = function.__globals__
    names = (chain[0] for chain in names_of(code_of(function)).globals)
    return {name: namespace[name] for name in names if name in namespace}


def _way_to(culprit: object, queue: list[Any], holders: list[int], at: int) -> list[Any]:
    """The objects from the value that is being digested to `queue[at]`, and then `culprit`."""
    way = [culprit]
    while at:
        way.append(queue[at])
        at = holders[at]
    return [queue[0][0], *reversed(way)]


def _spell_path(way: list[Any]) -> str:
    """The attributes and items that lead along `way`, as they would be written."""
    path = ""
    for outer, inner in itertools.pairwise(way):
        items: Any = (
            dict.items(outer) if issubclass(type(outer), dict) else enumerate(items_of(outer))
        )
        steps = {id(value): f"[{show(key)}]" for key, value in items}
        steps |= {id(value): f".{name}" for name, value in state_of(outer).items()}
        path += "" if inner is outer else steps.get(id(inner), "")
    # PyTorch keeps a module's parameters and children in these, but shows them as attributes.
    return re.sub(r"\._(?:modules|parameters|buffers)\['([A-Za-z_]\w*)'\]", r".\1", path)
