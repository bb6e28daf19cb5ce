"""Whether a scope may hold a key, or a result."""

import enum
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from ._equality import contents
from ._keys import Key
from ._mlir.binding import Role, address, ancestors, is_detached
from ._records import Bypass, BypassReason, ScopeKind
from ._rules import Kind, Rule, rule_for
from ._scopes import ModuleScope, Scope

# A DSL's scalar or tensor keeps its Value in an attribute, or in an attribute's attribute.
_OBJECT_DEPTH = 2
_NEVER_OPENED = (type, ModuleType, FunctionType, enum.Enum)


def check_key(key: Key, scope: Scope) -> Bypass | None:
    for obj in key.objects:
        rule = rule_for(type(obj))
        if rule.role and (problem := _misfit(obj, rule, scope)):
            return Bypass(BypassReason.SCOPE_TOO_WIDE, f"an argument holds {problem}")
    return None


def check_result(
    result: object, key: Key, scope: Scope, declared: ScopeKind, name: str
) -> Bypass | None:
    """Raises TypeError if the declared scope could never hold `result`."""
    bypass = None
    for obj, rule, depth in walk(result, 0 if scope.kind == "insertion_point" else _OBJECT_DEPTH):
        if rule.role and rule.role >= Role.VALUE and declared != "insertion_point":
            needed = "module" if _is_symbol(obj, rule) else "insertion_point"
            if needed != declared:
                raise TypeError(
                    f"{name} returned IR ({rule.name}), which scope={declared!r} cannot hold; "
                    f"use scope={needed!r}"
                )
        bypass = bypass or _check_part(obj, rule, depth, key, scope)
    return bypass


def _check_part(obj: Any, rule: Rule, depth: int, key: Key, scope: Scope) -> Bypass | None:
    if id(obj) in key.mutables:
        return Bypass(BypassReason.MUTABLE_ARGUMENT, f"the result holds an argument's {rule.name}")
    if rule.is_one_shot and depth == 0:
        return Bypass(BypassReason.ONE_SHOT, f"the result's {rule.name} can be used only once")
    if rule.role and (problem := _misfit(obj, rule, scope)):
        return Bypass(BypassReason.SCOPE_TOO_WIDE, f"the result holds {problem}")
    if rule.role is Role.OPERATION and _is_live(obj) and is_detached(obj):
        return Bypass(BypassReason.ONE_SHOT, "the result's detached op can be inserted only once")
    return None


def _misfit(handle: Any, rule: Rule, scope: Scope) -> str | None:
    """Say why an entry in `scope` could outlive what `handle` refers to, if it could."""
    if scope.context is None:
        return f"a handle ({rule.name}), but no context is active"
    try:
        if rule.context_of and rule.context_of(handle) is not scope.context:
            return f"a handle ({rule.name}) of another context"
    except RuntimeError:
        return f"a dead handle ({rule.name})"
    if (rule.role or 0) < Role.VALUE or scope.kind == "insertion_point":
        return None
    if (
        isinstance(scope, ModuleScope)
        and _is_symbol(handle, rule)
        and scope.address in map(address, ancestors(handle))
    ):
        return None
    return f"IR ({rule.name}) that a {scope.kind} scope would outlive"


def _is_live(op: Any) -> bool:
    try:
        _ = op.operation.name
    except RuntimeError:
        return False
    return True


def _is_symbol(handle: Any, rule: Rule) -> bool:
    return (
        rule.role is Role.OPERATION
        and _is_live(handle)
        and "sym_name" in handle.operation.attributes
    )


def walk(result: object, max_depth: int = _OBJECT_DEPTH) -> Iterator[tuple[Any, Rule, int]]:
    """All that `result` holds, through containers and through `max_depth` other objects."""
    seen = set()
    queue: list[tuple[Any, int]] = [(result, 0)]
    for obj, depth in queue:
        rule = rule_for(type(obj))
        if rule.kind <= Kind.FLOAT or id(obj) in seen:
            continue
        seen.add(id(obj))
        yield obj, rule, depth
        if rule.is_container:
            queue += ((part, depth) for part in contents(obj))
        elif depth < max_depth and not rule.role and not issubclass(type(obj), _NEVER_OPENED):
            queue += ((part, depth + 1) for part in contents(obj))
