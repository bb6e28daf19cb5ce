"""Following a function to everything that it names.

Each function, class and global becomes one part of the key.
"""

import builtins
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from ..._core.arguments import signature
from ..._core.contents import defines, state_of
from ..._ir.binding import Handle, HandleClass, Role, classify
from ..._ir.fingerprint import ir_digest
from ..._ir.scratch import values_of
from ..._ir.serialize import problem_with
from . import definitions
from .bytecode import Chain, Import, Summary, summarize
from .definitions import MISSING, added_attributes, class_constant
from .origins import (
    OURS,
    STANDARD,
    Origin,
    imported_packages,
    origin_before_import,
    origin_by_name,
    origin_of,
)
from .packages import Package
from .parts import InvalidArgument, Later, Opaque, Part, PartList, Unkeyable, unkeyable
from .patches import patches, settings
from .syntax import syntax_of
from .values import Encoder, Parts, a, has_hidden_state, is_atom, is_native_class

_LRU_CACHE = type(functools.cache(len))


class Walk(Encoder):
    """Collects the parts of one key.

    Attributes:
        packages: The installed packages that have been reached.
        has_imported: Whether following the code has imported a module.
    """

    def __init__(
        self, function: Any, ignore: Collection[str], locations: bool, arguments: Sequence[object]
    ) -> None:
        super().__init__()
        self.packages: set[Package] = set()
        self.has_imported = False
        self._list = PartList()
        self._arguments = {id(argument) for argument in arguments}
        self._locations = locations
        self._function_called = function
        self._counts_modules = False
        self._operations: list[tuple[Any, Handle]] = []
        self._names: set[str] = set()
        self._modules: dict[str, object] = {}
        self._root = definitions.innermost(function)
        self._home: dict[str, Any] = getattr(self._root, "__globals__", {})
        self._ignored = set(ignore)
        self._ignored_defaults: set[str] = set()
        if ignore and isinstance(self._root, FunctionType):
            # A parameter's name must not also hide a helper's global of the same name.
            self._ignored_defaults = self._ignored & {*signature(self._root).parameters}
            self._ignored -= self._ignored_defaults
        self._dynamic = definitions.dynamic_objects()

    def digests(self, values: Iterable[Part]) -> dict[str, str]:
        """The digest of each value, and of all that it leads to, by label. Raises `Unkeyable`."""
        for label, value, name in values:
            self._list.add(label, label, value, name)
            # A function that is an argument may be compiled under its module's name.
            self._counts_modules |= type(value) is FunctionType and id(value) in self._arguments
        parts = self._list.digests(self.encode)
        self._require_closed_operations()
        if not (self._counts_modules or "__module__" in self._names):
            return parts  # A helper can then move to another module.
        self._list.add("__module__", "the modules of definitions", sorted(self._modules.items()))
        return self._list.digests(self.encode)

    def _require_closed_operations(self) -> None:
        """Of an operand from outside an operation, the key has only the type."""
        ways_out = sorted(self._names & {"owner", "uses"})
        if ways_out and any(values_of(ir, op).captures for ir, op in self._operations):
            raise Unkeyable(
                f"an operation has operands from outside itself, and the code reads "
                f".{ways_out[0]}, which can lead to IR that is not in the key. Pass the operation "
                f"that holds both, or say what identifies the call with key=."
            )

    def is_library(self, cls: type) -> bool:
        return self._is_library(origin_by_name(cls.__module__), cls.__module__)

    def _is_library(self, origin: Origin | None, module: object) -> bool:
        """Whether a module counts by its packages alone. They join the key in any case."""
        if origin is None or not origin.is_library:
            return False
        self.packages.update(origin.packages)
        # The package that the cached function is in is its user's own, even when it is installed.
        home = str(self._home.get("__name__"))
        is_near = str(module).partition(".")[0] == home.partition(".")[0]
        is_own = module == home or (is_near and not origin.is_compiled and self._shares(origin))
        return origin == STANDARD or not is_own

    def _shares(self, origin: Origin) -> bool:
        return origin.packages[:1] == origin_of(self._home).packages[:1]

    def reference(self, obj: Any) -> Parts | None:
        cls = type(obj)
        if name := self._dynamic.get(id(obj)):
            raise Opaque(f"is {name}, through which code can reach what it does not name")
        if handle := classify(cls):
            return self._ir(obj, handle)
        if issubclass(cls, ModuleType):
            name = str(vars(obj).get("__name__"))
            if self._is_library(origin_of(vars(obj)), name):
                if origin_of(vars(obj)) == STANDARD:
                    return "library", name
                return "library", name, settings(obj), *patches(obj)
            read = Later(lambda: self._module(obj))
            return "part", self._list.add(id(obj), f"module {name}", read)
        if issubclass(cls, type):
            return self._class_reference(obj)
        if cls is FunctionType:
            return self._function_reference(obj)
        return self._callable_reference(obj) if callable(obj) else None

    def _callable_reference(self, obj: Any) -> Parts | None:
        cls = type(obj)
        if named := self._library_name(obj):
            return named
        if cls is BuiltinFunctionType:
            return "builtin", obj.__name__, obj.__self__
        if cls is _LRU_CACHE:
            return "cached", obj.__wrapped__, added_attributes(obj)
        if cls.__module__.partition(".")[0] == OURS and hasattr(obj, "__wrapped__"):
            depends_on = obj._cache.options.depends_on
            return "cached", obj.__wrapped__, added_attributes(obj), depends_on and depends_on()
        return None

    def singleton(self, obj: Any) -> Parts | None:
        cls = type(obj)
        if not self.is_library(cls):
            return None
        if defines(cls, "__members__") and defines(cls, "__int__"):  # An enum of pybind11's.
            return [int(obj)]
        if has_hidden_state(cls):
            # A native object that pickles as its name is a constant, such as `torch.float32`.
            name = obj.__reduce__() if defines(cls, "__reduce__") else None
            return [name] if isinstance(name, str) else None
        namespace = _namespace_of(cls)
        name = next((name for name, value in namespace.copy().items() if value is obj), None)
        return None if name is None else (name, state_of(obj))

    def _library_name(self, obj: Any) -> Parts | None:
        found = definitions.own_name(obj)
        if found and self._is_library(origin := origin_by_name(found[0]), found[0]):
            return "library", *found, *(patches(obj) if origin != STANDARD else ())
        return None

    def _ir(self, obj: Any, handle: HandleClass) -> Parts:
        ir, cls, is_argument = handle.binding.ir, type(obj), id(obj) in self._arguments
        self.packages.update(origin_of(vars(ir)).packages)
        if handle.role is Role.OPERATION and not is_argument:
            raise Opaque("holds an operation, which may have been erased. Pass it as an argument")
        if handle.role is Role.LOCATION:
            return "location", obj.attr if self._locations else None
        try:
            digest = ir_digest(obj, locations=self._locations)
        except ValueError as error:
            if is_argument and handle.role is not Role.UNIQUED and problem_with(obj):
                raise InvalidArgument(str(error)) from None
            raise
        if handle.role is Role.OPERATION:
            self._operations.append((ir, obj.operation))
        if digest:
            is_subclass = handle.role is Role.UNIQUED and cls.__dictoffset__
            return "ir", ir.__name__, digest, (cls, state_of(obj)) if is_subclass else None
        if handle.role is Role.UNIQUED:  # An affine expression, map or set.
            return "affine", ir.__name__, handle.base.__name__, str(obj)
        raise Opaque(f"holds {a(obj)}, which has only an identity")

    def _class_reference(self, cls: type) -> Parts:
        if named := self._library_name(cls):
            return named
        # Some bindings define their Context inside a function.
        is_context = (handle := classify(cls)) and handle.role is Role.CONTEXT
        if (is_context or is_native_class(cls)) and self.is_library(cls):
            return "library", cls.__module__, cls.__qualname__
        return self._definition(cls, f"class {cls.__qualname__}", lambda: self._class(cls))

    def _definition(self, definition: Any, label: str, read: Callable[[], object]) -> Parts:
        label = self._list.add(id(definition), label, Later(read))
        self._modules[label] = _usual_name(definition.__module__)
        return "part", label

    def _class(self, cls: type) -> object:
        attributes = [
            (name, self._named("attribute", (cls.__name__, name), id(cls), value))
            if not name.startswith("__") or name in self._ignored
            else (name, value)
            for name, value in definitions.members(cls).items()
        ]
        annotations = self._annotations(cls, _namespace_of(cls), self.is_library(cls))
        return cls.__name__, cls.__qualname__, type(cls), cls.__bases__, attributes, annotations

    def _annotations(self, owner: Any, namespace: dict[str, Any], is_library: bool) -> object:
        found = definitions.annotations(owner)
        quoted = () if is_library else definitions.quoted_code(found.values())
        return found, [self._globals(summarize(code), namespace) for code in quoted]

    def _module(self, module: ModuleType) -> object:
        found = definitions.members(module).items()
        return [(name, self._variable("global", vars(module), (name,), v)) for name, v in found]

    def _function_reference(self, function: FunctionType) -> Parts:
        namespace, code = function.__globals__, function.__code__
        is_library = self._is_library(origin_of(namespace), namespace.get("__name__"))
        if is_library and function is not self._root:
            is_standard = origin_of(namespace) == STANDARD
            if not is_standard:
                self.packages |= imported_packages(namespace)
            if "<" not in code.co_qualname and not function.__closure__:
                added = () if is_standard else patches(function)
                return "library", namespace["__name__"], code.co_qualname, *added
            if named := self._library_name(function):
                return named
            if namespace["__name__"].partition(".")[0] == OURS and "__wrapped__" in vars(function):
                return "wrapped", vars(function)["__wrapped__"]
            if code.co_qualname.startswith("singledispatch.") and "registry" in vars(function):
                return "singledispatch", function.registry  # type: ignore[attr-defined]
        label = f"function {code.co_qualname}"
        return self._definition(function, label, lambda: self._function(function, is_library))

    def _function(self, function: FunctionType, is_library: bool) -> object:
        code, name = summarize(function.__code__), function.__code__.co_name
        ignored = self._ignored_defaults if function is self._root else ()
        namespace, cells = function.__globals__, definitions.closure(function)
        parts: list[object] = [
            (code.instructions, code.constants),
            (function.__name__, function.__qualname__, function.__doc__),
            self._annotations(function, namespace, is_library),
            definitions.members(function),
            [
                self._list.add((id(function), key), f"default {key} of {name}", value)
                for key, value in definitions.defaults(function).items()
                if key not in ignored
            ],
            [
                self._variable("closure variable", function, chain, cells[chain[0]])
                for chain in code.variables
                if chain[0] in cells
            ],
        ]
        if is_library:
            return parts
        if dynamic := sorted((definitions.DYNAMIC_ATTRIBUTES & code.names) - self._ignored):
            raise unkeyable(
                f"function {function.__qualname__} reads {dynamic[0]}, through which it can reach "
                f"what it does not name",
                dynamic[0],
            )
        self._names |= code.names
        parts += self._globals(code, namespace)
        if function is not self._function_called:  # That one is run, and never read.
            parts += self._source(function, cells)
        for statement in code.imports:
            parts += self._import(statement, namespace)
        return parts

    def _source(self, function: FunctionType, cells: dict[str, Any]) -> Iterator[object]:
        """The function's syntax, and what the annotations of its local variables name."""
        if syntax := syntax_of(function):
            yield syntax.digest
            own = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
            namespace = function.__globals__
            for annotation in definitions.quoted_code(syntax.local_annotations):
                for chain in summarize(annotation).globals:
                    if chain[0] in cells:
                        yield self._variable("closure variable", function, chain, cells[chain[0]])
                    elif chain[0] not in own:
                        yield self._global(chain, namespace)

    def _globals(self, code: Summary, namespace: dict[str, Any]) -> list[object]:
        return [self._global(chain, namespace) for chain in code.globals]

    def _global(self, chain: Chain, namespace: dict[str, Any]) -> object:
        value = namespace.get(chain[0], vars(builtins).get(chain[0], MISSING))
        return self._variable("global", namespace, chain, value)

    def _variable(self, kind: str, owner: object, chain: Chain, value: Any) -> object:
        """Read as many of the chain's attributes as can be read without running the body."""
        length, standard_module = 1, None
        while length < len(chain) and not self._is_ignored(chain[:length]):
            if issubclass(type(value), ModuleType):
                origin, name = origin_of(vars(value)), vars(value).get("__name__")
                self._is_library(origin, name)
                standard_module = name if origin == STANDARD and value is not builtins else None
                inner = getattr(value, chain[length], MISSING)
            elif standard_module or (inner := self._setting(value, chain[length])) is MISSING:
                break
            value, length = inner, length + 1
        chain = chain[:length]
        if value is MISSING:
            return "unbound"
        if definitions.is_location(chain[-1]) or value is os.environ:
            return "not counted"
        if standard_module and id(value) not in self._dynamic and not _is_set_by_programs(value):
            return "standard", standard_module, chain[-1]
        if chain == ("__name__",):
            value = _usual_name(value)
        return self._named(kind, chain, id(owner), value)

    def _setting(self, owner: Any, name: str) -> Any:
        """A class's data, or a plain value in an object of a library's, such as `jax.config`."""
        cls = type(owner)
        if issubclass(cls, type):
            return class_constant(owner, name)
        if origin_by_name(cls.__module__) == STANDARD or classify(cls) or not self.is_library(cls):
            return MISSING
        value = getattr(owner, name, MISSING) if not has_hidden_state(cls) else MISSING
        return value if is_atom(value) else MISSING

    def _named(self, kind: str, chain: Chain, owner: int, value: Any) -> object:
        name = ".".join(chain)
        if self._is_ignored(chain):
            return "ignored"
        is_definition = type(value) is FunctionType or issubclass(type(value), type)
        if is_definition and id(value) not in self._dynamic:
            return [value]
        return self._list.add((owner, chain, id(value)), f"{kind} {name}", value, name)

    def _is_ignored(self, chain: Chain) -> bool:
        return chain[-1] in self._ignored or ".".join(chain) in self._ignored

    def _import(self, statement: Import, namespace: dict[str, Any]) -> Iterator[object]:
        """What an import in a body brings in. A library is not imported, since that takes long."""
        relative = "." * statement.level + statement.module
        if not self._ignored.isdisjoint((statement.module, statement.member)):
            return
        members = [statement.member] if statement.member else []
        try:
            name = importlib.util.resolve_name(relative, namespace.get("__package__"))
            start = name if members else name.partition(".")[0]
            # The statement itself may lead into a library that its uses do not.
            self._is_library(origin_before_import(name.split(".")), name)
            for use in statement.uses:
                path = (*start.split("."), *use)
                origin, chain = origin_before_import(path), (start.rpartition(".")[2], *use)
                is_dynamic = origin == STANDARD and path[0] in definitions.DYNAMIC_MODULES
                if is_dynamic or not self._is_library(origin, ".".join(path)):
                    loaded = len(sys.modules)
                    module = __import__(name, fromlist=members)
                    self.has_imported |= len(sys.modules) != loaded
                    yield self._variable("global", module, chain, module)
                elif origin != STANDARD and _may_have_been_set(sys.modules.get(start), use):
                    yield self._variable("global", sys.modules[start], chain, sys.modules[start])
        except ImportError:
            yield "missing"
        except Exception as error:
            raise unkeyable(f"importing {relative} raised {error!r}", statement.module) from error


def _usual_name(module: object) -> object:
    """A worker that `multiprocessing` spawns has another name for the script."""
    return "__main__" if module == "__mp_main__" else module


def _namespace_of(cls: type) -> dict[str, Any]:
    return getattr(sys.modules.get(cls.__module__), "__dict__", {})


def _may_have_been_set(library: object, attributes: Chain) -> bool:
    """Whether these attributes of a loaded library lead to anything but one of its definitions.

    A definition adds nothing to the key, which is then the same before the library is loaded.
    """
    value: Any = library or MISSING
    last = ""
    for name in attributes:
        if issubclass(type(value), ModuleType):
            value, last = vars(value).get(name, MISSING), name
        elif (constant := class_constant(value, name)) is not MISSING:
            value, last = constant, name
        else:
            break
    if value is MISSING or issubclass(type(value), ModuleType):
        return False
    if type(value) is FunctionType and not origin_of(value.__globals__).is_library:
        return True
    return not callable(value) or getattr(value, "__name__", None) != last or bool(patches(value))


def _is_set_by_programs(value: object) -> bool:
    """Whether this attribute of a standard module is of a kind that a program may have assigned."""
    return value is sys.argv or any(type(value) is cls for cls in (bool, int, float, FunctionType))
