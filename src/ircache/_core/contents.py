"""What an object holds, read without running its code.

Everything is read through the built-in base class, since a subclass may override any method.
"""

import functools
import gc
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, islice
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
)
from typing import Any, NamedTuple

_NATIVE_DESCRIPTORS = (GetSetDescriptorType, MemberDescriptorType)


def _nothing(obj: object) -> tuple[Any, ...]:
    return ()


class Layout(NamedTuple):
    """What the instances of a built-in class, or of a subclass, hold besides their attributes.

    An instance's parts are its fields, and then its items.
    """

    items: Callable[[Any], Iterable[Any]] = _nothing
    fields: Callable[[Any], Iterable[Any]] = _nothing
    field_names: tuple[str, ...] = ()
    # A container is searched as if its parts were not inside anything.
    is_container: bool = False
    # It gives an instance, which may be new, these parts in place of those that it has.
    fill: Callable[[Any, Sequence[Any]], object] | None = None
    # It takes a class and parts, and makes an instance that cannot be filled later.
    make: Callable[[Any, Sequence[Any]], Any] | None = None


def _fields(base: type, *names: str) -> Callable[[Any], list[Any]]:
    getters = [vars(base)[name].__get__ for name in names]
    return lambda obj: [get(obj) for get in getters]


def _record(base: type, *names: str) -> Layout:
    return Layout(fields=_fields(base, *names), field_names=names)


def _container(items: Callable[[Any], Iterable[Any]], **rest: Any) -> Layout:
    return Layout(items, is_container=True, **rest)


def _mapping(base: Any) -> Layout:
    """A dict's items are its keys and values, in turn."""

    def fill(mapping: Any, parts: Sequence[Any]) -> None:
        base.clear(mapping)
        for key, value in zip(parts[::2], parts[1::2], strict=True):
            base.__setitem__(mapping, key, value)

    return _container(lambda mapping: chain.from_iterable(base.items(mapping)), fill=fill)


def _with_field(base: Any, name: str, layout: Layout) -> Layout:
    """The layout of a container whose constructor takes one more argument than its items."""

    def fill(obj: Any, parts: Sequence[Any]) -> None:
        base.__init__(obj, *([(), parts[0]] if base is deque else [parts[0]]))
        assert layout.fill
        layout.fill(obj, parts[1:])

    return layout._replace(fields=_fields(base, name), field_names=(name,), fill=fill)


def _fill_cell(cell: CellType, parts: Sequence[Any]) -> None:
    cell.cell_contents = next(iter(parts), None)


def _buffer(data: Any) -> tuple[bytes]:
    return (bytes(memoryview(data)),)


