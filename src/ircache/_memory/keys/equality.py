"""Arguments that have their own `==` or hash.

Those overlook differences that change the IR: 1 equals 1.0, and -1 has the hash of -2. So a key
also holds a `Summary` of what is inside such an argument. Nothing says which attributes its `==`
reads, and others may be filled lazily or be counters. So two summaries need not be the same. They
conflict only where Python would take two parts for equal and a key would not.
"""

from typing import Any, NamedTuple

from ..._core.contents import items_of, length_of, state_of
from ..._core.traversal import MAX_PARTS, Budget
from ..hooks.building import EmitsIR, without_ops
from .rules import NUMBER, Kind, Rule, float_token, rule_for, rules, untyped_token

# A hash is not expected to read a longer container, which is more likely to be a builder's list.
_LONGEST_HASHED = 64


class HoldsIR(Exception):
    """The object holds IR, which may be dead, or its `==` emits IR. It must not be compared."""


class Summary:
    """A snapshot of an object, which holds nothing of the user's.

    In `tree`, an int, a str or None stands for itself. Any other part is a `_Leaf` or a `_Node`.
    """

    __slots__ = ("tree", "typed")

    def __init__(self, obj: object, rule: Rule, typed: bool, budget: Budget) -> None:
        self.typed = typed
        self.tree = _Summarizer(typed, budget, rule.kind is Kind.OWN_HASH).node(obj, rule, 0)

    def agrees_with(self, other: "Summary") -> bool:
        return self.tree == other.tree or not _conflict(self.tree, other.tree)


class _Leaf(NamedTuple):
    """A value. Two with one tag and one hash conflict unless their tokens are equal."""

    tag: Rule
    hash: int
    token: object


# A tag, a dict's keys or a set's items, the other items, and the attributes by name.
_Node = tuple[Rule, list[Any] | None, list[Any] | None, dict[str, Any]]


class _Summarizer:
    __slots__ = ("_budget", "_is_for_hash", "_path", "_typed")

    def __init__(self, typed: bool, budget: Budget, is_for_hash: bool) -> None:
        self._typed = typed
        self._budget = budget
        self._is_for_hash = is_for_hash
        self._path: list[int] = []

    def part(self, obj: Any, depth: int) -> Any:
        cls = type(obj)
        if cls is int or cls is str or obj is None:
            return obj
        rule = rules.get(id(cls)) or rule_for(cls)
        kind = rule.kind
        if rule.untyped_tag and not self._typed and (token := untyped_token(obj)) is not None:
            is_whole = not isinstance(token, bytes) and token % 1 == 0
            return int(token) if is_whole else _Leaf(NUMBER, hash(token), token)
        if kind is Kind.FLOAT:
            return _Leaf(rule, hash(obj) if obj == obj else 0, float_token(obj))
        if kind <= Kind.TEXT:
            return _Leaf(rule, hash(obj), obj)
        if rule.is_ir or rule.emits_ir:
            if self._is_for_hash:
                return None
            raise HoldsIR
        if kind is Kind.PARTS and not rule.is_mutable:
            # It cannot be a counter or a cache, so any difference counts.
            parts = rule.parts(obj)
            self._budget.spend(len(parts), depth)
            return _Leaf(rule.typed_tag or rule, 0, [self.part(p, depth + 1) for p in parts])
        if kind is Kind.OWN_EQUALITY or (rule.is_container and kind is not Kind.UNIQUE_RECORD):
            return None if id(obj) in self._path else self.node(obj, rule, depth)
        return _Leaf(rule.typed_tag or rule, 0, None)

    def node(self, obj: Any, rule: Rule, depth: int) -> _Node | None:
        keys = items = None
        self._path.append(id(obj))
        if rule.is_container and (length := length_of(obj)) <= self._longest():
            if rule.is_growable:
                self._budget.spend_on_growable(obj, length)
            self._budget.spend(length, depth)
            items = [self.part(item, depth + 1) for item in items_of(obj)]
            if issubclass(type(obj), dict):
                keys, items = items[::2], items[1::2]
            elif issubclass(type(obj), set):
                keys, items = items, None
        state: dict[str, Any] = {}
        if rule.has_plain_dict or rule.has_slots:
            attributes = object.__getattribute__(obj, "__dict__") if rule.has_plain_dict else None
            if type(attributes) is not dict:
                attributes = state_of(obj, MAX_PARTS + 1)
            self._budget.spend(len(attributes), depth)
            state = attributes.copy()
            for name in rule.lazy_names:
                state.pop(name, None)
            for name, value in state.items():
                if type(value) is not int:
                    state[name] = self.part(value, depth + 1)
        self._path.pop()
        return rule, keys, items, state

    def _longest(self) -> float:
        return _LONGEST_HASHED if self._is_for_hash else float("inf")


