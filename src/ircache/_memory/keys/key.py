"""What a call is.

A key has two halves. Its tokens are a flat tuple of (rule, payload) pairs whose payloads are plain
data, so hashing and comparing them runs nobody's code. Its objects are the arguments that a token
gives only the hash or `id` of. They confirm a match, and keep that `id` from being reused.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from ..._core.contents import items_of, length_of
from ..._core.traversal import MAX_GROWABLE_ITEMS, Budget, OverBudget, walk
from ..._ir.binding import Role
from .equality import HoldsIR, Summary, is_as_stored, own_equal, own_hash
from .hashers import LONG_TEXT, digest
from .rules import (
    KEYWORD,
    NUMBER,
    SHARED,
    STATE,
    Kind,
    Rule,
    float_token,
    rule_for,
    rules,
    state_parts,
    untyped_token,
)

# The result of `depends_on` is keyed as a further keyword, under a name that no parameter has.
DEPENDS_ON = "depends_on()"
# A container with more tokens than this is spelled out once, however often it occurs.
_LONG_SPAN = 256
_NOTHING: Mapping[int, Any] = MappingProxyType({})
_SAME_OBJECT = Rule("object", Kind.UNIQUE_RECORD)

ATOM, TEXT, FLOAT, TUPLE, PARTS, IDENTITY, HANDLE, WRAPPER, OWN_EQUALITY, OWN_HASH, UNIQUE, _ = Kind


class Unkeyable(Exception):
    """An argument cannot be keyed. `position` is its index or keyword."""

    def __init__(self, problem: str, position: int | str = 0) -> None:
        super().__init__(problem)
        self.position = position


class Weak(weakref.ref[Any]):
    """Stands in an entry for an object that it must not keep alive. The entry ends with it."""

    __slots__ = ()


class Key:
    """The key of one call."""

    __slots__ = ("can_change", "hashes", "mutables", "objects", "tokens", "unfilled")

    def __init__(
        self,
        tokens: tuple[Any, ...],
        objects: Sequence[Any] = (),
        can_change: bool = False,
        mutables: Mapping[int, object] = _NOTHING,
        hashes: Mapping[int, tuple[object, int]] = _NOTHING,
        unfilled: Mapping[int, tuple[object, frozenset[str]]] = _NOTHING,
    ) -> None:
        self.tokens, self.objects = tokens, objects
        # Whether the body could make the same arguments give another key.
        self.can_change = can_change
        # The mutable objects that it has a snapshot of, and those whose own hash it has, by `id`.
        self.mutables, self.hashes = mutables, hashes
        # Each object's cached properties that were empty before the body ran, by its `id`.
        self.unfilled = unfilled

    def holds_ir(self) -> bool:
        """Whether an edit could free something in this key."""
        return any(rule_for(type(obj)).is_ir for obj in self.objects)

    def is_same(self, other: "Key") -> bool:
        return self.tokens == other.tokens and self.matches(other.objects)

    def matches(self, objects: Iterable[Any]) -> bool:
        """Whether an entry with this key's tokens, and these objects, is for this key."""
        summary: Any = None  # It comes just before the object that it is of.
        is_same = True
        for mine, stored in zip(self.objects, objects):  # noqa: B905 (`strict=` is slow.)
            if type(stored) is Weak and (stored := stored()) is None:
                return False
            if type(mine) is Summary:
                summary = stored
                is_equal, is_same = mine.agrees_with(stored), mine.tree == stored.tree
            elif mine is stored and is_same:
                continue
            elif (rule := rule_for(type(mine))).kind is OWN_EQUALITY:
                is_equal = is_as_stored(rule, stored, summary) and (
                    mine is stored or own_equal(rule, stored, mine)
                )
            else:
                is_equal = mine is stored or rule.equal(stored, mine) is True
            if not is_equal:
                return False
        return True


