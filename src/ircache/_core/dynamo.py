"""Making `torch.compile` treat a cached function as it treats one of `functools.lru_cache`.

Its tracer, Dynamo, then traces the body in place of the cache. Where it cannot, it makes an
ordinary cached call. Dynamo has no public way to ask for this.
"""

import functools
import sys
from collections.abc import Callable
from types import MethodType, ModuleType
from typing import Any

from .imports import after_import

_DYNAMO = "torch._dynamo"

_is_tracing: Callable[[], bool]


@functools.cache
def support_torch_compile(cls: type) -> None:
    """Adapt a class to Dynamo, now or when that is loaded. This never imports torch."""
    if _DYNAMO in sys.modules:
        _adapt(cls, sys.modules[_DYNAMO])
    else:
        after_import(_DYNAMO.__eq__, functools.partial(_adapt, cls))


class _TracedMethod:
    """Stands in for a bound method, which Dynamo cannot construct."""

    def __init__(self, function: Any, instance: object) -> None:
        self.__func__ = function
        self.__self__ = instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__func__, name)


def _bind(function: Any, instance: object, owner: type | None = None) -> Any:
    """A `__get__` that Dynamo can follow, which it must have in Python and with no closure."""
    if instance is None:
        return function
    return _TracedMethod(function, instance) if _is_tracing() else MethodType(function, instance)


def _adapt(cls: type, dynamo: ModuleType) -> None:
    global _is_tracing
    try:
        _is_tracing = sys.modules["torch"].compiler.is_dynamo_compiling
        skip = dynamo.trace_rules.add
    except AttributeError:  # Another release of torch must still be importable.
        return

    # Dynamo would compile the frames of a lookup that has a tensor among its arguments.
    # This module is left out, since Dynamo must follow `_bind`.
    import pkgutil

    for package in ("ircache", "ircache._core"):
        for module in pkgutil.iter_modules(sys.modules[package].__path__, f"{package}."):
            if module.name not in (__package__, __name__):
                skip(module.name)

    for name, value in (
        ("__get__", _bind),
        ("__script_if_tracing_wrapper", True),
        ("__original_fn", property(lambda function: function.__wrapped__)),
    ):
        setattr(cls, name, value)
