"""Putting a wrapper in the place of a method or function."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

Function = Callable[..., Any]
MakeWrapper = Callable[[Function], Function]


def replace_method(cls: type, name: str, make: MakeWrapper) -> None:
    """Wrap a method, or a property's setter, if `cls` itself defines it."""
    stored = vars(cls).get(name)
    if isinstance(stored, property):
        setattr(cls, name, property(stored.fget, _wrap(stored.fset, make), doc=stored.__doc__))
    elif isinstance(stored, classmethod):
        setattr(cls, name, classmethod(_wrap(stored.__func__, make)))
    elif stored is not None:
        wrapper = _wrap(getattr(cls, name), make)
        is_static = isinstance(stored, staticmethod) or not hasattr(type(stored), "__get__")
        setattr(cls, name, staticmethod(wrapper) if is_static else wrapper)


def replace_getter(cls: type, name: str, make: MakeWrapper) -> None:
    stored = vars(cls)[name]
    setattr(cls, name, property(_wrap(stored.fget, make), stored.fset, doc=stored.__doc__))


def replace_function(original: Function, name: str, make: MakeWrapper) -> Function:
    """Wrap a function in every module that has it, since `from ... import` makes copies."""
    wrapper = _wrap(original, make)
    for module in sys.modules.copy().values():
        if issubclass(type(module), ModuleType):
            # An ordinary attribute read would load a lazy module.
            namespace = object.__getattribute__(module, "__dict__")
            if namespace.get(name) is original:
                namespace[name] = wrapper
    return wrapper


def _wrap(original: Any, make: MakeWrapper) -> Function:
    # The qualified name of a nanobind property's getter is None, which no function may have.
    assigned = [n for n in functools.WRAPPER_ASSIGNMENTS if getattr(original, n, None) is not None]
    return functools.wraps(original, assigned)(make(original))
