"""Digests in which a class counts by its name, and its members count apart."""

import gc
import hashlib
import marshal
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, Self

from ..._core.classes import registered_key
from ..._core.contents import pairs
from ..._ir.binding import HandleClass, classify
from ..key import definitions
from ..key.definitions import base_names, behind_wrappers, has_hidden_state, is_native_class
from ..key.libraries import Parts, an_object
from ..key.origins import STANDARD, module_name, namespace_of
from ..key.parts import Opaque, Part
from ..key.syntax import code_of, syntax_of
from ..key.values import Digest, Encoder, globals_in, has_identity, is_atom
from .dsl import Dsl, StrictOrigins

_NATIVE_FUNCTIONS = ("nb_func", "nb_method", "cython_function_or_method", "ufunc")
_ARRAYS = frozenset(("numpy.ndarray", "torch.Tensor"))


class Unavailable:
    """The base of objects that stand in for a value that is gone, and so have no key."""

    __slots__ = ()


class StrictEncoder(Encoder):
    """An encoder for one trace.

    Attributes:
        decorated: The functions with a DSL's decorator that it has met, by their `id`.
    """

    def __init__(self, origins: StrictOrigins, dsl: Dsl) -> None:
        super().__init__(origins, (), False, ())
        self.dsl = dsl
        self.decorated: dict[int, FunctionType] = {}
        self._addresses: dict[int, str] = {}
        self._digests: dict[int, Digest] = {}
        self._codes: dict[int, bytes] = {}
        # These are held, so that no other object takes their `id`.
        self._held: list[object] = []

    def later(self, unchanged: Iterable[object] = ()) -> Self:
        later = super().later(unchanged)
        later._addresses, later._digests = {}, {}
        return later

    def digest(self, value: object, path: str = "") -> Digest:
        """The same few objects are in the annotations of many functions."""
        if not (digest := self._digests.get(id(value))):
            digest = self._digests[id(value)] = super().digest(value, path)
            self._held.append(value)
        return digest

    def address(self, definition: Any) -> str:
        """The module and the name under which a class or a function is found, or else nothing."""
        if (address := self._addresses.get(id(definition))) is None:
            module, names = definition.__module__, definition.__qualname__
            first, *others = names.split(".")
            found = (namespace_of(module) or {}).get(first)
            for name in others:
                found = getattr(found, "__dict__", {}).get(name)
            address = f"{self._module(module)}:{names}" if found is definition else ""
            self._addresses[id(definition)] = address
            self._held.append(definition)
        return address

    def class_name(self, cls: type) -> str:
        """What a class counts by, or nothing if it counts by its members."""
        if address := self.address(cls):
            return address
        return f"{cls.__module__} {cls.__name__}" if is_native_class(cls) or classify(cls) else ""

    def function_parts(self, function: FunctionType) -> list[Any]:
        attributes, namespace, code = vars(function), function.__globals__, function.__code__
        if "registry" in attributes and code.co_qualname.startswith("singledispatch."):
            return [attributes["registry"]]
        if attributes:
            code = code_of(function)
        if not (digest := self._codes.get(id(code))):
            digest = self._codes[id(code)] = marshalled_digest(_facts(code))
            self._held.append(code)
        module = self._module(namespace.get("__name__"))
        parts = [module, function.__qualname__, digest, *(function.__defaults__ or ())]
        if function.__kwdefaults__:
            parts += pairs(function.__kwdefaults__)
        if function.__closure__:
            parts += gc.get_referents(*function.__closure__)
        if attributes:
            members = definitions.members(function)
            if id(members.get("__wrapped__", members)) in map(id, parts):
                del members["__wrapped__"]
            parts += pairs(members)
        if is_decorated := "_decorator_location" in attributes:
            self.decorated[id(function)] = function
        if is_decorated or not self.origins.of(namespace).is_library:
            parts += function.__name__, function.__doc__, *pairs(definitions.annotations(function))
            if not module_name(namespace):  # No later process could find these globals.
                parts += pairs(globals_in(function))
            if "__file__" not in namespace and (syntax := syntax_of(function)):
                parts.append(syntax.digest)
        return parts

    def held_by_name(self, objects: Iterable[Any]) -> Iterator[Part]:
        """The plain values that the user's functions hold. These parts only explain a miss."""
        for function in objects:
            if (
                type(function) is FunctionType
                and not self.origins.of_definition(function).is_library
            ):
                held = {"closure variable": definitions.closure(function)}
                if not module_name(function.__globals__):
                    held["global"] = globals_in(function)
                for kind, values in held.items():
                    yield from (Part(f"{kind} {k}", v) for k, v in values.items() if is_atom(v))

    def _parts(self, obj: Any) -> Parts:
        cls = type(obj := behind_wrappers(obj))
        if cls is FunctionType:
            return "function", *self.function_parts(obj)
        if issubclass(cls, type):
            return ("class", name) if (name := self.class_name(obj)) else self._class(obj)
        if cls is object or issubclass(cls, self.dsl.keyed_apart):
            return [cls]
        if issubclass(cls, Unavailable):
            raise Opaque("holds what an earlier trace left")
        if not (_ARRAYS.isdisjoint(base_names(cls)) or registered_key(cls)):
            raise Opaque(f"holds {an_object(obj)}, whose address a trace could use")
        return super()._parts(obj)

    def _library_name(self, obj: Any) -> Parts | None:
        """A native function counts by its name, and all else by what it holds."""
        cls = type(obj)
        is_bound = cls is BuiltinFunctionType and type(obj.__self__) is not ModuleType
        is_function = cls is BuiltinFunctionType or cls.__name__.endswith(_NATIVE_FUNCTIONS)
        return [full_name(obj)] if is_function and not (is_bound and obj.__self__) else None

    def _has_identity(self, cls: type) -> bool:
        """A DSL tells equal objects apart, as it does two symbolic sizes."""
        return has_identity(cls) or (bool(cls.__dictoffset__) and not self._is_librarys(cls))

    def _is_librarys(self, cls: type) -> bool:
        return has_hidden_state(cls) or self.origins.of_definition(cls) is STANDARD

    def _handle(self, obj: Any, handle: HandleClass) -> Parts:
        raise Opaque(f"holds {an_object(obj)}, which may be of a trace that has ended")


def full_name(obj: Any) -> str:
    """A function has the module that it runs in, and not the one that it claims."""
    if type(obj) is FunctionType:
        return f"{obj.__globals__.get('__name__')}.{obj.__code__.co_qualname}"
    name = getattr(obj, "__qualname__", None) or getattr(obj, "__name__", "")
    return f"{getattr(obj, '__module__', None) or type(obj).__module__}.{name}"


def marshalled_digest(data: Any) -> bytes:
    # Later versions of the format depend on reference counts.
    return hashlib.sha256(marshal.dumps(data, 2)).digest()[:16]


def _facts(code: CodeType) -> tuple[object, ...]:
    """What the loaded code does, without its path or its line numbers."""
    constants = [_facts(each) if type(each) is CodeType else each for each in code.co_consts]
    return (
        *(code.co_code, constants, code.co_names, code.co_varnames, code.co_freevars),
        *(code.co_exceptiontable, code.co_argcount, code.co_kwonlyargcount, code.co_flags),
    )
