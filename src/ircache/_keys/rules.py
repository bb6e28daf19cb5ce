"""How instances of each class are keyed. Both implementations follow these rules."""

import dataclasses
import enum
import functools
import operator
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from types import EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any, TypeVar

from .._base import (
    CONTAINERS,
    defines,
    has_native_state,
    hides_dict,
    pairs,
    slots_of,
    state_of,
)
from .._mlir import Binding, HandleClass, Role, address, classify
from .budget import MAX_GROWABLE_ITEMS, MAX_PARTS

T = TypeVar("T")
Parts = Callable[[Any], Sequence[Any]]

# Reading one item more than the budget allows is enough to be refused.
_MOST_PARTS = MAX_PARTS + 1
_MOST_ITEMS = MAX_GROWABLE_ITEMS + 1


class Kind(enum.IntEnum):
    """What goes into a key. `_c/speedups.h` has the same numbers for the first nine."""

    ATOM = 0  # The object itself.
    TEXT = 1  # The object itself, or its digest.
    FLOAT = 2  # Its bits.
    TUPLE = 3  # Its items.
    PARTS = 4  # A snapshot of `rule.parts(object)`.
    IDENTITY = 5  # Its `id`.
    HANDLE = 6  # What it refers to, by `rule.hash` and `rule.equal`.
    WRAPPER = 7  # As for HANDLE, and then its attributes.
    OWN_EQUALITY = 8  # Its own hash and `==`, and what those overlook.
    OWN_HASH = 9  # Its `id`, its own hash, and what that overlooks.
    UNIQUE_RECORD = 10  # Its `id`, and then a snapshot of its fields if they can be keyed.
    UNKEYABLE = 11


@dataclasses.dataclass(eq=False, slots=True)
class Rule:
    """What is known of a class. It also stands for the class in keys, which must not hold it."""

    name: str
    kind: Kind
    parts: Parts = tuple
    hash: Callable[[Any], int] = hash
    equal: Callable[[Any, Any], object] = operator.is_
    # The tags under `typed=True` and `typed=False`, where several classes share one.
    typed_tag: "Rule | None" = None
    untyped_tag: "Rule | None" = None
    # How to key an instance by its attributes, where its kind may call for that.
    by_state: "Rule | None" = None
    # Set once the class's own `==` or hash has tried to make an op.
    emits_ir: bool = False
    # The attributes that `functools.cached_property` fills.
    lazy_names: frozenset[str] = frozenset()
    # Whether `parts` gives names and values in turn.
    is_named: bool = False
    is_mutable: bool = False
    # Whether instances are lists, dicts, sets or deques.
    is_growable: bool = False
    is_container: bool = False
    # Whether instances are used up by being read, as iterators are.
    is_one_shot: bool = False
    # Whether the attributes of instances are searched for handles.
    is_searched: bool = False
    # Whether instances may hold objects that are no attributes, as closures and arrays do.
    hides_parts: bool = False
    # Whether instances have a `__dict__` that holds all their attributes and is safe to read.
    has_plain_dict: bool = False
    has_slots: bool = False
    # The rest is for handles. Only `stored_context` may be asked of one that might be dead.
    binding: Binding | None = None
    role: Role | None = None
    is_ir: bool = False  # They point into IR, which may be freed before its context is.
    context_of: Callable[[Any], Any] | None = None
    stored_context: Callable[[Any], Any] | None = None


BY_IDENTITY = (Kind.IDENTITY, Kind.OWN_HASH, Kind.UNIQUE_RECORD)

NUMBER = Rule("number", Kind.ATOM)
KEYWORD = Rule("keyword", Kind.ATOM)
STATE = Rule("state", Kind.PARTS, is_named=True)
SHARED = Rule("shared", Kind.ATOM)
_LOCATION = Rule("Location", Kind.PARTS)
_uniqued: dict[type, Rule] = {}

# Keyed by the `id` of the class, since a DSL's metaclass may overload `==`.
rules: dict[int, Rule] = {}
# Each is called with that `id` when a rule no longer holds.
on_forget: list[Callable[[int], None]] = []
_classes: dict[int, weakref.ref[type]] = {}
_registered: weakref.WeakKeyDictionary[type, Callable[[Any], object]] = weakref.WeakKeyDictionary()


def register_key(cls: type[T], fn: Callable[[T], object]) -> None:
    """Key the instances of a class and of its subclasses by their class and `fn(instance)`.

    Args:
        cls: The class. A later registration replaces an earlier one.
        fn: Returns what tells two instances apart. That is keyed by the usual rules, so it may
            hold Values, floats and lists. If it raises, the call skips the cache.

    Raises:
        TypeError: `cls` is no class, or `fn` is not callable.
        ValueError: `cls` is a built-in class such as `float`, whose key is fixed.

    Example:
        >>> class Tile:
        ...     def __init__(self, rows):
        ...         self.rows = rows
        >>> ircache.register_key(Tile, lambda tile: tile.rows)
        >>> describe = ircache.lru_cache_ir(lambda tile: f"{tile.rows} rows")
        >>> describe(Tile(8)) is describe(Tile(8))
        True
    """
    if not isinstance(cls, type):
        raise TypeError(f"cls must be a class, not {type(cls).__name__}")
    if not callable(fn):
        raise TypeError(f"fn must be callable, not {type(fn).__name__}")
    if any(cls is fixed for fixed in (object, *_BUILTINS)):
        raise ValueError(f"the key of {cls.__name__} is fixed; register a subclass, or use key=")
    _registered[cls] = fn
    for key, reference in _classes.copy().items():
        if any(base is cls for base in getattr(reference(), "__mro__", ())):
            _forget(key)


