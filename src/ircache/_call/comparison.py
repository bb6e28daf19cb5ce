"""Comparing a cached result with a new one. Plain data is compared as keys are."""

import enum
import functools
from collections import deque
from collections.abc import Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .._base import items_of, length_of, state_of
from .._keys import (
    MAX_PARTS,
    Key,
    Keyer,
    Kind,
    Rule,
    Unkeyable,
    describe,
    fingerprint,
    own_equal,
    rule_for,
)
from .._mlir import Difference, IRComparison, Role, is_value_list, uncast, without_ids

_keyer = Keyer(typed=True, hasher=None)

# Where two parts are in their results, the cached part, and the new one.
_Pair = tuple[str, Any, Any]


def compare_results(cached: object, fresh: object, ir: IRComparison | None) -> None:
    """Raise `Difference` at the first one. Without `ir`, all IR is taken to be the same."""
    queue: deque[_Pair] = deque([("the result", cached, fresh)])
    # It holds the parts, so that no `id` is reused.
    seen: dict[tuple[int, int], _Pair] = {}
    while queue and len(seen) < MAX_PARTS:
        path, old, new = pair = queue.popleft()
        if old is not new and seen.setdefault((id(old), id(new)), pair) is pair:
            queue += _compare(path, old, new, ir)


def _compare(path: str, old: Any, new: Any, ir: IRComparison | None) -> Iterable[_Pair]:
    """Compare what can be compared here, and return the parts that are left."""
    rule, old_rule = rule_for(type(new)), rule_for(type(old))
    if (rule.typed_tag or rule.name) != (old_rule.typed_tag or old_rule.name):
        raise Difference(f"{path} is now a {rule.name}, and was a {old_rule.name}")
    if rule.role is Role.LOCATION:
        return ()  # A reused op keeps its first location, and so does a reused Location.
    if rule.role is Role.UNIQUED and old != new and _is_made_anew(old, new):
        return ()
    if rule.is_ir:
        return _compare_ir(path, old, new, rule, ir)
    if rule.kind in (Kind.TUPLE, Kind.PARTS) and not rule.untyped_tag:
        is_set = issubclass(type(new), set | frozenset)
        if not is_set:
            return _zipped(path, rule.parts(old), rule.parts(new), rule.is_named)
    keys = _key(old), _key(new)
    is_by_value = rule.kind not in (Kind.IDENTITY, Kind.OWN_HASH, Kind.UNIQUE_RECORD)
    is_unique = issubclass(type(new), enum.Enum | ModuleType) or rule.role is Role.CONTEXT
    if keys[0] and keys[1] and (is_by_value or is_unique) and not keys[1].holds_ir():
        if keys[0].is_same(keys[1]):
            return ()
        # An `==` that denies even this builds IR, or has met a NaN, so the parts must decide.
        if rule.kind is not Kind.OWN_EQUALITY or own_equal(old_rule, old, old) or not state_of(old):
            now, before = _show(new, keys[1]), _show(old, keys[0])
            raise Difference(f"{path} is now {now}, and was {before}")
    return _parts(path, old, new, rule)


def _is_made_anew(old: object, new: object) -> bool:
    """Whether two attributes or types differ only in ids that each run makes for itself."""
    return without_ids(str(old)) == without_ids(str(new))


def _compare_ir(
    path: str, old: Any, new: Any, rule: Rule, ir: IRComparison | None
) -> Iterable[_Pair]:
    if ir is None:
        return ()
    if rule.role is not Role.IR_PART:
        try:
            ir.compare(old, new)
        except Difference as difference:
            raise Difference(f"in {path}, {difference}") from None
    elif path == "the result":  # A part that is further inside may be dead.
        if is_value_list(new):
            return _zipped(path, uncast(old), uncast(new), False)
        if rule.binding and isinstance(new, rule.binding.ir.Module):
            return [(f"the fingerprint of {path}", _fingerprint(old), _fingerprint(new))]
    return _attributes(path, old, new)


def _parts(path: str, old: Any, new: Any, rule: Rule) -> Iterable[_Pair]:
    """Each run of a body makes new objects, so those that have only an identity are opened."""
    if isinstance(new, type):
        before, after = ({k: v for k, v in vars(c).items() if k[0] != "_"} for c in (old, new))
        return [(f"the name of {path}", old.__qualname__, new.__qualname__), (path, before, after)]
    if type(new) is functools.partial:
        return _zipped(
            path, (old.func, old.args, old.keywords), (new.func, new.args, new.keywords), False
        )
    if type(new) is MethodType:
        return _zipped(path, (old.__func__, old.__self__), (new.__func__, new.__self__), False)
    if type(new) is FunctionType:
        if old.__code__ is not new.__code__:
            raise Difference(f"{path} is now {new.__qualname__}, and was {old.__qualname__}")
        return [
            (f"the closure of {path}", old.__closure__, new.__closure__),
            (f"the defaults of {path}", old.__defaults__, new.__defaults__),
        ]
    if rule.is_container and max(length_of(old), length_of(new)) < MAX_PARTS:
        if not issubclass(type(new), set | frozenset):
            items = _zipped(path, tuple(items_of(old)), tuple(items_of(new)), False)
            return [*items, *_attributes(path, old, new)]
        return [(f"the length of {path}", length_of(old), length_of(new))]
    try:
        buffers = [(v.format, v.shape, v.tobytes()) for v in (memoryview(old), memoryview(new))]
    except (TypeError, ValueError):
        return _attributes(path, old, new)
    if memoryview(new).format == "O":  # The bytes of an array of objects are their addresses.
        return [(path, old.tolist(), new.tolist())]
    return [(f"the data of {path}", buffers[0], buffers[1])]


def _attributes(path: str, old: Any, new: Any) -> list[_Pair]:
    """One that the new object lacks, or has private and None, may have been filled lazily."""
    before, after = state_of(old, MAX_PARTS), state_of(new, MAX_PARTS)
    return [
        (f"{path}.{name}", before[name], value)
        for name, value in after.items()
        if name in before and not (name.startswith("_") and value is None)
    ]


def _zipped(path: str, old: Any, new: Any, is_named: bool) -> list[_Pair]:
    step = 2 if is_named else 1
    if len(old) != len(new):
        raise Difference(f"{path} now has {len(new) // step} items, and had {len(old) // step}")

    def place(index: int) -> str:
        if is_named and index % 2 == 0:
            return f"a key of {path}"
        is_text = is_named and type(new[index - 1]) is str
        return f"{path}[{new[index - 1]!r}]" if is_text else f"{path}[{index // step}]"

    return [(place(index), *pair) for index, pair in enumerate(zip(old, new, strict=True))]


def _fingerprint(module: Any) -> str | None:
    try:
        return fingerprint(module)
    except ValueError:  # It is not valid IR yet.
        return None


def _key(obj: object) -> Key | None:
    try:
        return _keyer.key([obj], {})
    except Unkeyable:
        return None


def _show(obj: object, key: Key) -> str:
    if rule_for(type(obj)).role is Role.UNIQUED:
        return str(obj)[:80]
    return describe(key.tokens, key.objects)[1:-1]
