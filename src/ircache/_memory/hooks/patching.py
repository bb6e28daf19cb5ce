"""Putting a wrapper in the place of a method or function, and of its copies."""

import functools
import sys
from collections.abc import Callable
from types import MethodType, ModuleType, WrapperDescriptorType
from typing import Any

Function = Callable[..., Any]
MakeWrapper = Callable[[Function], Function]

# Instances of these hold a function, as do those of nanobind's and pybind11's classes below.
_HOLDERS = (MethodType, staticmethod, functools.partial)
_NATIVE_HOLDERS = ("nb_bound_method", "instancemethod")


class Patcher:
    """Replaces functions with wrappers, and remembers them until `rebind_copies` is called."""

    def __init__(self) -> None:
        # It is keyed by the `id` of the function, which its wrapper keeps alive.
        self._wrappers: dict[int, Function] = {}

    def wrap(self, original: Any, make: MakeWrapper) -> Function:
        # The qualified name of a nanobind property's getter is None, which no function may have.
        names = [n for n in functools.WRAPPER_ASSIGNMENTS if getattr(original, n, None) is not None]
        wrapper = self._wrappers[id(original)] = functools.wraps(original, names)(make(original))
        return wrapper

    def replace(self, owner: Any, name: str, make: MakeWrapper) -> None:
        """Wrap a function, a method or a property's setter, if `owner` itself defines it."""
        stored = vars(owner).get(name)
        if isinstance(stored, property):
            setter = self.wrap(stored.fset, make)
            setattr(owner, name, property(stored.fget, setter, doc=stored.__doc__))
        elif isinstance(stored, classmethod):
            setattr(owner, name, classmethod(self.wrap(stored.__func__, make)))
        elif stored is not None:
            _assign(owner, name, stored, self.wrap(getattr(owner, name), make))

    def replace_getter(self, cls: type, name: str, make: MakeWrapper) -> None:
        stored = vars(cls)[name]
        setattr(cls, name, property(self.wrap(stored.fget, make), stored.fset, doc=stored.__doc__))

    def rebind_copies(self) -> None:
        """Rebind each global and class attribute that holds one of the replaced functions."""
        if not self._wrappers:
            return
        classes = _all_classes()
        holders = {id(cls) for cls in classes if cls.__name__ in _NATIVE_HOLDERS}
        holders.update(map(id, _HOLDERS))
        modules = [m for m in sys.modules.copy().values() if issubclass(type(m), ModuleType)]
        for owner in (*modules, *classes):
            for name, value in _namespace(owner).copy().items():
                may_be_copy = id(value) in self._wrappers or id(type(value)) in holders
                if may_be_copy and (rebound := self._rebound(value, holders)):
                    _assign(owner, name, value, rebound)

    def _rebound(self, value: Any, holders: set[int]) -> Function | None:
        """What calls the wrapper in the way that `value` calls a replaced function, if it does."""
        if id(value) in self._wrappers or id(type(value)) not in holders:
            return self._wrappers.get(id(value))
        is_partial = type(value) is functools.partial
        inner = self._rebound(value.func if is_partial else value.__func__, holders)
        if inner is None:
            return None
        if is_partial:
            return functools.partial(inner, *value.args, **value.keywords)
        is_bound = type(value).__name__ in ("method", "nb_bound_method")
        return MethodType(inner, value.__self__) if is_bound else inner


def _namespace(owner: Any) -> Any:
    # An ordinary attribute read would load a lazy module, or run a metaclass's code.
    base: Any = type if issubclass(type(owner), type) else ModuleType
    return vars(base)["__dict__"].__get__(owner)


def _assign(owner: Any, name: str, old: object, new: Function) -> None:
    """In a class, `new` takes the instance only if `old` did."""
    if not issubclass(type(owner), type):
        _namespace(owner)[name] = new
    elif isinstance(old, staticmethod) or not hasattr(type(old), "__get__"):
        _set_in_class(owner, name, staticmethod(new))
    else:
        _set_in_class(owner, name, new)


def _set_in_class(cls: type, name: str, value: object) -> None:
    # A metaclass written in Python may refuse the change, and a native one must make it.
    setters = (vars(meta).get("__setattr__") for meta in type(cls).__mro__)
    next(setter for setter in setters if type(setter) is WrapperDescriptorType)(cls, name, value)


def _all_classes() -> list[type]:
    found: list[type] = [object]
    for cls in found:
        # A class with several bases is taken from just one of them.
        subclasses: list[type] = type.__subclasses__(cls)
        found += [subclass for subclass in subclasses if subclass.__base__ is cls]
    return found
