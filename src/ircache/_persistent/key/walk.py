"""Following a function to everything that it names.

Each function, class and global becomes one part of the key, under a label. Parts refer to each
other by label, so recursion needs no care, and a change shows in the one part that has it.
"""

import builtins
import functools
import hashlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Collection, Hashable, Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from ..._base import defines, state_of
from ..._keys import ir_digest
from ..._mlir import HandleClass, Role, classify
from . import definitions
from .bytecode import Chain, Import, summarize
from .errors import Opaque, Unkeyable
from .origins import STANDARD, Origin, origin_before_import, origin_by_name, origin_of
from .packages import Package
from .values import Encoder, Parts, a, has_hidden_state

_MISSING = object()
_LRU_CACHE = type(functools.cache(len))
_OURS = __name__.partition(".")[0]


class Walk(Encoder):
    """Collects the parts of one key."""

    def __init__(self, function: Any, ignore: Collection[str], locations: bool) -> None:
        super().__init__()
        self.parts: dict[str, str] = {}
        self.packages: set[Package] = set()
        # The operations that the caller has vouched are alive, by `id`.
        self.live: set[int] = set()
        self.has_imported = False
        self._locations = locations
        self._root = definitions.innermost(function)
        self._home: dict[str, Any] = getattr(self._root, "__globals__", {})
        self._ignored = set(ignore)
        self._ignored_defaults: set[str] = set()
        if isinstance(self._root, FunctionType):
            # A parameter's name must not also hide a helper's global of the same name.
            self._ignored_defaults = self._ignored & {*inspect.signature(self._root).parameters}
            self._ignored -= self._ignored_defaults
        self._dynamic = definitions.dynamic_objects()
        self._labels: dict[Hashable, str] = {}
        self._pending: dict[str, tuple[Callable[[], object], str]] = {}

    def add(
        self, identity: Hashable, label: str, read: Callable[[], object], name: str = ""
    ) -> str:
        """Make what `read` returns a part, once. `name` is what `ignore=` would call it."""
        if identity not in self._labels:
            unique, count = label, 1
            while unique in self.parts:
                count += 1
                unique = f"{label} ({count})"
            self._labels[identity] = unique
            self.parts[unique] = ""
            self._pending[unique] = read, name
        return self._labels[identity]

    def finish(self) -> None:
        """Digest every part, and those that they lead to. Raises `Unkeyable`."""
        held = []  # Labels go by `id`, which must not be reused.
        while self._pending:
            # Sorted, since the order in which a set's items are met depends on the hash seed.
            batch, self._pending = sorted(self._pending.items()), {}
            held.append(batch)
            for label, (read, name) in batch:
                try:
                    self.parts[label] = hashlib.sha256(self.encode(read())).hexdigest()
                except Opaque as problem:
                    raise Unkeyable(f"{label} {problem}. {_ways_out(name)}") from None
                except RecursionError:
                    raise Unkeyable(f"{label} is nested too deep. {_ways_out(name)}") from None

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
        return origin.packages == origin_of(self._home).packages

    def reference(self, obj: Any) -> Parts | None:
        cls = type(obj)
        if name := self._dynamic.get(id(obj)):
            raise Opaque(f"is {name}, through which code can reach what it does not name")
        if handle := classify(cls):
            return self._ir(obj, handle)
        if issubclass(cls, ModuleType):
            name = str(vars(obj).get("__name__"))
            if self._is_library(origin_of(vars(obj)), name):
                return "library", name
            return "part", self.add(id(obj), f"module {name}", lambda: self._module(obj))
        if issubclass(cls, type):
            return self._class_reference(obj)
        if cls is FunctionType:
            return self._function_reference(obj)
        if not callable(obj):
            return None
        if named := self._library_name(obj):
            return named
        if cls is BuiltinFunctionType:
            return "builtin", obj.__name__, obj.__self__
        if cls is _LRU_CACHE:
            return "cached", obj.__wrapped__
        if cls.__module__.partition(".")[0] == _OURS and hasattr(obj, "__wrapped__"):
            depends_on = obj._cache.options.depends_on
            return "cached", obj.__wrapped__, depends_on and depends_on()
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
        namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
        name = next((name for name, value in namespace.copy().items() if value is obj), None)
        return None if name is None else (name, state_of(obj))

    def _library_name(self, obj: Any) -> Parts | None:
        found = definitions.own_name(obj)
        if found and self._is_library(origin_by_name(found[0]), found[0]):
            return "library", *found
        return None

    def _ir(self, obj: Any, handle: HandleClass) -> Parts:
        ir, cls = handle.binding.ir, type(obj)
        self.packages.update(origin_of(vars(ir)).packages)
        if handle.role is Role.OPERATION and id(obj) not in self.live:
            raise Opaque("holds an operation, which may have been erased. Pass it as an argument")
        if handle.role is Role.LOCATION:
            return "location", obj.attr if self._locations else None
        if digest := ir_digest(obj, locations=self._locations):
            is_subclass = handle.role is Role.UNIQUED and cls.__dictoffset__
            return "ir", ir.__name__, digest, (cls, state_of(obj)) if is_subclass else None
        if handle.role is Role.UNIQUED:  # An affine expression, map or set.
            return "affine", ir.__name__, handle.base.__name__, str(obj)
        raise Opaque(f"holds {a(obj)}, which has only an identity")

    def _class_reference(self, cls: type) -> Parts:
        if named := self._library_name(cls):
            return named
        is_native = not cls.__flags__ & (1 << 9) or (
            "__new__" in vars(cls) and type(vars(cls)["__new__"]) is BuiltinFunctionType
        )
        if is_native and self.is_library(cls):
            return "library", cls.__module__, cls.__qualname__
        return "part", self.add(id(cls), f"class {cls.__qualname__}", lambda: self._class(cls))

    def _class(self, cls: type) -> object:
        attributes = [
            (name, self._named("attribute", (cls.__name__, name), id(cls), value))
            if not name.startswith("__")
            else (name, value)
            for name, value in definitions.members(cls).items()
        ]
        return cls.__qualname__, type(cls), cls.__bases__, attributes, definitions.annotations(cls)

    def _module(self, module: ModuleType) -> object:
        found = sorted(definitions.members(module).items())
        return [(name, self._variable("global", vars(module), (name,), v)) for name, v in found]

    def _function_reference(self, function: FunctionType) -> Parts:
        namespace, code = function.__globals__, function.__code__
        is_library = self._is_library(origin_of(namespace), namespace.get("__name__"))
        if is_library and function is not self._root:
            if "<" not in code.co_qualname and not function.__closure__:
                return "library", namespace["__name__"], code.co_qualname
            if named := self._library_name(function):
                return named
            if code.co_qualname.startswith("singledispatch.") and "registry" in vars(function):
                return "singledispatch", function.registry  # type: ignore[attr-defined]
        read = functools.partial(self._function, function, is_library)
        return "part", self.add(id(function), f"function {code.co_qualname}", read)

    def _function(self, function: FunctionType, is_library: bool) -> object:
        code, name = summarize(function.__code__), function.__code__.co_name
        ignored = self._ignored_defaults if function is self._root else ()
        cells = definitions.closure(function)
        parts: list[object] = [
            (code.instructions, code.constants),
            (function.__name__, function.__doc__, definitions.annotations(function)),
            definitions.members(function),
            [
                self.add((id(function), key), f"default {key} of {name}", lambda v=value: v)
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
            raise Unkeyable(
                f"function {function.__qualname__} reads {dynamic[0]}, through which it can reach "
                f"what it does not name. {_ways_out(dynamic[0])}"
            )
        namespace = function.__globals__
        for chain in code.globals:
            value = namespace.get(chain[0], vars(builtins).get(chain[0], _MISSING))
            parts.append(self._variable("global", namespace, chain, value))
        for statement in code.imports:
            parts += self._import(statement, namespace)
        return parts

    def _variable(self, kind: str, owner: object, chain: Chain, value: Any) -> object:
        """Read as many of the chain's attributes as can be read without running the body."""
        length, is_standard = 1, False
        while length < len(chain) and not self._is_ignored(chain[:length]):
            if id(value) in self._dynamic and not isinstance(value, ModuleType):
                break
            if issubclass(type(value), ModuleType):
                origin = origin_of(vars(value))
                self._is_library(origin, vars(value).get("__name__"))
                is_standard = origin == STANDARD
                inner = getattr(value, chain[length], _MISSING)
            elif is_standard or (inner := _class_constant(value, chain[length])) is _MISSING:
                break
            value, length = inner, length + 1
        chain = chain[:length]
        if value is _MISSING:
            return "unbound"
        if definitions.is_location(chain[-1]) or value is os.environ:
            return "not counted"
        if is_standard and id(value) not in self._dynamic and value is not sys.argv:
            return "standard", chain
        if chain == ("__name__",) and value == "__mp_main__":
            value = "__main__"
        return self._named(kind, chain, id(owner), value)

    def _named(self, kind: str, chain: Chain, owner: int, value: Any) -> object:
        name = ".".join(chain)
        if self._is_ignored(chain):
            return "ignored"
        if type(value) is FunctionType or (issubclass(type(value), type)):
            if id(value) not in self._dynamic:
                return [value]
        return self.add((owner, chain, id(value)), f"{kind} {name}", lambda: value, name)

    def _is_ignored(self, chain: Chain) -> bool:
        return chain[-1] in self._ignored or ".".join(chain) in self._ignored

    def _import(self, statement: Import, namespace: dict[str, Any]) -> Iterator[object]:
        relative = "." * statement.level + statement.module
        if not self._ignored.isdisjoint((statement.module, statement.member)):
            return
        try:
            name = importlib.util.resolve_name(relative, namespace.get("__package__"))
            start = tuple(name.split(".")) if statement.member else (name.partition(".")[0],)
            # The statement itself may lead into a library that its uses do not.
            paths = [name.split("."), *(start + use for use in statement.uses)]
            origins = [origin_before_import(path) for path in paths]
            is_library = [
                origin != STANDARD and self._is_library(origin, ".".join(path))
                for origin, path in zip(origins, paths, strict=True)
            ]
            if all(is_library[1:]):
                return
            loaded = len(sys.modules)
            members = [statement.member] if statement.member else []
            module = __import__(name, fromlist=members)
            self.has_imported |= len(sys.modules) != loaded
        except ImportError:
            yield "missing"
            return
        except Exception as error:
            raise Unkeyable(
                f"importing {relative} raised {error!r}. {_ways_out(statement.module)}"
            ) from error
        for use, skip in zip(statement.uses, is_library[1:], strict=True):
            if not skip:
                yield self._variable("global", module, (start[-1], *use), module)


def _class_constant(cls: Any, name: str) -> Any:
    """A class attribute that is plain data, so that the rest of the class need not count."""
    if type(cls) is not type or defines(type, name) or hasattr(object, name):
        return _MISSING
    value = inspect.getattr_static(cls, name, _MISSING)
    return _MISSING if defines(type(value), "__get__") else value


def _ways_out(name: str) -> str:
    ignore = f"ignore=[{name!r}]" if name else "ignore="
    return (
        f"Say what identifies it with register_key() or key=, or leave it out with {ignore} "
        f"and list what matters in depends_on=."
    )
