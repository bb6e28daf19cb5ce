"""Naming a call's arguments, so that `f(1)` and `f(x=1)` have one key."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from .._call import Args, Kwargs


class Parameters:
    """Labels the arguments of one function, and leaves out the ignored ones."""

    def __init__(self, function: Callable[..., Any], ignore: tuple[str, ...]) -> None:
        # A wrapper's own parameters count if it names them, since they may not be those it wraps.
        parameters = _parameters(function, follow_wrapped=False)
        self._is_borrowed = hasattr(function, "__signature__")
        if not parameters or any(p.kind is Parameter.VAR_POSITIONAL for p in parameters):
            self._is_borrowed = True
            parameters = _parameters(function, follow_wrapped=True)
        self._positional = [p.name for p in parameters if p.kind < Parameter.VAR_POSITIONAL]
        by_name = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        self._named = {p.name for p in parameters if p.kind in by_name}
        self._ignore = frozenset(ignore)

    def label(self, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        """Return the arguments by their labels, in an order that does not depend on the call."""
        values = {}
        for index, value in enumerate(args):
            if index >= len(self._positional):
                values[f"argument {index + 1}"] = value
            elif self._positional[index] not in self._ignore:
                values[f"parameter {self._positional[index]!r}"] = value
        free = self._named.difference(self._positional[: len(args)])
        ordered = []
        for name, value in kwargs.items():
            is_passed_twice = name in self._positional and name not in free
            if name not in self._ignore or is_passed_twice:
                values[f"{'parameter' if name in free else 'keyword'} {name!r}"] = value
                if name not in free or self._is_borrowed:
                    ordered.append(name)
        if ordered:  # The body sees these in a dict, and so it sees their order.
            values["the order of the keywords"] = tuple(ordered)
        return dict(sorted(values.items()))


def _parameters(function: Callable[..., Any], *, follow_wrapped: bool) -> list[Parameter]:
    try:
        return list(inspect.signature(function, follow_wrapped=follow_wrapped).parameters.values())
    except (TypeError, ValueError):
        return []