class Keyer:
    """Makes keys with one cache's options."""

    def __init__(self, typed: bool, hasher: Callable[[bytes], bytes] | None) -> None:
        self.typed = typed
        self.hasher = hasher
        # An instance of one of these classes is its own token. Most calls pass nothing else.
        classes = (type(None), int, bool) if hasher else (type(None), int, bool, str, bytes)
        self.atom_tags = {id(cls): self.tag(rule_for(cls)) for cls in classes}

    def tag(self, rule: Rule) -> Rule:
        return (not self.typed and rule.untyped_tag) or rule.typed_tag or rule

    def key(self, args: Sequence[Any], kwargs: dict[str, Any], before: Key | None = None) -> Key:
        """Raises `Unkeyable`. `before` is this call's key from before its body ran."""
        tokens: list[Any] = []
        builder = None
        given: Iterable[Any] = [*enumerate(args), *kwargs.items()] if kwargs else enumerate(args)
        for position, arg in given:
            if type(position) is not int:
                tokens += (KEYWORD, str.__str__(position))
            if tag := self.atom_tags.get(id(type(arg))):
                tokens += (tag, arg)
                continue
            builder = builder or _KeyBuilder(self, tokens, before)
            try:
                builder.budget = Budget()
                builder.add(arg, 0)
            except (Unkeyable, OverBudget) as error:
                raise Unkeyable(str(error), position) from None
            except Exception as error:
                raise Unkeyable(f"raised {type(error).__name__} when keyed", position) from None
        return builder.finish() if builder else Key(tuple(tokens))


