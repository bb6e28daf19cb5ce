"""Which of a call's arguments choose its scope, and which make its key."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from .._base import signature
from .._mlir import Handle, Role
from .rules import context_of, rule_for

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# Holds the place of a positional `ip` or `context`, so that later arguments keep theirs.
_CHOSE_THE_SCOPE = object()


@dataclass(slots=True)
class Split:
    """The arguments that are keyed, and those that choose the scope."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    ip: Handle | None
    context: Handle | None


class Arguments:
    """Splits the calls of one function."""

    def __init__(self, function: Callable[..., Any], ignore: Iterable[str]) -> None:
        parameters = _parameters(function)
        named = [p.name for p in parameters if p.kind not in _VARIADIC]
        positional = [p.name for p in parameters if p.kind in _POSITIONAL]
        ignore = set(ignore)
        unknown = ignore - set(named)
        if unknown and not any(p.kind is Parameter.VAR_KEYWORD for p in parameters):
            choices = ", ".join(map(repr, named)) or "none"
            raise ValueError(f"ignore names {min(unknown)!r}, but the parameters are: {choices}")

        self._positional = positional
        self.is_method = positional[:1] == ["self"]
        self._kept = [name for name in positional if name not in ignore]
        self.ignored_positions = frozenset(i for i, n in enumerate(positional) if n in ignore)
        self.ignored_names = frozenset(
            ignore - {p.name for p in parameters if p.kind is Parameter.POSITIONAL_ONLY}
        )
        self._scope_positions = frozenset(
            index for index, name in enumerate(positional) if name in ("ip", "context")
        )
        # A call with no keywords, and no more arguments than this, needs no splitting.
        self._plain_count = min(self.ignored_positions | self._scope_positions, default=sys.maxsize)

    def split(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Split:
        if not kwargs and len(args) <= self._plain_count:
            return Split(args, kwargs, None, None)
        given = kwargs
        if len(args) > self._plain_count:
            given = dict(zip(self._positional, args, strict=False)) | kwargs
        ip, context = given.get("ip"), given.get("context")
        if ip is not None and not _is_ip(ip):
            ip = None
        if context is not None and (
            rule_for(type(context)).role is not Role.CONTEXT
            or (ip is not None and context_of(ip) is not context)
        ):
            context = None
        chosen = {name for name, arg in (("ip", ip), ("context", context)) if arg is not None}

        if len(args) > self._plain_count:
            kept = [
                _CHOSE_THE_SCOPE
                if index in self._scope_positions and self._positional[index] in chosen
                else arg
                for index, arg in enumerate(args)
                if index not in self.ignored_positions
            ]
            while kept and kept[-1] is _CHOSE_THE_SCOPE:
                kept.pop()
            args = tuple(kept)
        if dropped := chosen | self.ignored_names:
            kwargs = {name: arg for name, arg in kwargs.items() if name not in dropped}
        return Split(args, kwargs, ip, context)

    def label(self, position: int | str) -> str:
        """How to speak of the argument at this place in a key."""
        if isinstance(position, int):
            if position >= len(self._kept):
                return f"argument {position + 1}"
            position = self._kept[position]
        return f"parameter {position!r}"


def _is_ip(obj: object) -> bool:
    binding = rule_for(type(obj)).binding
    return binding is not None and isinstance(obj, binding.InsertionPoint)


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    """A wrapper's own parameters if it names them, since they may not be those that it wraps."""
    for follow_wrapped in (False, True):
        try:
            found = signature(function, follow_wrapped=follow_wrapped)
        except (TypeError, ValueError):
            continue
        parameters = list(found.parameters.values())
        if follow_wrapped or all(p.kind is not Parameter.VAR_POSITIONAL for p in parameters):
            return parameters
    return [Parameter("kwargs", Parameter.VAR_KEYWORD)]
