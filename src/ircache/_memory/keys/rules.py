"""How instances of each class are keyed. Both implementations follow these rules."""

import dataclasses
import enum
import math
import operator
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from types import EllipsisType, NoneType
from typing import Any

from ..._core.classes import ClassTable, Shape, lazy_names_of, registered_key
from ..._core.contents import (
    PLAIN,
    defines,
    has_native_state,
    hides_dict,
    layout_of,
    pairs,
    slots_of,
    state_of,
)
from ..._core.traversal import MAX_GROWABLE_ITEMS, MAX_PARTS
from ..._ir.binding import Binding, HandleClass, Role, address, classify

Parts = Callable[[Any], Sequence[Any]]

# Reading one item more than the budget allows is enough to be refused.
_MOST_PARTS = MAX_PARTS + 1
_MOST_ITEMS = MAX_GROWABLE_ITEMS + 1


class Kind(enum.IntEnum):
    """What goes into a key. `c/speedups.h` has the same numbers for the first nine."""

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
class Rule(Shape):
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
    # Whether `parts` gives names and values in turn.
    is_named: bool = False
    # The attributes that `parts` gives, where they are all in slots.
    slot_names: tuple[str, ...] | None = None
    is_mutable: bool = False
    # Whether instances may hold objects that are no attributes, as closures and arrays do.
    hides_parts: bool = False
    # Whether instances stand for a value of the trace that is running, as JAX's tracers do.
    is_tracer: bool = False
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
_TRACERS = (
    ("jax._src.core", "Tracer"),
    ("torch.fx.proxy", "Proxy"),
    ("torch._subclasses.fake_tensor", "FakeTensor"),
    ("torch._subclasses.functional_tensor", "FunctionalTensor"),
)
_uniqued: dict[type, Rule] = {}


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
    rule.read_class(cls)
    rule.is_searched &= not handle
    rule.is_tracer = any(_is_subclass(cls, *base) for base in _TRACERS)
    is_plain = handle or rule.is_container or issubclass(cls, (type, enum.Enum, *_KINDS))
    rule.hides_parts = not (is_plain or rule.untyped_tag) and has_native_state(cls)
    return rule


rule_table = ClassTable(_make_rule)
rules, rule_for = rule_table.by_id, rule_table.get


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


# The built-in classes that are keyed by value. Sets and dicts count in the order of iteration,
# which the body can see.
_KINDS: dict[type, Kind] = {
    **dict.fromkeys((NoneType, EllipsisType, bool, int), Kind.ATOM),
    **dict.fromkeys((str, bytes), Kind.TEXT),
    float: Kind.FLOAT,
    tuple: Kind.TUPLE,
    **dict.fromkeys((bytearray, complex, range, slice, list, set, frozenset, dict), Kind.PARTS),
}
_MUTABLE = (list, set, dict, bytearray)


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
    for base in _KINDS:
        if issubclass(cls, base):
            return _builtin_rule(cls, base)
    by_state = Rule(name, Kind.PARTS, state_parts, is_named=True, is_mutable=cls.__hash__ is None)
    is_opaque = has_native_state(cls) or hides_dict(cls)  # Its attributes are not all that it is.
    if defines(cls, "__dataclass_fields__") and not is_opaque:
        by_state.is_mutable = not cls.__dataclass_params__.frozen  # type: ignore[attr-defined]
        if not by_state.is_mutable and (lazy_names := lazy_names_of(cls)):
            # They cannot be assigned, so they follow from the fields.
            by_state.parts = lambda obj: state_parts(obj, lazy_names)
        if not cls.__dictoffset__:
            by_state.slot_names = tuple(dict(slots_of(cls)))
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
    layout = layout_of(cls)
    limit = 2 * _MOST_ITEMS if base is dict else _MOST_ITEMS if base in _MUTABLE else _MOST_PARTS
    fields, items = layout.fields, layout.items
    rule = Rule(cls.__name__, _KINDS[base] if cls is base else Kind.PARTS)
    rule.is_mutable = base in _MUTABLE
    if base in (bool, int, float, complex) and cls is base:
        rule.untyped_tag = NUMBER
    if cls is not base and (cls.__dictoffset__ or slots_of(cls)):
        rule.parts = lambda o: (*fields(o), *islice(items(o), limit), state_of(o, _MOST_ITEMS))
    elif fields is not PLAIN.fields:
        rule.parts = lambda obj: (*fields(obj), *islice(items(obj), limit))
    else:
        rule.parts = lambda obj: tuple(islice(items(obj), limit))
        rule.is_named = base is dict
    return rule


def _is_subclass(cls: type, module: str, name: str) -> bool:
    """Ask without importing: if the module is not loaded, none of its classes exists."""
    base = getattr(sys.modules.get(module), name, None)
    return base is not None and any(base is other for other in cls.__mro__)


_bits = struct.Struct("d").pack


def float_token(number: float) -> float | bytes:
    """The float itself where `==` tells it from every other, and else its bits."""
    if number != number or (number == 0 and math.copysign(1, number) < 0):
        return _bits(number)
    return number


def untyped_token(number: Any) -> int | float | bytes | None:
    """The token that all equal numbers share under `typed=False`. None if no built-in is equal."""
    real = number if type(number) in (int, float, bool) else _as_real(number)
    return float_token(real) if type(real) is float else real


def _as_real(number: Any) -> int | float | None:
    try:
        if number.imag or math.copysign(1, number.imag) < 0:
            return None
        real = number.real
        for convert in (float, int):
            if (converted := convert(real)) == real and (converted or not real):
                return converted if convert is int or abs(converted) < 2**53 else int(real)
    except (ArithmeticError, AttributeError, TypeError, ValueError):
        pass
    return None
