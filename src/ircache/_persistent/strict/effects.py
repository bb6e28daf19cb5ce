"""What a trace changes in its arguments, so that a hit can change the same."""

import enum
import functools
import operator
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from ..._core.contents import (
    PLAIN,
    can_rebuild,
    defines,
    layout_of,
    parts_of,
    rebuild,
    restore,
    state_of,
)
from ..._ir.binding import classify
from ..key.definitions import has_hidden_state
from ..key.libraries import an_object
from ..key.origins import namespace_of
from ..key.values import is_atom
from ..records import Unstorable
from .values import StrictEncoder, Unavailable

_MAX_DEPTH = 12


class _HoldsIR(Exception):
    """A value has IR of the trace, which is of no use once the trace has ended."""


class Effects:
    """The state that some objects had before a trace. An entry refers to each by its position.

    Attributes:
        changeable: The objects whose changes can be repeated.
    """

    def __init__(self, objects: Iterable[Any], encoder: StrictEncoder) -> None:
        self._objects, self._encoder = list(objects), encoder
        self._given = len(self._objects)
        self._positions = {id(obj): at for at, obj in enumerate(self._objects)}
        self.changeable = [obj for obj in self._objects if _is_plain(type(obj))]
        self._before = [(parts_of(obj), state_of(obj)) for obj in self.changeable]

    def changes(self) -> list[Any]:
        """Each object that has changed, with its items, its new attributes and those it lost."""
        found = []
        del self._objects[self._given :]
        for obj, (parts, state) in zip(self.changeable, self._before, strict=True):
            new_parts, new_state = parts_of(obj), state_of(obj)
            is_same = len(parts) == len(new_parts) and all(map(operator.is_, parts, new_parts))
            assigned = {k: v for k, v in new_state.items() if k not in state or state[k] is not v}
            removed = [name for name in state if name not in new_state]
            if assigned or removed or not is_same:
                items = (
                    None if is_same else [self._dump_or_lose(part, "an item") for part in new_parts]
                )
                values = {name: self._dump_or_lose(value, name) for name, value in assigned.items()}
                found.append((self._positions[id(obj)], items, values, removed))
        return found

    def prepare(self, changes: list[Any]) -> list[Callable[[], None]]:
        """The steps that repeat these changes. It fails if a class in them is not loaded here."""
        del self._objects[self._given :]
        steps: list[Callable[[], None]] = []
        for position, items, values, removed in changes:
            obj = self._objects[position]
            parts = parts_of(obj) if items is None else list(map(self._load, items))
            state = {k: v for k, v in state_of(obj).items() if k not in removed}
            state |= {name: self._load(value) for name, value in values.items()}
            steps.append(functools.partial(restore, obj, parts, state))
        return steps

    def _dump_or_lose(
        self, value: object, name: str, depth: int = _MAX_DEPTH, lost: type[Exception] = _HoldsIR
    ) -> Any:
        """A value as plain data, for `_load`. If that fails with `lost`, a placeholder is left."""
        known = len(self._objects)
        try:
            return self._dump(value, depth)
        except lost:
            for obj in self._objects[known:]:
                del self._positions[id(obj)]
            del self._objects[known:]
            return "lost", name

    def _dump(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if is_atom(value) and value is not ... and value is not NotImplemented:
            return value
        if id(value) in self._positions:
            return "same", self._positions[id(value)]
        if classify(cls):
            raise _HoldsIR
        if issubclass(cls, (type, FunctionType)) and (address := self._encoder.address(value)):
            return "named", *address.split(":")
        if issubclass(cls, enum.Enum) and value._name_ in cls.__members__:
            return "member", self._dump(cls, depth), value._name_
        if not (depth and _is_plain(cls)):
            raise Unstorable(f"{an_object(value)} on an argument")
        parts = [self._dump(part, depth - 1) for part in (cls, *parts_of(value))]
        # An object of the DSL's may hold classes that it made for the trace, as a struct does.
        is_dsls = self._encoder.origins.of_definition(cls).package
        state = {
            name: self._dump_or_lose(part, name, depth - 1, Unstorable)
            if is_dsls
            else self._dump(part, depth - 1)
            for name, part in state_of(value).items()
        }
        self._positions[id(value)] = len(self._objects)
        self._objects.append(value)
        return "new", parts, state

    def _load(self, dumped: Any) -> Any:
        match dumped:
            case ("same", position):
                return self._objects[position]
            case ("named", module, name):
                found: Any = namespace_of(module) if module else self._encoder.origins.home
                for part in name.split("."):
                    found = (found if type(found) is dict else vars(found))[part]
                return found
            case ("member", cls, name):
                return self._load(cls)[name]
            case ("new", parts, state):
                cls, *items = map(self._load, parts)
                state = {name: self._load(part) for name, part in state.items()}
                self._objects.append(rebuild(cls, items, state))
                return self._objects[-1]
            case ("lost", name):
                return _Lost(name)
        return dumped


def _is_plain(cls: type) -> bool:
    """Whether a class's instances are no more than their items and attributes."""
    if issubclass(cls, type | ModuleType | FunctionType | enum.Enum) or defines(cls, "__del__"):
        return False
    return not has_hidden_state(cls) if layout_of(cls) is PLAIN else can_rebuild(cls)


class _Lost(Unavailable):
    """Takes the place of IR that a trace left on an object. That IR ended with the trace."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<{self._name}, of a trace that was skipped>"

    def _fail(self, *args: object) -> NoReturn:
        raise RuntimeError(
            f"{self._name} is set while the kernel is traced, and ircache skipped that trace. "
            f"Compile this kernel inside `with ircache.disabled():` to have it."
        )

    __bool__ = __call__ = __getitem__ = __iter__ = __len__ = _fail

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._fail()
