"""What a call is.

A key has two halves. Its tokens are a flat tuple of (rule, payload) pairs whose payloads are
plain data, so hashing and comparing them runs nobody's code. Its objects are the arguments that
a token only gives the hash or `id` of. They confirm a match, and keep that `id` from being reused.
"""

import contextlib
import math
import struct
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._base import pairs
from . import hashers as _hashers
from .equality import blurred, confirm, hash_of
from .rules import KEYWORD, NUMBER, SHAPE, SHARED, STATE, Kind, Rule, rule_for, rules

MAX_DEPTH = 64
# A container with more tokens than this is spelled out once, however often it occurs.
_LONG_SPAN = 512
_SHAPE_PARTS = 32

ATOM, TEXT, FLOAT, TUPLE, PARTS, IDENTITY, HANDLE, WRAPPER, ORDINARY, UNIQUE_RECORD, _ = Kind
_bits = struct.Struct("d").pack


class Unkeyable(Exception):
    """An argument cannot be keyed. `position` is its index or keyword."""

    def __init__(self, problem: str, position: int | str = 0) -> None:
        super().__init__(problem)
        self.position = position


class Weak(weakref.ref[Any]):
    """Stands in an entry for what a weak cache does not hold."""

    __slots__ = ()


class Keyer:
    """Makes keys with one cache's options."""

    def __init__(self, typed: bool, hasher: Callable[[bytes], bytes] | None) -> None:
        self.typed = typed
        self.hasher = hasher
        # Most calls pass only these, and need no walk.
        simple = (type(None), int, bool) if hasher else (type(None), int, bool, str, bytes)
        self._simple = {id(cls): self.tag(rule_for(cls)) for cls in simple}

    def tag(self, rule: Rule) -> Rule:
        return (not self.typed and rule.untyped_tag) or rule.typed_tag or rule

    def key(
        self, args: Sequence[Any], kwargs: dict[str, Any], before: "Key | None" = None
    ) -> "Key":
        """Raises `Unkeyable`. `before` is this call's key from before its body ran."""
        key = Key(self, before)
        tokens, simple = key.parts, self._simple
        position: int | str = 0
        try:
            for position, arg in enumerate(args):  # noqa: B007
                if tag := simple.get(id(type(arg))):
                    tokens += (tag, arg)
                else:
                    key.add(arg, 0)
            for position, arg in kwargs.items():
                tokens += (KEYWORD, str.__str__(position))
                key.add(arg, 0)
        except Unkeyable as error:
            error.position = position
            raise
        except Exception as error:
            raise Unkeyable(f"raised {type(error).__name__} when keyed", position) from None
        return key.finish()


