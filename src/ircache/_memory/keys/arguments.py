"""Which of a call's arguments choose its scope, and which make its key."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ..._core.arguments import Args, Kwargs, Parameters
from ..._ir.binding import Handle, Role
from .rules import context_of, rule_for

# It holds the place of a positional `ip` or `context`, so that later arguments keep theirs.
_CHOSE_THE_SCOPE = object()


@dataclass(slots=True)
class Split:
    """The arguments that are keyed, and those that choose the scope."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    ip: Handle | None
    context: Handle | None


class Arguments(Parameters):
    """Splits the calls of one function."""

    def __init__(self, function: Callable[..., Any], ignore: Iterable[str]) -> None:
        super().__init__(function, ignore)
        if (unknown := set(ignore) - set(self.names)) and not self.takes_any_keyword:
            choices = ", ".join(map(repr, self.names)) or "none"
            raise ValueError(f"ignore names {min(unknown)!r}, but the parameters are: {choices}")
        self.is_method = self.positional[:1] == ["self"]
        for_scope = {i for i, name in enumerate(self.positional) if name in ("ip", "context")}
        # A call with no keywords, and no more arguments than this, needs no splitting.
        self._plain_count = min(self.ignored_positions | for_scope, default=sys.maxsize)

    def split(self, args: Args, kwargs: Kwargs) -> Split:
        is_plain = len(args) <= self._plain_count
        if is_plain and not kwargs:
            return Split(args, kwargs, None, None)
        given = kwargs if is_plain else self.by_name(args, kwargs)
        ip, context = given.get("ip"), given.get("context")
        if ip is not None and not is_ip(ip):
            ip = None
        if context is not None and (
            rule_for(type(context)).role is not Role.CONTEXT
            or (ip is not None and context_of(ip) is not context)
        ):
            context = None
        chosen = {name for name, arg in (("ip", ip), ("context", context)) if arg is not None}
        if chosen:
            kwargs = {name: arg for name, arg in kwargs.items() if name not in chosen}
            places = {index for index, name in enumerate(self.positional) if name in chosen}
            args = tuple(_CHOSE_THE_SCOPE if i in places else arg for i, arg in enumerate(args))
        args, kwargs = self.keyed(args, kwargs)
        while args and args[-1] is _CHOSE_THE_SCOPE:
            args = args[:-1]
        return Split(args, kwargs, ip, context)


def is_ip(obj: object) -> bool:
    binding = rule_for(type(obj)).binding
    return binding is not None and isinstance(obj, binding.InsertionPoint)
