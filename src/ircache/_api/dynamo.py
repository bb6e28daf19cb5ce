"""Making `torch.compile` treat a cached function as it treats one of `functools.lru_cache`.

Its tracer, Dynamo, then traces the body in place of the cache. Where it cannot, it makes an
ordinary cached call. Dynamo has no public way to ask for this.
"""

import pkgutil
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._call import CallableBase
from .._mlir import AfterImport
from .function import CachedFunction

_DYNAMO = "torch._dynamo"

_is_tracing: Callable[[], bool]


def support_torch_compile() -> None:
    """Adapt to Dynamo now if it is loaded, and otherwise when it is. This never imports torch."""
    if _DYNAMO in sys.modules:
        _adapt(sys.modules[_DYNAMO])
    else:
        sys.meta_path.insert(0, AfterImport(_DYNAMO.__eq__, _adapt))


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
    if not _is_tracing():
        return CallableBase.__get__(function, instance, owner)
    return function if instance is None else _TracedMethod(function, instance)


def _adapt(dynamo: ModuleType) -> None:
    global _is_tracing
    try:
        _is_tracing = sys.modules["torch"].compiler.is_dynamo_compiling
        skip_package = dynamo.trace_rules.add
    except AttributeError:  # Another release of torch must still be importable.
        return

    # Dynamo would compile the frames of a lookup that has a tensor among its arguments.
    for package in pkgutil.iter_modules(sys.modules["ircache"].__path__, "ircache."):
        if package.ispkg and package.name != __package__:
            skip_package(package.name)

    for name, value in (
        ("__get__", _bind),
        ("__script_if_tracing_wrapper", True),
        ("__original_fn", property(lambda function: function.__wrapped__)),
    ):
        setattr(CachedFunction, name, value)
