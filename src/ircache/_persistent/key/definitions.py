"""What functions, classes and modules consist of, without where they were written."""

import abc
import dataclasses
import enum
import functools
import inspect
import os
import struct
import sys
import typing
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from ..._core.classes import registered_key
from ..._core.contents import attributes_of, defines, has_native_state, slots_of, state_of
from ..._core.function import CachedFunction

MISSING = object()
_IS_HEAP_TYPE = 1 << 9
_NAMESPACE_GETTER = SimpleNamespace.__getattribute__

# These tell where a thing was defined, or are caches that fill as the program runs.
_BOOKKEEPING = {
    *("__module__", "__firstlineno__", "__dict__", "__weakref__", "__slotnames__", "_abc_impl"),
    *("__annotations__", "__annotate__", "__annotate_func__", "__annotations_cache__"),
    *("__file__", "__cached__", "__path__", "__spec__", "__loader__", "__package__"),
    *("__builtins__", "__warningregistry__", "__conditional_annotations__", "__signature__"),
    *("__classcell__", "__classdictcell__", "__static_attributes__"),
    # Pydantic derives these from a model's fields, validators and configuration.
    *("__pydantic_validator__", "__pydantic_serializer__", "__pydantic_core_schema__"),
    *("__pydantic_parent_namespace__", "__pydantic_setattr_handlers__"),
}
# CuTe DSL puts these on a function, and changes them when it first compiles that.
_CUTE_BOOKKEEPING = (
    "_dsl_",
    "_decorator_location",
    "_decorator_frame",
    "_original_code",
    "_preprocessed",
)
_ENUM_CACHES = {"_value2member_map_", "_hashable_values_", "_unhashable_values_"}


def members(owner: type | ModuleType | FunctionType) -> dict[str, Any]:
    """The attributes that a class, module or function defines itself."""
    found = {name: value for name, value in vars(owner).copy().items() if name not in _BOOKKEEPING}
    if isinstance(owner, enum.EnumType):
        return {name: value for name, value in found.items() if name not in _ENUM_CACHES}
    if "_dsl_cls" in found or "_dsl_object" in found:
        dsl = found.get("_dsl_cls") or type(found["_dsl_object"])
        found = {k: v for k, v in found.items() if not k.startswith(_CUTE_BOOKKEEPING)} | {
            "dsl": dsl
        }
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
        if behind_wrappers(vars(found).get(last := name.rpartition(".")[2])) is obj:
            return module, last
        for part in name.split("."):
            found = inspect.getattr_static(found, part)
    except Exception:
        return None
    if type(found) is staticmethod:
        found = found.__func__
    return (module, name) if behind_wrappers(found) is obj else None


def class_of_receiver(function: Any, first_argument: Any) -> type | None:
    """The class of `self` or `cls`, if `function` is a method and this is its receiver."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    cls: type = first_argument if issubclass(type(first_argument), type) else type(first_argument)
    return cls if any(base.__qualname__ == owner for base in cls.__mro__) else None


def added_attributes(cached: object) -> dict[str, Any]:
    """The attributes that a program has put on a cached function."""
    return {k: v for k, v in state_of(cached).items() if not k.startswith(("_", "cache_"))}


def is_native_class(cls: type) -> bool:
    is_static = not cls.__flags__ & _IS_HEAP_TYPE
    return (
        is_static
        or cls.__module__ in ("nanobind", "pybind11_builtins")
        or type(vars(cls).get("__new__")) is BuiltinFunctionType
    )


def has_hidden_state(cls: type) -> bool:
    """Whether instances hold more than their attributes, as those of native classes do."""
    if has_native_state(cls) or is_native_class(cls):
        return True
    # A native class may have no constructor. Its instances are then told by their size.
    pointers = len(slots_of(cls)) + (cls.__dictoffset__ > 0) + (cls.__weakrefoffset__ > 0)
    return cls.__basicsize__ > object.__basicsize__ + pointers * struct.calcsize("P")


def base_names(cls: type) -> list[str]:
    """The full names of a class and its bases, to recognise a library's without importing it."""
    return [f"{base.__module__}.{base.__qualname__}" for base in cls.__mro__]


def plain_attribute(owner: Any, name: str) -> Any:
    """An attribute that is read without running any code, so the rest of `owner` need not count."""
    cls = type(owner)
    getter = inspect.getattr_static(cls, "__getattribute__")
    if getter not in (type.__getattribute__, object.__getattribute__, _NAMESPACE_GETTER):
        return MISSING
    if issubclass(cls, enum.EnumType) or hasattr(object, name) or registered_key(cls):
        return MISSING
    is_class = issubclass(cls, type)
    value = inspect.getattr_static(owner, name, MISSING)
    if defines(cls, name) if is_class else value is not attributes_of(owner).get(name):
        return MISSING
    kind = type(value)
    is_native_method = callable(value) and has_hidden_state(kind) and not issubclass(kind, type)
    return MISSING if is_class and (is_native_method or defines(kind, "__get__")) else value


def function_id(function: Any) -> str:
    """A function's module and name. A change to its code leaves this as it is."""
    named = function if hasattr(function, "__qualname__") else type(function)
    module = getattr(named, "__module__", None)
    if module in ("__main__", "__mp_main__"):
        # Scripts are told apart by the name that they would be imported by.
        namespace = getattr(function, "__globals__", None) or vars(sys.modules[module])
        script = os.path.splitext(os.path.basename(namespace.get("__file__") or "__main__"))[0]
        module = getattr(namespace.get("__spec__"), "name", script)
    return f"{module}.{named.__qualname__}"


def usual_name(module: object) -> object:
    """A worker that `multiprocessing` spawns has another name for the script."""
    return "__main__" if module == "__mp_main__" else module


def behind_wrappers(obj: Any) -> Any:
    """What one of ircache's own wrappers stands for, since a process may or may not have them."""
    cls = type(obj)
    module = obj.__globals__.get("__name__") if cls is FunctionType else cls.__module__
    if (
        type(module) is not str
        or not module.startswith("ircache.")
        or issubclass(cls, CachedFunction)
    ):
        return obj
    wrapped = (vars(obj) if issubclass(cls, type) else attributes_of(obj)).get("__wrapped__")
    return obj if wrapped is None else behind_wrappers(wrapped)