def _conflict(old: Any, new: Any) -> bool:
    if old is None or new is None:
        return False  # It may be an attribute that is yet to be filled.
    if type(old) is not type(new):
        return True
    if type(old) is _Leaf:
        return old.tag is not new.tag or (old.hash == new.hash and old.token != new.token)
    if type(old) is not tuple:
        # Only where two hashes collide can the object's own hash have missed the difference.
        return bool(old != new and hash(old) == hash(new))
    (tag, keys, items, state), (new_tag, new_keys, new_items, new_state) = old, new
    if tag is not new_tag:
        return True
    # Containers of two lengths are unequal, so the object's `==` does not read them.
    if keys and new_keys and len(keys) == len(new_keys) and keys != new_keys:
        return True
    is_comparable = items and new_items and len(items) == len(new_items)
    if is_comparable and any(map(_conflict, items, new_items)):
        return True
    return any(_conflict(part, new_state.get(name)) for name, part in state.items())


def own_hash(rule: Rule, obj: object) -> int:
    """Raises `HoldsIR` if the object's hash emits IR."""
    try:
        return without_ops(hash, obj)
    except EmitsIR:
        rule.emits_ir = True
        raise HoldsIR from None


def is_as_stored(rule: Rule, stored: object, summary: Summary) -> bool:
    """Whether an entry's object can still speak for its `summary`.

    It may have changed since, or have gained a Value, which may be dead.
    """
    try:
        now = Summary(stored, rule, summary.typed, Budget()).tree
    except Exception:
        return False
    return not _has_changed(summary.tree, now)


def _has_changed(old: Any, new: Any) -> bool:
    """An attribute that has been filled since is no change."""
    if old is None or old == new:
        return False
    if type(old) is not tuple or type(new) is not tuple:
        return True
    (tag, keys, items, state), (new_tag, new_keys, new_items, new_state) = old, new
    if tag is not new_tag or keys != new_keys or len(items or ()) != len(new_items or ()):
        return True
    return any(map(_has_changed, items or (), new_items or ())) or any(
        _has_changed(part, new_state.get(name))
        for name, part in state.items()
        if not _is_memo(name, part)
    )


def _is_memo(name: str, part: Any) -> bool:
    """A private dict is taken to remember answers, as SymPy's assumptions do."""
    return name.startswith("_") and type(part) is tuple and part[1] is not None


def own_equal(rule: Rule, stored: Any, argument: Any) -> bool:
    """Ask a stored object's own `==`. Whatever goes wrong with that means no."""
    try:
        return without_ops(_ask, stored, argument)
    except EmitsIR:
        rule.emits_ir = True
    except Exception:
        pass
    return False


def _ask(stored: Any, argument: Any) -> bool:
    answer = stored == argument
    if answer is True or answer is False:
        return answer
    # NumPy, SymPy and others have their own booleans. An array or an expression is no answer.
    is_boolean = type(answer).__name__.lower().startswith("bool")
    return is_boolean and hasattr(type(answer), "__bool__") and bool(answer)