class _KeyBuilder:
    """Adds the tokens and objects of arguments that are no atoms."""

    budget: Budget

    def __init__(self, keyer: Keyer, tokens: list[Any], before: Key | None) -> None:
        self._keyer = keyer
        self._tokens = tokens
        self._objects: list[Any] = []
        self._can_change = False
        self._mutables: dict[int, object] = {}
        self._hashes = dict(before.hashes) if before else {}
        self._unfilled = dict(before.unfilled) if before else {}
        self._records: set[int] = set()
        # The number and objects of each long span of tokens, and the number of each long container.
        self._spans: dict[tuple[tuple[Any, ...], tuple[int, ...]], tuple[int, list[Any]]] = {}
        self._span_numbers: dict[int, tuple[object, int]] = {}

    def finish(self) -> Key:
        for (span, _), (_, objects) in self._spans.items():
            self._tokens += (SHARED, span)
            self._objects += objects
        tokens = tuple(self._tokens)
        return Key(
            tokens, self._objects, self._can_change, self._mutables, self._hashes, self._unfilled
        )

    def add(self, obj: Any, depth: int) -> None:
        rule = rules.get(id(type(obj))) or rule_for(type(obj))
        kind, keyer = rule.kind, self._keyer
        if rule.untyped_tag and not keyer.typed and (number := untyped_token(obj)) is not None:
            self._tokens += (NUMBER, number)
        elif kind is IDENTITY:
            self._add_object(rule, id(obj), obj)
        elif kind is HANDLE:
            self._add_object(rule.typed_tag or rule, rule.hash(obj), obj)
        elif kind is TUPLE:
            self._add_parts(rule, obj, obj, depth)
        elif kind is OWN_EQUALITY or kind is OWN_HASH:
            self._add_hashed(rule, obj, depth)
        elif kind is FLOAT:
            self._tokens += (rule, float_token(obj))
        elif kind is WRAPPER:
            self._add_object(rule, rule.hash(obj), obj)
            self._can_change = True
            self._add_parts(STATE, obj, self._without_lazy(obj, state_parts(obj)), depth)
        elif kind is PARTS:
            self._add_snapshot(rule, obj, depth)
        elif kind is TEXT and keyer.hasher and len(obj) > LONG_TEXT:
            self._tokens += (rule, (len(obj), digest(keyer.hasher, obj)))
        elif kind is TEXT or kind is ATOM:
            self._tokens += (rule, obj)
        elif kind is UNIQUE:
            self._add_unique_record(rule, obj, depth)
        else:
            raise Unkeyable(f"holds a {rule.name}, which cannot be keyed")

    def _add_object(self, tag: Rule, token: object, obj: object) -> None:
        self._tokens += (tag, token)
        self._objects.append(obj)

    def _add_hashed(self, rule: Rule, obj: Any, depth: int) -> None:
        try:
            if rule.emits_ir:
                raise HoldsIR
            summary = Summary(obj, rule, self._keyer.typed, self.budget)
            if id(obj) not in self._hashes:  # As in `functools`, it is hashed once a call.
                self._hashes[id(obj)] = obj, own_hash(rule, obj)
        except TypeError:
            raise Unkeyable(f"holds a {rule.name}, which is not hashable") from None
        except HoldsIR:
            if not rule.by_state:
                raise Unkeyable(f"holds a {rule.name}, whose == may emit IR") from None
            if rule.kind is OWN_HASH:
                self._add_object(_SAME_OBJECT, id(obj), obj)
            self._add_snapshot(rule.by_state, obj, depth)
        else:
            number = self._hashes[id(obj)][1]
            self._objects.append(summary)
            self._add_object(rule, (id(obj), number) if rule.kind is OWN_HASH else number, obj)

    def _add_unique_record(self, rule: Rule, obj: Any, depth: int) -> None:
        assert rule.by_state
        self._add_object(rule, id(obj), obj)
        tokens, objects = len(self._tokens), len(self._objects)
        if id(obj) not in self._records:  # Records often refer to each other.
            self._records.add(id(obj))
            try:
                return self._add_snapshot(rule.by_state, obj, depth)
            except Unkeyable:
                pass
        self._tokens[tokens:] = (STATE, 0)
        del self._objects[objects:]

    def _add_snapshot(self, rule: Rule, obj: object, depth: int) -> None:
        self._can_change = True
        if rule.is_mutable:
            self._mutables[id(obj)] = obj
        if rule.is_growable:
            self.budget.spend_on_growable(obj, length_of(obj))
        parts = () if id(obj) in self._span_numbers else rule.parts(obj)
        if rule.is_named and not rule.is_growable:
            parts = self._without_lazy(obj, parts)
            if any(rule_for(type(part)).is_growable and is_log(part) for part in parts[1::2]):
                raise OverBudget(f"holds a {rule.name} that lists much IR, as a builder does")
        self._add_parts(rule.typed_tag or rule, obj, parts, depth)

    def _without_lazy(self, obj: object, parts: Sequence[Any]) -> Sequence[Any]:
        """A body that only fills a `cached_property` has not changed its argument."""
        if not (lazy_names := rule_for(type(obj)).lazy_names):
            return parts
        _, unfilled = self._unfilled.setdefault(id(obj), (obj, lazy_names - set(parts[::2])))
        named = zip(parts[::2], parts[1::2], strict=True)
        return [part for pair in named if pair[0] not in unfilled for part in pair]

    def _add_parts(self, tag: Rule, obj: object, parts: Sequence[Any], depth: int) -> None:
        tokens = self._tokens
        if known := self._span_numbers.get(id(obj)):
            tokens += (SHARED, known[1])
            return
        self.budget.spend(len(parts), depth)
        start, first_object, atom_tags = len(tokens), len(self._objects), self._keyer.atom_tags
        tokens += (tag, len(parts))
        for part in parts:
            if atom_tag := atom_tags.get(id(type(part))):
                tokens += (atom_tag, part)
            else:
                self.add(part, depth + 1)
        if len(tokens) - start > _LONG_SPAN:
            self._share(obj, start, first_object)

    def _share(self, obj: object, start: int, first_object: int) -> None:
        """Replace the tokens from `start` on with a number that equal spans share."""
        objects = self._objects[first_object:]
        span = tuple(self._tokens[start:]), tuple(map(id, objects))
        number, _ = self._spans.setdefault(span, (len(self._spans), objects))
        self._span_numbers[id(obj)] = obj, number
        self._tokens[start:] = (SHARED, number)
        del self._objects[first_object:]


# A handle takes longer to key than a number, so these bound a list, dict or set inside an object.
_MAX_LOGGED_OPS = 32
_MAX_LOGGED_VALUES = 256


def is_log(container: Any, *, of_values: bool = True) -> bool:
    """Whether an object's list, dict or set looks like a builder's record of what it has emitted.

    Keying such a record on each call would take far longer than emitting an op does.
    """
    length = length_of(container)
    if length <= _MAX_LOGGED_OPS or length > MAX_GROWABLE_ITEMS:
        return False
    last = items_of(container)[-1]
    if rule_for(type(last)).role is Role.OPERATION:
        return True
    with contextlib.suppress(OverBudget):
        if of_values and length > _MAX_LOGGED_VALUES:
            return any(rule.is_ir for _, rule, _ in walk(last, rule_for, 1, longest=0))
    return False
