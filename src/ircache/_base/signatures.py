"""Reading a function's parameters without evaluating its annotations."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any


def signature(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """As `inspect.signature`. From Python 3.14 on, an annotation may name a later class."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(
            _unannotated(function), follow_wrapped=follow_wrapped, annotation_format=Format.STRING
        )
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def _unannotated(function: Any) -> Any:
    """A stand-in with the same parameters. Even `Format.STRING` runs annotations once."""
    if type(function) is MethodType:
        return MethodType(_unannotated(function.__func__), function.__self__)
    if type(function) is functools.partial:
        return functools.partial(_unannotated(function.func), *function.args, **function.keywords)
    if type(function) is not FunctionType:
        return function
    copy = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    vars(copy).update(vars(function))
    if "__wrapped__" in vars(copy):
        vars(copy)["__wrapped__"] = _unannotated(vars(copy)["__wrapped__"])
    return copy