def registered_key(cls: type) -> Callable[[Any], object] | None:
    """The function that `register_key` was given for `cls` or its nearest base."""
    items = list(_registered.items())
    return next((fn for base in cls.__mro__ for other, fn in items if other is base), None)


def rule_for(cls: type) -> Rule:
    rule = rules.get(id(cls))
    if rule is None:
        key = id(cls)
        rule = rules.setdefault(key, _make_rule(cls))
        _classes[key] = weakref.ref(cls, lambda _: _forget(key))
    return rule


def _forget(key: int) -> None:
    rules.pop(key, None)
    _classes.pop(key, None)
    for listener in on_forget:
        listener(key)


def context_of(obj: object) -> Any:
    """The context of a live handle. None for other objects, and for handles that do not tell."""
    getter = rule_for(type(obj)).context_of
    return getter(obj) if getter else None


def state_parts(obj: object, left_out: Iterable[str] = ()) -> tuple[Any, ...]:
    """The names and values of an object's attributes, in turn."""
    state = state_of(obj, _MOST_PARTS // 2 + 1)
    for name in left_out:
        state.pop(name, None)
    return pairs(state)


def _make_rule(cls: type) -> Rule:
    handle, registered = classify(cls), registered_key(cls)
    if registered:
        rule = Rule(cls.__name__, Kind.PARTS, lambda obj: (registered(obj),))
        rule.is_mutable = cls.__hash__ is None
    else:
        rule = _handle_rule(cls, handle) if handle else _python_rule(cls)
        if hides_dict(cls) and rule.kind in (Kind.PARTS, Kind.WRAPPER):
            rule = Rule(cls.__name__, Kind.UNKEYABLE)
    if handle:
        rule.binding, rule.role, rule.is_ir = handle.binding, handle.role, handle.role >= Role.VALUE
        rule.context_of, rule.stored_context = handle.context_of, handle.stored_context
    rule.is_growable = issubclass(cls, (list, dict, set, deque))
    rule.is_container = issubclass(cls, CONTAINERS) or defines(cls, "__dataclass_fields__")
    rule.is_one_shot = any(defines(cls, name) for name in _ONE_SHOT_METHODS)
    is_ours = str(vars(cls).get("__module__")).partition(".")[0] == "ircache"
    rule.is_searched = not (handle or is_ours or issubclass(cls, _NEVER_SEARCHED))
    is_plain = handle or rule.is_container or issubclass(cls, (type, enum.Enum, *_BUILTINS))
    rule.hides_parts = not (is_plain or rule.untyped_tag) and has_native_state(cls)
    rule.has_slots = bool(slots_of(cls))
    rule.has_plain_dict = defines(cls, "__dict__") and not (rule.has_slots or hides_dict(cls))
    rule.lazy_names = _lazy_names(cls)
    return rule


def _lazy_names(cls: type) -> frozenset[str]:
    return frozenset(
        name
        for base in cls.__mro__
        for name, member in list(vars(base).items())
        if type(member) is functools.cached_property
    )


def _handle_rule(cls: type, handle: HandleClass) -> Rule:
    name, role, base = cls.__name__, handle.role, handle.base
    if role is Role.CONTEXT:
        return Rule(name, Kind.IDENTITY)
    if role is Role.LOCATION:
        # Equal Locations hash differently, but their attribute is uniqued.
        return Rule("Location", Kind.PARTS, lambda loc: (loc.attr,), typed_tag=_LOCATION)
    if role in (Role.CONTEXT_PART, Role.IR_PART):
        return Rule(name, Kind.UNKEYABLE)
    rule = Rule(name, Kind.HANDLE, hash=base.__hash__, equal=base.__eq__)
    if role is Role.OPERATION:
        # The binding's hash would read an op that may be gone. Its address is exact.
        rule.hash, rule.equal = _address_or_id, lambda first, second: True
    if cls.__dictoffset__ or slots_of(cls):
        rule.kind = Kind.WRAPPER
    elif role is Role.UNIQUED:
        # Bindings hand out one type as `Type` or as `F32Type`, depending on where it came from.
        rule.typed_tag = _uniqued.setdefault(base, Rule(base.__name__, Kind.HANDLE))
    return rule


def _address_or_id(op: object) -> int:
    try:
        return address(op)
    except RuntimeError:  # The binding has disowned the handle.
        return id(op)


def _first(base: Any, count: int) -> Parts:
    return lambda items: tuple(islice(base.__iter__(items), count))


# Each class's kind, and how to get the parts of an instance of it or of a subclass.
_BUILTINS: dict[type, tuple[Kind, Parts]] = {
    NoneType: (Kind.ATOM, tuple),
    EllipsisType: (Kind.ATOM, tuple),
    bool: (Kind.ATOM, tuple),
    int: (Kind.ATOM, lambda number: (int.__int__(number),)),
    float: (Kind.FLOAT, lambda number: (float.__float__(number),)),
    str: (Kind.TEXT, lambda text: (str.__str__(text),)),
    bytes: (Kind.TEXT, lambda data: (bytes(memoryview(data)),)),
    bytearray: (Kind.PARTS, lambda data: (bytes(memoryview(data)),)),
    complex: (Kind.PARTS, vars(complex)["__getnewargs__"]),
    range: (Kind.PARTS, operator.attrgetter("start", "stop", "step")),
    slice: (Kind.PARTS, operator.attrgetter("start", "stop", "step")),
    tuple: (Kind.TUPLE, _first(tuple, _MOST_PARTS)),
    list: (Kind.PARTS, lambda items: list.__getitem__(items, slice(_MOST_ITEMS))),
    # Sets and dicts count in order of iteration, which the body can see.
    set: (Kind.PARTS, _first(set, _MOST_ITEMS)),
    frozenset: (Kind.PARTS, _first(frozenset, _MOST_PARTS)),
    dict: (Kind.PARTS, lambda mapping: pairs(mapping, _MOST_ITEMS)),
}
_MUTABLE = (list, set, dict, bytearray)
_NEVER_SEARCHED = (type, ModuleType, FunctionType, enum.Enum)
# These are the methods of iterators, coroutines, and what `contextlib.contextmanager` makes.
_ONE_SHOT_METHODS = ("__next__", "__anext__", "cr_frame", "_recreate_cm")


def _python_rule(cls: type) -> Rule:
    name = cls.__name__
    if issubclass(cls, (enum.Enum, type)):
        return Rule(name, Kind.IDENTITY)
    if _is_subclass(cls, "numpy", "generic") and not _is_subclass(cls, "numpy", "flexible"):
        return Rule(name, Kind.PARTS, lambda n: (n.dtype.str, n.tobytes()), untyped_tag=NUMBER)
    if _is_subclass(cls, "decimal", "Decimal"):
        return Rule(name, Kind.PARTS, lambda number: (str(number),), untyped_tag=NUMBER)
    if _is_subclass(cls, "fractions", "Fraction"):
        return Rule(name, Kind.PARTS, lambda n: n.as_integer_ratio(), untyped_tag=NUMBER)
    for base in _BUILTINS:
        if issubclass(cls, base):
            return _builtin_rule(cls, base)
    by_state = Rule(name, Kind.PARTS, state_parts, is_named=True, is_mutable=cls.__hash__ is None)
    is_opaque = has_native_state(cls) or hides_dict(cls)  # Its attributes are not all that it is.
    if defines(cls, "__dataclass_fields__") and not is_opaque:
        by_state.is_mutable = not cls.__dataclass_params__.frozen  # type: ignore[attr-defined]
        if not by_state.is_mutable and (lazy_names := _lazy_names(cls)):
            # They cannot be assigned, so they follow from the fields.
            by_state.parts = lambda obj: state_parts(obj, lazy_names)
        if defines(cls, "__eq__"):
            return by_state
        by_state.is_mutable = False  # A hit is for this very object, so sharing it is right.
        return Rule(name, Kind.UNIQUE_RECORD, by_state=by_state)
    if defines(cls, "__eq__"):
        return Rule(name, Kind.OWN_EQUALITY, by_state=None if is_opaque else by_state)
    if cls.__hash__ is None:
        return Rule(name, Kind.UNKEYABLE)
    if cls.__hash__ is object.__hash__:
        return Rule(name, Kind.IDENTITY)
    return Rule(name, Kind.OWN_HASH, by_state=by_state)


def _builtin_rule(cls: type, base: type) -> Rule:
    kind, parts = _BUILTINS[base]
    rule = Rule(cls.__name__, kind if cls is base else Kind.PARTS, parts)
    rule.is_mutable = base in _MUTABLE
    if base in (bool, int, float, complex) and cls is base:
        rule.untyped_tag = NUMBER
    if issubclass(cls, defaultdict):
        factory_of = vars(defaultdict)["default_factory"].__get__
        rule.parts = lambda obj: (*parts(obj), factory_of(obj), _state_beside_items(obj))
    elif cls is not base and (cls.__dictoffset__ or slots_of(cls)):
        rule.parts = lambda obj: (*parts(obj), _state_beside_items(obj))
    else:
        rule.is_named = base is dict
    return rule


def _state_beside_items(obj: object) -> dict[str, Any]:
    return state_of(obj, _MOST_ITEMS)


def _is_subclass(cls: type, module: str, name: str) -> bool:
    """Ask without importing: if the module is not loaded, none of its classes exists."""
    base = getattr(sys.modules.get(module), name, None)
    return base is not None and any(base is other for other in cls.__mro__)
