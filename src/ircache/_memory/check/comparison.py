"""Comparing a cached result with a new one, where they hold IR or have rules of their own."""

import enum
import functools
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from ..._core.contents import state_of
from ..._core.differences import RESULT, Difference, Pair, attribute_pairs, compare, item_pairs
from ..._ir.binding import Role, is_module, is_value_list
from ..._ir.comparison import IRComparison, without_ids
from ..._ir.fingerprint import fingerprint
from ..._ir.uses import uncast
from ..keys.describe import describe
from ..keys.equality import own_equal
from ..keys.key import Key, Keyer, Unkeyable
from ..keys.rules import BY_IDENTITY, Kind, Rule, rule_for

_keyer = Keyer(typed=True, hasher=None)


def compare_results(cached: object, fresh: object, ir: IRComparison | None) -> None:
    """Raise `Difference` at the first one. Without `ir`, all IR is taken to be the same."""
    compare(cached, fresh, functools.partial(_compare_as_keys, ir))


def _compare_as_keys(
    ir: IRComparison | None, path: str, old: Any, new: Any
) -> Iterable[Pair] | None:
    rule, old_rule = rule_for(type(new)), rule_for(type(old))
    if rule.is_atom or (rule.typed_tag or rule.name) != (old_rule.typed_tag or old_rule.name):
        return None
    if rule.role is Role.LOCATION:
        return ()  # A reused op keeps its first location, and so does a reused Location.
    if rule.role is Role.UNIQUED and (old == new or _is_made_anew(old, new)):
        return attribute_pairs(path, old, new)
    if rule.is_ir:
        return _compare_ir(path, old, new, rule, ir)
    is_set = issubclass(type(new), set | frozenset)
    if rule.kind in (Kind.TUPLE, Kind.PARTS) and not (rule.untyped_tag or is_set):
        return item_pairs(path, rule.parts(old), rule.parts(new), rule.is_named)
    keys = _key(old), _key(new)
    is_unique = issubclass(type(new), enum.Enum | ModuleType) or rule.role is Role.CONTEXT
    is_keyed = is_unique or rule.kind not in BY_IDENTITY
    if keys[0] and keys[1] and is_keyed and not keys[1].holds_ir():
        if keys[0].is_same(keys[1]):
            return ()
        # An `==` that denies even this builds IR, or has met a NaN, so the parts must decide.
        if rule.kind is not Kind.OWN_EQUALITY or own_equal(old_rule, old, old) or not state_of(old):
            now, before = _show(new, keys[1]), _show(old, keys[0])
            raise Difference(f"{path} is now {now}, and was {before}")
    return None


def _is_made_anew(old: object, new: object) -> bool:
    """Whether two attributes or types differ only in ids that each run makes for itself."""
    return without_ids(str(old)) == without_ids(str(new))


def _compare_ir(
    path: str, old: Any, new: Any, rule: Rule, ir: IRComparison | None
) -> Iterable[Pair]:
    if ir is None:
        return ()
    if rule.role is not Role.IR_PART:
        try:
            ir.compare(old, new)
        except Difference as difference:
            raise Difference(f"in {path}, {difference}") from None
    elif path == RESULT:  # A part that is further inside may be dead.
        if is_value_list(new):
            return item_pairs(path, uncast(old), uncast(new), False)
        if is_module(new):
            return [(f"the fingerprint of {path}", _fingerprint(old), _fingerprint(new))]
    return attribute_pairs(path, old, new)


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
