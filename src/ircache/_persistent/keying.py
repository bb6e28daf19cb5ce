"""From a call to the name of its entry."""

from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any, NamedTuple

from .._base import signature
from .._call import Args, Kwargs, Options
from .._observe import Bypass, BypassReason
from .handles import is_copied
from .key import KeyMaker, Memo, Unkeyable
from .storage import entry_name

_ATOMS = (type(None), bool, int, float, complex, str, bytes)


class CallKey(NamedTuple):
    """An entry's name, and the digest of each part of its key."""

    name: str
    parts: Mapping[str, str]


class Keying:
    """Applies a decorator's `key`, `ignore` and `depends_on` to the calls of one function."""

    def __init__(
        self, function: Callable[..., Any], options: Options, locations: bool, host: bool
    ) -> None:
        self._options = options
        self._maker = KeyMaker(function, ignore=options.ignore, locations=locations, host=host)
        self._parameters = _Parameters(function, options.ignore)
        self.function_id: str = self._maker.function_id

    def key(self, args: Args, kwargs: Kwargs, memo: Memo) -> CallKey | Bypass:
        """Return the call's key, or the reason that it has none."""
        try:
            arguments, state = self._arguments(args, kwargs), {}
            if depends_on := self._options.depends_on:
                state["the result of depends_on="] = _call("depends_on=", depends_on, (), {})
            key = self._maker.key(arguments | state, memo, (*args, *kwargs.values()))
        except Unkeyable as error:
            return Bypass(BypassReason.UNKEYABLE, str(error))
        return CallKey(entry_name(self.function_id, key.digest), key.parts)

    def snapshots(self, args: Args, kwargs: Kwargs) -> dict[str, bytes | None]:
        """A digest of each argument that the body could change, by its label."""
        given = (*args, *kwargs.values())
        if all(map(_cannot_change, given)):
            return {}
        try:
            arguments = self._arguments(args, kwargs)
        except Unkeyable:
            return {}
        return {
            label: self._maker.snapshot(value, given)
            for label, value in arguments.items()
            if self._options.key or not _cannot_change(value)
        }

    def changed_argument(
        self, before: Mapping[str, bytes | None], args: Args, kwargs: Kwargs
    ) -> Bypass | None:
        """Say so if the body changed an argument, which a hit would not do."""
        after = self.snapshots(args, kwargs)
        for label, snapshot in before.items():
            if snapshot != after.get(label):
                return Bypass(BypassReason.MUTABLE_ARGUMENT, f"the body changed {label}")
        return None

    def _arguments(self, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        if stand_in := self._options.key:
            return {"the result of key=": _call("key=", stand_in, args, kwargs)}
        return self._parameters.label(args, kwargs)


def _call(option: str, function: Callable[..., object], args: Args, kwargs: Kwargs) -> object:
    try:
        return function(*args, **kwargs)
    except Exception as error:
        raise Unkeyable(f"{option} raised {type(error).__name__}: {error}") from None


def _cannot_change(argument: object) -> bool:
    return any(type(argument) is cls for cls in _ATOMS) or is_copied(argument)


class _Parameters:
    """Labels arguments so that `f(1)` and `f(x=1)` have one key, and drops the ignored ones."""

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
        return list(signature(function, follow_wrapped=follow_wrapped).parameters.values())
    except (TypeError, ValueError):
        return []
