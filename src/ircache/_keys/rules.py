"""How instances of each class are keyed. Both implementations follow these rules."""

import dataclasses
import enum
import operator
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from types import EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any, TypeVar

from .._base import CONTAINERS, defines, has_native_state, pairs, slots_of, speedups, state_of
from .._mlir import Binding, HandleClass, Role, classify

T = TypeVar("T")
Parts = Callable[[Any], Sequence[Any]]


class Kind(enum.IntEnum):
    """What goes into a key. `_c/key.c` has the same numbers."""

    ATOM = 0  # The object itself.
    TEXT = 1  # The object itself, or its digest.
    FLOAT = 2  # Its bits.
    TUPLE = 3  # Its items.
    PARTS = 4  # A snapshot of `rule.parts(object)`.
    IDENTITY = 5  # Its `id`.
    HANDLE = 6  # What it refers to, by the binding's own hash and `==`.
    WRAPPER = 7  # As HANDLE, and then its `__dict__`.
    ORDINARY = 8  # Its own hash and `==`.
    UNIQUE_RECORD = 9  # Its `id`, and then a snapshot where one can be made.
    UNKEYABLE = 10


@dataclasses.dataclass(eq=False, slots=True)
class Rule:
    """Also a key's tag for the class, so that no key keeps a class alive."""

    name: str
    kind: Kind
    parts: Parts = tuple
    hash: Callable[[Any], int] = hash
    equal: Callable[[Any, Any], object] = operator.is_
    # The tags under `typed=True` and `typed=False`, where several classes share one.
    typed_tag: "Rule | None" = None
    untyped_tag: "Rule | None" = None
    # For a UNIQUE_RECORD, or an ORDINARY object whose `==` cannot be trusted.
    by_state: "Rule | None" = None
    # What has been learnt of an ORDINARY class's `==` and hash.
    emits_ir: bool = False
    hash_is_watched: bool = False
    # Parts alternate between names and values.
    is_named: bool = False
    is_mutable: bool = False
    # What a result of this class is.
    binding: Binding | None = None
    role: Role | None = None
    context_of: Callable[[Any], Any] | None = None
    is_container: bool = False
    is_one_shot: bool = False
    is_opened: bool = False  # Its attributes are searched for handles.
    has_slots: bool = False

    @property
    def is_ir(self) -> bool:
        """Whether instances point into IR, which may be freed before its context is."""
        return self.role is not None and self.role >= Role.VALUE


BY_IDENTITY = (Kind.IDENTITY, Kind.UNIQUE_RECORD)

NUMBER = Rule("number", Kind.ATOM)
KEYWORD = Rule("keyword", Kind.ATOM)
STATE = Rule("state", Kind.PARTS, is_named=True)
SHAPE = Rule("tuple", Kind.ATOM)
SHARED = Rule("shared", Kind.ATOM)
_LOCATION = Rule("Location", Kind.PARTS)
_uniqued: dict[type, Rule] = {}

rules: dict[int, Rule] = {}
_classes: dict[int, weakref.ref[type]] = {}
_registered: weakref.WeakKeyDictionary[type, Callable[[Any], object]] = weakref.WeakKeyDictionary()


