"""Matching a call's arguments with a function's parameters."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from inspect import Parameter
from types import FunctionType, MethodType
from typing import Any, TypeAlias

Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]


class Parameters:
    """A function's parameters, and those of them that `ignore=` leaves out of the key.

    Attributes:
        positional: The names of those that can be passed by position, in order.
        keywords: The names of those that can be passed by keyword.
        are_borrowed: Whether they are those of a function that this one wraps. The wrapper can
            then tell how each argument was passed.
    """

    def __init__(self, function: Callable[..., Any], ignore: Iterable[str] = ()) -> None:
        # A wrapper's own parameters count if it names them, since they may not be those it wraps.
        found = _parameters(function, follow_wrapped=False)
        is_generic = found is None or any(p.kind is Parameter.VAR_POSITIONAL for p in found)
        if is_generic:
            found = _parameters(function, follow_wrapped=True)
        if found is None:
            found = [Parameter("kwargs", Parameter.VAR_KEYWORD)]
        self.are_borrowed = is_generic or hasattr(function, "__signature__")

        def names(*kinds: object) -> list[str]:
            return [parameter.name for parameter in found if parameter.kind in kinds]

        self.positional = names(Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        self.keywords = names(Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        self.takes_any_keyword = bool(names(Parameter.VAR_KEYWORD))
        self.names = list(dict.fromkeys(self.positional + self.keywords))
        self.ignored_positions = frozenset(
            index for index, name in enumerate(self.positional) if name in ignore
        )
        self.ignored_keywords = frozenset(ignore).difference(names(Parameter.POSITIONAL_ONLY))

    def by_name(self, args: Args, kwargs: Kwargs) -> Kwargs:
        """The arguments that have a name, however they were passed."""
        return dict(zip(self.positional, args, strict=False)) | kwargs

    def keyed(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """The arguments that are not ignored."""
        if self.ignored_positions:
            args = tuple(a for index, a in enumerate(args) if index not in self.ignored_positions)
        if self.ignored_keywords:
            kwargs = {name: a for name, a in kwargs.items() if name not in self.ignored_keywords}
        return args, kwargs

    def name_at(self, position: int | str) -> str | None:
        """The name of the argument that `keyed` gives at this index or keyword, if it has one."""
        if isinstance(position, str):
            return position
        kept = [n for index, n in enumerate(self.positional) if index not in self.ignored_positions]
        return kept[position] if position < len(kept) else None

    def label(self, position: int | str) -> str:
        """How to speak of that argument."""
        if (name := self.name_at(position)) is not None:
            return f"parameter {name!r}"
        return f"argument {int(position) + len(self.ignored_positions) + 1}"


def _parameters(function: Callable[..., Any], *, follow_wrapped: bool) -> list[Parameter] | None:
    try:
        return list(signature(function, follow_wrapped=follow_wrapped).parameters.values())
    except (TypeError, ValueError):
        return None


def signature(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """As `inspect.signature`, but annotations stay unevaluated, as they may name a later class."""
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
