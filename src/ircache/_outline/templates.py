"""Taking the Values out of a nested structure, and putting others in their place.

A template is a `Slot`, a `Node`, or any other object, which stands for itself.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._base import defines, pairs, state_of
from .._keys import MAX_DEPTH, Kind, plain, rule_for
from .._mlir import Handle, Role

_VALUE_LISTS = ("OpResultList", "OpOperandList", "BlockArgumentList")


class Slot(NamedTuple):
    """A Value. `wrapper` is its class, if that is a DSL's."""

    type: Handle
    wrapper: Any
    state: tuple[Any, ...]


class Node(NamedTuple):
    """A container, or an object with Values among its attributes."""

    cls: Any
    items: tuple[Any, ...]
    state: tuple[Any, ...]


class Flattener:
    """Collects Values in `values`. With `copy`, even a mutable object with none becomes a Node."""

    def __init__(self, ir: Any, *, copy: bool = False) -> None:
        self.values: list[Handle] = []
        self.types: list[Handle] = []  # Still good once the Values are gone.
        self._ir = ir
        self._copy = copy
        self._static: dict[int, object] = {}
        self._open: set[int] = set()

    def flatten(self, obj: Any) -> Any:
        cls = type(obj)
        rule = rule_for(cls)
        if rule.role is Role.VALUE:
            return self._slot(obj)
        if rule.role and cls.__name__ in _VALUE_LISTS:
            return self.flatten(list(obj))
        if rule.role is Role.OPERATION and not self._copy and len(obj.results) == 1:
            return self.flatten(obj.result)  # As the dialects' builders take it.
        if not _is_transparent(cls) or id(obj) in self._static:
            return obj
        if id(obj) in self._open or len(self._open) >= MAX_DEPTH:
            return obj  # Keying refuses it, and any Value in it counts as captured.

        count = len(self.values)
        self._open.add(id(obj))
        node = Node(cls, self._all(_items(obj)), self._all(pairs(state_of(obj))))
        self._open.remove(id(obj))
        must_copy = rule.is_container and (
            rule.is_mutable or any(type(part) is Node for part in (*node.items, *node.state))
        )
        if len(self.values) > count or (self._copy and must_copy):
            return node
        self._static[id(obj)] = obj
        return obj

    def _all(self, objects: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(map(self.flatten, objects))

    def _slot(self, obj: Any) -> Slot:
        cls, value = type(obj), plain(self._ir, obj)
        self.values.append(value)
        self.types.append(value.type)
        if cls.__module__ == self._ir.__name__:
            return Slot(value.type, None, ())
        if id(obj) in self._open:
            raise TypeError(f"a {cls.__name__} holds itself, so its state cannot be kept")
        self._open.add(id(obj))
        slot = Slot(value.type, cls, self._all(pairs(state_of(obj))))
        self._open.remove(id(obj))
        return slot


def _is_transparent(cls: type) -> bool:
    """Whether an instance is only its parts, so that a copy of it will do."""
    rule = rule_for(cls)
    is_record = rule.kind in (Kind.TUPLE, Kind.PARTS, Kind.ORDINARY, Kind.UNIQUE_RECORD)
    # CuTe DSL's tensors and pointers hash by identity, but say that they stand for Values.
    return not rule.role and (is_record or defines(cls, "__extract_mlir_values__"))


def _items(obj: Any) -> tuple[Any, ...]:
    if isinstance(obj, defaultdict):
        return (obj.default_factory, *pairs(obj))
    if isinstance(obj, dict):
        return pairs(obj)
    if isinstance(obj, slice):
        return obj.start, obj.stop, obj.step
    return tuple(obj) if isinstance(obj, tuple | list | set) else ()


def fill(ir: Any, template: Any, values: Iterator[Handle]) -> Any:
    """Build what `template` describes, around the next of `values`. No `__init__` runs."""
    if type(template) is Slot:
        obj = _wrap(ir, template.wrapper, next(values))
    elif type(template) is Node:
        obj = _construct(template.cls, [fill(ir, item, values) for item in template.items])
    else:
        return template
    state = [fill(ir, part, values) for part in template.state]
    for name, value in zip(state[::2], state[1::2], strict=True):
        object.__setattr__(obj, name, value)
    return obj


def _wrap(ir: Any, wrapper: Any, value: Handle) -> Handle:
    if wrapper is None:
        return value if type(value).__module__ == ir.__name__ else plain(ir, value)
    native = next(base for base in wrapper.__mro__ if base.__module__ == ir.__name__)
    if native is not ir.Value:
        raise TypeError(
            f"a {wrapper.__name__} cannot pass into or out of an outlined function, "
            f"since it is a kind of {native.__name__}; derive it from Value"
        )
    obj = ir.Value.__new__(wrapper)
    ir.Value.__init__(obj, plain(ir, value))
    return obj


def _construct(cls: Any, items: list[Any]) -> Any:
    if issubclass(cls, tuple):
        return tuple.__new__(cls, items)
    if cls is slice:
        return slice(*items)
    if issubclass(cls, list):
        sequence = list.__new__(cls)
        list.extend(sequence, items)
        return sequence
    if issubclass(cls, set):
        members = set.__new__(cls)
        set.update(members, items)
        return members
    if issubclass(cls, dict):
        mapping = dict.__new__(cls)
        if isinstance(mapping, defaultdict):
            mapping.default_factory = items.pop(0)
        put: Any = OrderedDict.__setitem__ if issubclass(cls, OrderedDict) else dict.__setitem__
        for key, value in zip(items[::2], items[1::2], strict=True):
            put(mapping, key, value)
        return mapping
    try:
        return object.__new__(cls)
    except TypeError:
        raise TypeError(
            f"a {cls.__name__} that holds a Value cannot pass into or out of an outlined "
            f"function, since it has native state that cannot be copied"
        ) from None