def register_key(cls: type[T], fn: Callable[[T], object]) -> None:
    """Key instances of `cls` and its subclasses by their class and `fn(instance)`.

    What `fn` returns is keyed by the usual rules, so it may hold Values, floats and lists.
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
    if speedups:
        speedups.forget_rules()


def context_of(obj: object) -> Any:
    """The context of a live handle. None for other objects, and for handles that do not tell."""
    getter = rule_for(type(obj)).context_of
    return getter(obj) if getter else None


def _state_parts(obj: object) -> tuple[Any, ...]:
    return pairs(state_of(obj))


def _make_rule(cls: type) -> Rule:
    handle = classify(cls)
    registered = registered_key(cls)
    if registered:
        rule = Rule(cls.__name__, Kind.PARTS, lambda obj: (registered(obj),))
        rule.is_mutable = cls.__hash__ is None
    elif handle:
        rule = _handle_rule(cls, handle)
    else:
        rule = _python_rule(cls)
    if handle:
        rule.binding, rule.role, rule.context_of = handle.binding, handle.role, handle.context_of
    rule.is_container = issubclass(cls, CONTAINERS) or defines(cls, "__dataclass_fields__")
    rule.is_one_shot = any(defines(cls, name) for name in _ONE_SHOT_METHODS)
    rule.is_opened = not (handle or issubclass(cls, _NEVER_OPENED))
    rule.has_slots = bool(slots_of(cls))
    return rule


def registered_key(cls: type) -> Callable[[Any], object] | None:
    """The function that `register_key` has for `cls` or its nearest base, if there is one."""
    # Classes are compared by identity, since a DSL's metaclass may overload `==`.
    items = list(_registered.items())
    return next((fn for base in cls.__mro__ for other, fn in items if other is base), None)


def _handle_rule(cls: type, handle: HandleClass) -> Rule:
    name, role, base = cls.__name__, handle.role, handle.base
    if role is Role.CONTEXT:
        return Rule(name, Kind.IDENTITY)
    if role is Role.LOCATION:
        # Equal Locations hash differently, but their attribute is uniqued.
        return Rule("Location", Kind.PARTS, lambda loc: (loc.attr,), typed_tag=_LOCATION)
    if role in (Role.CONTEXT_PART, Role.IR_PART):
        return Rule(name, Kind.UNKEYABLE)
    if slots_of(cls):
        plain = operator.attrgetter("operation") if role is Role.OPERATION else base
        return Rule(name, Kind.PARTS, lambda obj: (plain(obj), state_of(obj)))
    rule = Rule(name, Kind.HANDLE, hash=base.__hash__, equal=base.__eq__)
    if cls.__dictoffset__:
        rule.kind = Kind.WRAPPER
    elif role is Role.UNIQUED:
        # Bindings hand out one type as `Type` or as `F32Type`, depending on where it came from.
        rule.typed_tag = _uniqued.setdefault(base, Rule(base.__name__, Kind.HANDLE))
    return rule


# Each class's kind, and how to get its parts out of a subclass's instance.
_BUILTINS: dict[type, tuple[Kind, Parts]] = {
    NoneType: (Kind.ATOM, tuple),
    EllipsisType: (Kind.ATOM, tuple),
    bool: (Kind.ATOM, tuple),
    int: (Kind.ATOM, lambda number: (int.__int__(number),)),
    float: (Kind.FLOAT, lambda number: (float.__float__(number),)),
    str: (Kind.TEXT, lambda text: (str.__str__(text),)),
    bytes: (Kind.TEXT, lambda data: (bytes(memoryview(data)),)),
    bytearray: (Kind.PARTS, lambda data: (bytes(memoryview(data)),)),
    complex: (Kind.PARTS, operator.attrgetter("real", "imag")),
    range: (Kind.PARTS, operator.attrgetter("start", "stop", "step")),
    slice: (Kind.PARTS, operator.attrgetter("start", "stop", "step")),
    tuple: (Kind.TUPLE, lambda items: tuple(tuple.__iter__(items))),
    list: (Kind.PARTS, list.copy),
    # In order of iteration, which the body can see.
    set: (Kind.PARTS, lambda items: tuple(set.__iter__(items))),
    frozenset: (Kind.PARTS, lambda items: tuple(frozenset.__iter__(items))),
    dict: (Kind.PARTS, pairs),
}
_MUTABLE = (list, set, dict, bytearray)
_NEVER_OPENED = (type, ModuleType, FunctionType, enum.Enum)
# Those of iterators, coroutines, and what `contextlib.contextmanager` makes.
_ONE_SHOT_METHODS = ("__next__", "__anext__", "cr_frame", "_recreate_cm")


def _python_rule(cls: type) -> Rule:
    name = cls.__name__
    if issubclass(cls, enum.Enum):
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
    by_state = Rule(name, Kind.PARTS, _state_parts, is_named=True, is_mutable=cls.__hash__ is None)
    is_native = has_native_state(cls)  # Then its attributes are not all that it is.
    if defines(cls, "__dataclass_fields__") and not is_native:
        by_state.is_mutable = not cls.__dataclass_params__.frozen  # type: ignore[attr-defined]
        if defines(cls, "__eq__"):
            return by_state
        by_state.is_mutable = False  # A hit is for this very object, so sharing it is right.
        return Rule(name, Kind.UNIQUE_RECORD, by_state=by_state)
    if defines(cls, "__eq__") and not issubclass(cls, type):
        return Rule(
            name, Kind.ORDINARY, equal=operator.eq, by_state=None if is_native else by_state
        )
    is_hashable = cls.__hash__ is not None or issubclass(cls, type)
    return Rule(name, Kind.IDENTITY if is_hashable else Kind.UNKEYABLE)


def _builtin_rule(cls: type, base: type) -> Rule:
    kind, parts = _BUILTINS[base]
    rule = Rule(cls.__name__, kind if cls is base else Kind.PARTS, parts)
    rule.is_mutable = base in _MUTABLE
    if base in (bool, int, float, complex) and cls is base:
        rule.untyped_tag = NUMBER
    if issubclass(cls, defaultdict):
        rule.parts = lambda obj: (*parts(obj), obj.default_factory, state_of(obj))
    elif cls is not base and (cls.__dictoffset__ or slots_of(cls)):
        rule.parts = lambda obj: (*parts(obj), state_of(obj))
    else:
        rule.is_named = base is dict
    return rule


def _is_subclass(cls: type, module: str, name: str) -> bool:
    """Ask without importing: if the module is not loaded, none of its classes exists."""
    base = getattr(sys.modules.get(module), name, None)
    return base is not None and any(base is other for other in cls.__mro__)
