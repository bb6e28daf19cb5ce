"""What functions, classes and modules consist of, without where they were written."""

import abc
import dataclasses
import enum
import functools
import inspect
import sys
import typing
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ..._core.contents import defines, state_of
from .values import has_hidden_state

MISSING = object()

# These tell where a thing was defined, or are caches that fill as the program runs.
_BOOKKEEPING = {
    *("__module__", "__firstlineno__", "__dict__", "__weakref__", "__slotnames__", "_abc_impl"),
    *("__annotations__", "__annotate__", "__annotate_func__", "__annotations_cache__"),
    *("__file__", "__cached__", "__path__", "__spec__", "__loader__", "__package__"),
    *("__builtins__", "__warningregistry__", "__conditional_annotations__", "__signature__"),
    *("__classcell__", "__classdictcell__"),
    # Pydantic derives these from a model's fields, validators and configuration.
    *("__pydantic_validator__", "__pydantic_serializer__", "__pydantic_core_schema__"),
    *("__pydantic_parent_namespace__", "__pydantic_setattr_handlers__"),
}
_ENUM_CACHES = {"_value2member_map_", "_hashable_values_", "_unhashable_values_"}

# Code that uses one of these can reach things that it does not name.
_DYNAMIC = {
    "builtins": ("globals", "eval", "exec", "__import__"),
    "importlib": ("import_module", "reload", "__import__", "util", "machinery"),
    "importlib.util": ("module_from_spec", "spec_from_file_location"),
    "inspect": ("currentframe", "stack", "getmodule"),
    "pkgutil": ("resolve_name",),
    "pydoc": ("locate",),
    "runpy": ("run_module", "run_path"),
    "sys": ("modules", "path", "_getframe"),
}
DYNAMIC_MODULES = frozenset(_DYNAMIC)
DYNAMIC_ATTRIBUTES = frozenset(("__globals__", "__builtins__", "__subclasses__", "f_globals"))


def dynamic_objects() -> dict[int, str]:
    """The name of each such object, by its `id`."""
    found = {id(sys.modules[name]): name for name in ("builtins", "importlib")}
    for module, names in _DYNAMIC.items():
        namespace = getattr(sys.modules.get(module), "__dict__", {})
        found.update({id(namespace[n]): f"{module}.{n}" for n in names if n in namespace})
    return found


def is_location(name: str) -> bool:
    """Whether a global of this name says where its module is."""
    return name in ("__file__", "__path__", "__cached__")


def members(owner: type | ModuleType | FunctionType) -> dict[str, Any]:
    """The attributes that a class, module or function defines itself."""
    found = {name: value for name, value in vars(owner).copy().items() if name not in _BOOKKEEPING}
    if isinstance(owner, enum.EnumType):
        return {name: value for name, value in found.items() if name not in _ENUM_CACHES}
    if isinstance(owner, FunctionType) and "__signature__" in vars(owner):
        found["__signature__"] = vars(owner)["__signature__"]
    # There is no public way to ask what `register` has made a subclass.
    if "_abc_impl" in vars(owner) and (registry := vars(abc)["_get_dump"](owner)[0]):
        found["__virtual_subclasses__"] = registry
    if "__attrs_attrs__" in found and inspect.isfunction(found.get("__hash__")):
        del found["__hash__"]  # attrs writes a number into it that depends on the hash seed.
    if "__dataclass_params__" in found:
        found["__dataclass_params__"] = state_of(found["__dataclass_params__"])
        # The docstring that is made for a dataclass has the `repr` of each default.
        if dataclasses.is_dataclass(owner) and str(owner.__doc__).startswith(f"{owner.__name__}("):
            del found["__doc__"]
    return found


def annotations(owner: Any) -> dict[str, Any]:
    """DSLs read the types of a kernel's parameters from these."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(owner)


def quoted_code(annotations: Iterable[object]) -> Iterator[CodeType]:
    """The code of the text in annotations, which a DSL evaluates in the function's globals."""
    for annotation in annotations:
        if type(annotation) is typing.ForwardRef:
            annotation = annotation.__forward_arg__
        if type(annotation) is str:
            if code := _compiled(annotation.strip("'\"")) or _compiled(annotation):
                yield code
        elif (origin := typing.get_origin(annotation)) is not typing.Literal:
            inner = typing.get_args(annotation)
            yield from quoted_code(inner[:1] if origin is typing.Annotated else inner)


@functools.lru_cache(maxsize=4096)
def _compiled(text: str) -> CodeType | None:
    try:
        return compile(text, "<annotation>", "eval")
    except (SyntaxError, ValueError):
        return None


def defaults(function: FunctionType) -> dict[str, Any]:
    code = function.__code__
    names = reversed(code.co_varnames[: code.co_argcount])
    positional = zip(names, reversed(function.__defaults__ or ()), strict=False)
    return {**dict(positional), **(function.__kwdefaults__ or {})}


def closure(function: FunctionType) -> dict[str, Any]:
    """The variables of enclosing functions that are bound."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            continue
    return found


def innermost(function: Any) -> Any:
    """The function behind decorators, partials and bound methods."""
    while True:
        function = inspect.unwrap(function)
        if isinstance(function, functools.partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        else:
            return function


def own_name(obj: Any) -> tuple[str, str] | None:
    """The module and the name that an object gives for itself, if it is indeed found there."""
    try:
        module = getattr(obj, "__module__", None) or type(obj).__module__
        name = getattr(obj, "__qualname__", None) or obj.__name__
        found: Any = sys.modules[module]
        # `jax.Array` has a qualified name that leads nowhere.
        if vars(found).get(last := name.rpartition(".")[2]) is obj:
            return module, last
        for part in name.split("."):
            found = inspect.getattr_static(found, part)
    except Exception:
        return None
    if type(found) is staticmethod:
        found = found.__func__
    return (module, name) if found is obj else None


def class_of_receiver(function: Any, first_argument: Any) -> type | None:
    """The class of `self` or `cls`, if `function` is a method and this is its receiver."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    cls: type = first_argument if issubclass(type(first_argument), type) else type(first_argument)
    return cls if any(base.__qualname__ == owner for base in cls.__mro__) else None


def class_constant(cls: Any, name: str) -> Any:
    """A class attribute that is plain data, so that the rest of the class need not count."""
    meta = type(cls)
    if not issubclass(meta, type) or issubclass(meta, enum.EnumType) or hasattr(object, name):
        return MISSING
    if defines(meta, name) or meta.__getattribute__ is not type.__getattribute__:
        return MISSING
    value = inspect.getattr_static(cls, name, MISSING)
    kind = type(value)
    is_native_method = callable(value) and has_hidden_state(kind) and not issubclass(kind, type)
    return MISSING if is_native_method or defines(kind, "__get__") else value


def added_attributes(cached: object) -> dict[str, Any]:
    """The attributes that a program has put on a cached function."""
    return {k: v for k, v in state_of(cached).items() if not k.startswith(("_", "cache_"))}