class Key:
    """The key of one call."""

    __slots__ = (
        "_hashes",
        "_keyer",
        "_numbers",
        "_records",
        "_spans",
        "can_change",
        "mutables",
        "objects",
        "parts",
        "tokens",
    )

    def __init__(self, keyer: Keyer, before: "Key | None") -> None:
        self._keyer = keyer
        self.parts: list[Any] = []
        self.objects: list[Any] = []
        self.can_change = False
        self.mutables: dict[int, object] = {}
        self._hashes: dict[int, tuple[object, int]] = before._hashes if before else {}
        self._records: set[int] = set()
        self._spans: dict[tuple[tuple[Any, ...], tuple[int, ...]], tuple[int, list[Any]]] = {}
        self._numbers: dict[int, tuple[object, int]] = {}

    @classmethod
    def restore(cls, keyer: Keyer, tokens: tuple[Any, ...], objects: Iterable[Any]) -> "Key":
        """The key that the accelerator made."""
        key = cls(keyer, None)
        key.tokens, key.objects, key.can_change = tokens, list(objects), True
        return key

    def finish(self) -> "Key":
        for (span, _), (_, objects) in self._spans.items():
            self.parts += (SHARED, span)
            self.objects += objects
        self.tokens = tuple(self.parts)
        return self

    def add(self, obj: Any, depth: int) -> None:
        rule = rules.get(id(type(obj))) or rule_for(type(obj))
        kind, keyer = rule.kind, self._keyer
        if rule.untyped_tag and not keyer.typed and (number := _as_real(obj)) is not None:
            self.parts += (NUMBER, float_token(number) if type(number) is float else number)
        elif kind is ATOM:
            self.parts += (rule, obj)
        elif kind is IDENTITY:
            self._add_object(rule, id(obj), obj)
        elif kind is HANDLE:
            self._add_object(rule.typed_tag or rule, rule.hash(obj), obj)
        elif kind is TUPLE and keyer.typed and depth < MAX_DEPTH - _SHAPE_PARTS and is_shape(obj):
            self.parts += (SHAPE, obj)
        elif kind is TUPLE:
            self._add_parts(rule, obj, obj, depth)
        elif kind is FLOAT:
            self.parts += (rule, float_token(obj))
        elif kind is TEXT:
            if keyer.hasher and len(obj) > _hashers.LONG_TEXT:
                obj = (len(obj), _hashers.digest(keyer.hasher, obj))
            self.parts += (rule, obj)
        elif kind is WRAPPER:
            self._add_object(rule, rule.hash(obj), obj)
            self._add_snapshot(STATE, object.__getattribute__(obj, "__dict__"), pairs, depth)
        elif kind is PARTS:
            self._add_snapshot(rule, obj, rule.parts, depth)
        elif kind is ORDINARY:
            self._add_ordinary(rule, obj, depth)
        elif kind is UNIQUE_RECORD:
            self._add_unique_record(rule, obj, depth)
        else:
            raise Unkeyable(f"holds a {rule.name}, which cannot be keyed")

    def _add_object(self, tag: Rule, token: object, obj: object) -> None:
        self.parts += (tag, token)
        self.objects.append(obj)

    def _add_ordinary(self, rule: Rule, obj: Any, depth: int) -> None:
        unseen = blurred(obj, self._keyer.typed)
        if unseen is not None and id(obj) not in self._hashes:
            try:
                self._hashes[id(obj)] = obj, hash_of(obj, rule)
            except TypeError:
                raise Unkeyable(f"holds a {rule.name}, which is not hashable") from None
        if unseen is not None and not rule.emits_ir:
            self._add_object(rule, (self._hashes[id(obj)][1], *unseen), obj)
        elif rule.by_state:
            self._add_snapshot(rule.by_state, obj, rule.by_state.parts, depth)
        else:
            raise Unkeyable(f"holds a {rule.name}, whose == may emit IR")

    def _add_unique_record(self, rule: Rule, obj: Any, depth: int) -> None:
        assert rule.by_state
        self._add_object(rule, id(obj), obj)
        tokens, objects = len(self.parts), len(self.objects)
        if id(obj) not in self._records:  # Records often refer to each other.
            self._records.add(id(obj))
            with contextlib.suppress(Unkeyable):
                return self._add_snapshot(rule.by_state, obj, rule.by_state.parts, depth)
        self.parts[tokens:] = (STATE, 0)
        del self.objects[objects:]

    def _add_snapshot(
        self, rule: Rule, obj: object, parts: Callable[[Any], Sequence[Any]], depth: int
    ) -> None:
        self.can_change = True
        if rule.is_mutable:
            self.mutables[id(obj)] = obj
        items = () if id(obj) in self._numbers else parts(obj)
        self._add_parts(rule.typed_tag or rule, obj, items, depth)

    def _add_parts(self, tag: Rule, obj: object, items: Sequence[Any], depth: int) -> None:
        tokens = self.parts
        if known := self._numbers.get(id(obj)):
            tokens += (SHARED, known[1])
            return
        if depth >= MAX_DEPTH:
            raise Unkeyable(f"contains itself or is nested more than {MAX_DEPTH} deep")
        start, first_object = len(tokens), len(self.objects)
        tokens += (tag, len(items))
        simple = self._keyer._simple
        for item in items:
            if item_tag := simple.get(id(type(item))):
                tokens += (item_tag, item)
            else:
                self.add(item, depth + 1)
        if len(tokens) - start > _LONG_SPAN:
            self._share(obj, start, first_object)

    def _share(self, obj: object, start: int, first_object: int) -> None:
        """Replace the tokens from `start` on with a number that equal spans share."""
        objects = self.objects[first_object:]
        span = tuple(self.parts[start:]), tuple(map(id, objects))
        number, _ = self._spans.setdefault(span, (len(self._spans), objects))
        self._numbers[id(obj)] = obj, number
        self.parts[start:] = (SHARED, number)
        del self.objects[first_object:]

    def holds_ir(self) -> bool:
        """Whether an edit could free something in this key."""
        return any(rule_for(type(obj)).is_ir for obj in self.objects)

    def is_same(self, other: "Key") -> bool:
        return self.tokens == other.tokens and self.matches(other.objects)

    def matches(self, objects: Iterable[Any]) -> bool:
        """Whether an entry with this key's tokens, and these objects, is for this key."""
        for mine, theirs in zip(self.objects, objects, strict=True):
            if type(theirs) is Weak and (theirs := theirs()) is None:
                return False
            if mine is not theirs and not confirm(mine, theirs):
                return False
        return True


def is_shape(items: tuple[Any, ...]) -> bool:
    """Whether this is a few ints in nested tuples. It is then plain data, and a single token."""
    if (room := _SHAPE_PARTS - len(items)) < 0:
        return False
    parts = [*items]
    for part in parts:
        if type(part) is not int:
            if type(part) is not tuple or (room := room - len(part)) < 0:
                return False
            parts += part
    return True


def float_token(number: float) -> float | bytes:
    """The float itself where `==` tells it from every other, else its bits."""
    if number != number or (number == 0 and math.copysign(1, number) < 0):
        return _bits(number)
    return number


def _as_real(number: Any) -> int | float | None:
    """The builtin number that equals this one, if there is one."""
    if type(number) in (int, float, bool):
        return number  # type: ignore[no-any-return]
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
