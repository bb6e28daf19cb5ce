"""Letting `mock.create_autospec` check a cached function's arguments.

For anything but a plain function, `unittest.mock` takes the signature of `obj.__call__`, which
would otherwise be `(*args, **kwargs)`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from .._base import signature as signature_of


class CallWithSignature:
    """A `__call__` method that has the wrapped function's signature once it is bound."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self._call if instance is None else _BoundCall(self._call, instance)


class _BoundCall(functools.partial[Any]):
    @property
    def __signature__(self) -> inspect.Signature | None:
        (function,) = self.args
        signature = signature_of(function.__wrapped__)
        parameters = list(signature.parameters.values())
        # A mock of a method is never passed the instance.
        if parameters and parameters[0].name == "self":
            return signature.replace(parameters=parameters[1:])
        return None if function._is_in_class else signature
