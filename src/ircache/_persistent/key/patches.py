"""What a program has put into a library, where the library's files cannot show it."""

import os
import sys
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

from .origins import origin_of
from .values import is_atom


def patches(definition: Any) -> list[Any]:
    """The user's own functions in a library's class or module, or in a function's module.

    Each follows its name. They include the implementations of a `singledispatch` function.
    """
    namespaces: list[Mapping[Any, Any]] = []
    if issubclass(type(definition), type):
        namespaces += map(vars, definition.__mro__[:-1])
    elif issubclass(type(definition), ModuleType):
        namespaces.append(vars(definition))
    elif type(definition) is FunctionType:
        is_dispatcher = definition.__code__.co_qualname.startswith("singledispatch.")
        namespaces.append(vars(definition).get("registry", {}) if is_dispatcher else {})
        namespaces.append(definition.__globals__)
    found: list[Any] = []
    for namespace in namespaces:
        for name, value in list(namespace.items()):
            if _is_users(value, namespace):
                found += name, value
    return found


def settings(module: ModuleType) -> dict[str, Any]:
    """A library module's public numbers, flags and text, but for the paths among them."""
    return {
        name: value
        for name, value in vars(module).copy().items()
        if is_atom(value) and name[:1] != "_" and not (type(value) is str and os.path.isabs(value))
    }


def _is_users(value: Any, namespace: object) -> bool:
    cls = type(value)
    if cls is staticmethod or cls is classmethod:
        value = value.__func__
    elif cls is property:
        value = value.fget
    if type(value) is not FunctionType or (home := value.__globals__) is namespace:
        return False
    # A library may generate functions whose globals are no module's.
    module = sys.modules.get(home.get("__name__", ""))
    return getattr(module, "__dict__", None) is home and not origin_of(home).is_library
