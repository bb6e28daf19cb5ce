"""The native functions of a binding, and what their signatures say that they take and return."""

import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

from .._core.contents import cells, items_of, named_globals
from .binding import Role, classify

_NATIVE_TYPES = ("nb_func", "nb_method", "builtin_function_or_method")
_SPECIAL_METHODS = ("__init__", "__call__", "__setitem__", "__delitem__")

# nanobind and pybind11 both start a docstring with one such line for each overload.
# A signature that was written by hand may leave out `-> None`.
_SIGNATURE = re.compile(r"^(?:\d+\. )?\w*\((.*?)\)(?: -> (.+))?$", re.MULTILINE)
# A class may appear under its Python name, or under that of the C or C++ type behind it.
_MODULE = re.compile(r"\b(?:Mlir|Py)?Module\b")
_OPERATION = re.compile(r"\b(?:Mlir|Py|_)?(?:Module|Operation|OperationBase|OpView)\b")
_PART = re.compile(
    r"\b(?:Mlir|Py)?(?:Value|OpResult|OpOperand|BlockArgument|Block|Region|Operation)(?:List)?\b"
    r"|\b(?:Mlir|Py)?(?:SymbolTable|InsertionPoint|OpAttributeMap|RewriterBase)\b"
)


# Every op that Python code makes goes through one of these.
OP_CREATORS = (
    ("Operation", "create"),
    ("OpView", "__init__"),
    ("OpView", "build_generic"),
    ("_OperationBase", "clone"),
)
# These copy a whole function's ops in native code.
INLINERS = ("_jax_mlir_ext.inlined_func_call",)
# Older releases declare these as returning `object`.
MODULE_MAKERS = ("create", "parse", "parseFile", "_CAPICreate")


class Native(NamedTuple):
    """A native function, method or property setter, and where it is kept."""

    module: str
    owner: Any  # The module or class that has it as an attribute.
    name: str
    function: Any

    @property
    def full_name(self) -> str:
        if not isinstance(self.owner, type):
            return f"{self.module}.{self.name}"
        return f"{self.module}.{self.owner.__name__}.{self.name}"

    @property
    def short_name(self) -> str:
        """A name that is the same in every binding, such as `ir.Operation.erase`."""
        name = self.full_name[self.module.rfind(".") + 1 :]
        return re.sub(r"^ir\._(?:Base)?(Context|Operation)(?:Base)?\.", r"ir.\1.", name)

    def returns_module(self) -> bool:
        return any(_MODULE.search(result) for _, result in self._signatures())

    def may_edit(self) -> bool:
        """Whether it takes a Module or an operation, or takes other IR and returns nothing."""
        handle = classify(self.owner) if isinstance(self.owner, type) else None
        is_constructor = self.name == "__init__"
        if handle and is_constructor:
            return False  # It makes another handle to the same IR.
        receiver = handle.base.__name__ if handle else ""
        for parameters, result in self._signatures():
            taken = f"{receiver} {parameters}"
            returns_nothing = result.strip() in ("None", "") and not is_constructor
            if _OPERATION.search(taken) or (returns_nothing and _PART.search(taken)):
                return True
        return False

    def _signatures(self) -> list[tuple[str, str]]:
        return _SIGNATURE.findall(self.function.__doc__ or "")


def natives_of(name: str, module: ModuleType) -> Iterator[Native]:
    """What an extension module offers, apart from the methods of types and attributes."""
    for attribute, member in list(vars(module).items()):
        if isinstance(member, type):
            yield from _methods_of(name, member)
        elif function := _native_function(attribute, member):
            yield Native(name, module, attribute, function)


def _methods_of(module: str, cls: type) -> Iterator[Native]:
    handle = classify(cls)
    if handle and (handle.role is Role.UNIQUED or handle.binding.ir.__name__ != module):
        return
    for name, member in list(vars(cls).items()):
        is_called = not name.startswith("__") or name in _SPECIAL_METHODS
        if is_called and (function := _native_function(name, member)):
            yield Native(module, cls, name, function)


def _native_function(name: str, member: Any) -> Any:
    """The native function that a member is, or that another library has wrapped in it."""
    function = unwrap(member.fset if type(member) is property else member)
    if _is_native(function):
        return function
    # A wrapper that does not say what it wraps has that in a closure variable or in a global.
    held: list[Any] = [
        *(part for cell in cells(function) for part in items_of(cell)),
        *named_globals(function),
    ]
    return next(
        (each for each in map(_without_method, held) if _is_native(each) and each.__name__ == name),
        None,
    )


def _without_method(obj: Any) -> Any:
    """pybind11 puts each method in an `instancemethod`. Other objects must not be read."""
    return obj.__func__ if type(obj).__name__ == "instancemethod" else obj


def _is_native(function: object) -> bool:
    return type(function).__name__ in _NATIVE_TYPES


def unwrap(function: Any) -> Any:
    """The function under any bound method, descriptor or wrapper."""
    while inner := getattr(function, "__func__", None) or getattr(function, "__wrapped__", None):
        function = inner
    return function


def is_in_libraries(name: str) -> bool:
    """Whether a module is among the compiled libraries of a binding."""
    return "_mlir_libs" in name


def is_extension(module: object) -> bool:
    """Whether this is a compiled module, or a submodule of one, which has no file."""
    if not isinstance(module, ModuleType):
        return False
    return not str(vars(module).get("__file__")).endswith((".py", ".pyc"))