_DICT_VIEWS: tuple[Any, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_SIZED: tuple[Any, ...] = (tuple, list, dict, set, frozenset, deque, *_DICT_VIEWS)
_LAYOUTS: dict[type, Layout] = {
    # An instance of a subclass of these holds the plain value.
    int: Layout(lambda number: (int.__int__(number),)),
    float: Layout(lambda number: (float.__float__(number),)),
    str: Layout(lambda text: (str.__str__(text),)),
    bytes: Layout(_buffer),
    bytearray: Layout(_buffer),
    complex: _record(complex, "real", "imag"),
    range: _record(range, "start", "stop", "step"),
    tuple: _container(tuple.__iter__, make=tuple.__new__),
    frozenset: _container(frozenset.__iter__, make=frozenset.__new__),
    slice: _container(_fields(slice, "start", "stop", "step"), make=lambda _, parts: slice(*parts)),
    list: _container(list.__iter__, fill=list.__init__),
    set: _container(set.__iter__, fill=set.__init__),
    deque: _with_field(deque, "maxlen", _container(deque.__iter__, fill=deque.extend)),
    dict: _mapping(dict),
    OrderedDict: _mapping(OrderedDict),
    defaultdict: _with_field(defaultdict, "default_factory", _mapping(dict)),
    **{view: _container(view.__iter__) for view in _DICT_VIEWS},
    # These two refer to the one object that they stand for.
    MappingProxyType: _container(gc.get_referents),
    CellType: _container(gc.get_referents, fill=_fill_cell),
    FunctionType: _record(FunctionType, "__defaults__", "__kwdefaults__", "__closure__"),
    MethodType: _record(MethodType, "__func__", "__self__"),
    functools.partial: _record(functools.partial, "func", "args", "keywords"),
}
# Classes are looked up by `id`, since a DSL's metaclass may overload `==` and hash.
_LAYOUTS_BY_ID = {id(cls): layout for cls, layout in _LAYOUTS.items()}
PLAIN = Layout()


def layout_of(cls: type) -> Layout:
    """The layout of the nearest built-in base, or `PLAIN` if it has none in the table."""
    for base in cls.__mro__:
        if layout := _LAYOUTS_BY_ID.get(id(base)):
            return layout
    return PLAIN


def parts_of(obj: Any) -> tuple[Any, ...]:
    """An object's fields and items."""
    layout = layout_of(type(obj))
    return *layout.fields(obj), *layout.items(obj)


def items_of(obj: Any) -> tuple[Any, ...]:
    """A container's items. Other objects have none."""
    layout = layout_of(type(obj))
    return tuple(layout.items(obj)) if layout.is_container else ()


def contents(obj: Any) -> list[Any]:
    """The values of an object's attributes, and its items."""
    return [*state_of(obj).values(), *items_of(obj)]


def length_of(obj: Any) -> int:
    """How many items a collection has, or 0. It takes the same time at any length."""
    for base in _SIZED:
        if issubclass(type(obj), base):
            return int(base.__len__(obj))
    return 0


def pairs(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    """The keys and values of a plain dict, in turn."""
    return tuple(chain.from_iterable(mapping.items()))


def can_rebuild(cls: type) -> bool:
    """Whether `rebuild` takes the parts of this class's instances."""
    layout = layout_of(cls)
    return bool(layout.fill or layout.make) and cls is not CellType


def rebuild(cls: Any, parts: Sequence[Any], state: Mapping[str, Any]) -> Any:
    """Make an instance without running its class's code. Raises TypeError for native state."""
    if make := layout_of(cls).make:
        obj = make(cls, parts)
    else:
        obj = next((base for base in _SIZED if issubclass(cls, base)), object).__new__(cls)
    restore(obj, parts, state)
    return obj


def restore(obj: Any, parts: Sequence[Any], state: Mapping[str, Any]) -> None:
    """Give an object these attributes and, if it is a mutable container, these parts."""
    if fill := layout_of(type(obj)).fill:
        fill(obj, parts)
    for name in state_of(obj).keys() - state.keys():
        object.__delattr__(obj, name)
    for name, value in state.items():
        object.__setattr__(obj, name, value)


def attributes_of(obj: object) -> dict[str, Any]:
    """The object's own `__dict__`, which may be of a subclass of dict, or an empty one."""
    if type(obj).__dictoffset__:
        for base in type(obj).__mro__:
            descriptor = vars(base).get("__dict__")
            if type(descriptor) in _NATIVE_DESCRIPTORS:
                found = descriptor.__get__(obj)  # type: ignore[union-attr]
                return found if issubclass(type(found), dict) else {}
    return {}


def state_of(obj: object, limit: int | None = None) -> dict[str, Any]:
    """A copy of the attributes in an object's slots, and of the first `limit` in its `__dict__`."""
    state = dict(islice(dict.items(attributes_of(obj)), limit))
    for name, slot in slots_of(type(obj)):
        try:  # noqa: SIM105 (`suppress` takes several times as long.)
            state[name] = slot.__get__(obj)
        except AttributeError:
            pass
    return state


def cells(function: object) -> tuple[CellType, ...]:
    """The closure variables of a function. Other objects have none."""
    return (type(function) is FunctionType and function.__closure__) or ()


def named_globals(function: object) -> list[object]:
    """The values of the globals that a function names. Other objects name none."""
    if type(function) is not FunctionType:
        return []
    return list(map(function.__globals__.get, function.__code__.co_names))


def defines(cls: type, name: str) -> bool:
    """Whether a base other than `object` defines `name`. Asking an ABC would hash the class."""
    return any(name in vars(base) for base in cls.__mro__[:-1])


def has_native_state(cls: type) -> bool:
    """Whether instances are more than their attributes."""
    return any(type(vars(base).get("__new__")) is BuiltinFunctionType for base in cls.__mro__[:-1])


def hides_dict(cls: type) -> bool:
    """Whether a property stands in for the instances' `__dict__`, as in many proxies."""
    found = (vars(base).get("__dict__") for base in cls.__mro__)
    return any(item is not None and type(item) not in _NATIVE_DESCRIPTORS for item in found)


def slots_of(cls: type) -> list[tuple[str, MemberDescriptorType]]:
    return [
        (name, member)
        for base in cls.__mro__
        if vars(base).get("__slots__")
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
    ]
