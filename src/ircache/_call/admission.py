"""Whether a scope may hold a key, or a result."""

from collections.abc import Iterator
from typing import Any

from .._base import contents
from .._keys import BY_IDENTITY, Key, Kind, Rule, rule_for
from .._mlir import Role, address, ancestors, is_detached, is_live
from .._observe import Bypass, BypassReason, ScopeKind
from .._scopes import ModuleScope, PointScope, Scope

# A DSL's scalar or tensor keeps its Value in an attribute, or in an attribute's attribute.
_OBJECT_DEPTH = 2


def check_key(key: Key, scope: Scope) -> Bypass | None:
    for argument in key.objects:
        rule = rule_for(type(argument))
        if rule.role or rule.kind is Kind.ORDINARY:
            for obj, rule, depth in walk(argument):
                if rule.role and (problem := _misfit(obj, rule, depth, scope)):
                    return Bypass(BypassReason.SCOPE_TOO_WIDE, f"an argument holds {problem}")
    return None


def owners_of_ir(key: Key, scope: Scope) -> list[object]:
    """The arguments, such as a builder's `self`, through which an entry could keep IR alive."""
    if isinstance(scope, PointScope) and not scope.is_loose:
        return []

    def is_outlived(rule: Rule) -> bool:
        return rule.is_ir if scope.context else rule.role is not None

    return [
        argument
        for argument in key.objects
        if rule_for(type(argument)).kind in BY_IDENTITY
        and any(depth and is_outlived(rule) for _, rule, depth in walk(argument))
    ]


def check_result(
    result: object, key: Key, scope: Scope, declared: ScopeKind, name: str
) -> Bypass | None:
    """Raises TypeError if the declared scope could never hold `result`."""
    bypass = None
    for obj, rule, depth in walk(result):
        if rule.is_ir and declared != "insertion_point":
            needed = "module" if _is_symbol(obj, rule, depth) else "insertion_point"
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
    if rule.role and (problem := _misfit(obj, rule, depth, scope)):
        return Bypass(BypassReason.SCOPE_TOO_WIDE, f"the result holds {problem}")
    if rule.role is Role.OPERATION and depth == 0 and is_live(obj) and is_detached(obj):
        return Bypass(BypassReason.ONE_SHOT, "the result's detached op can be inserted only once")
    return None


def _misfit(handle: Any, rule: Rule, depth: int, scope: Scope) -> str | None:
    """Say why an entry in `scope` could outlive what `handle` refers to, if it could.

    A handle far inside an object may be left over from IR that is gone, so it is never touched.
    """
    if scope.context is None:
        return f"a handle ({rule.name}), but no context is active"
    if rule.is_ir and scope.kind != "insertion_point":
        is_ours = (
            isinstance(scope, ModuleScope)
            and _is_symbol(handle, rule, depth)
            and scope.address in map(address, ancestors(handle))
        )
        return None if is_ours else f"IR ({rule.name}) that a {scope.kind} scope would outlive"
    if depth > (0 if rule.role is Role.IR_PART else 1) or not rule.context_of:
        return None
    try:
        is_ours = rule.context_of(handle) is scope.context
    except RuntimeError:
        return f"a dead handle ({rule.name})"
    return None if is_ours else f"a handle ({rule.name}) of another context"


def _is_symbol(handle: Any, rule: Rule, depth: int) -> bool:
    is_op = rule.role is Role.OPERATION and depth <= 1 and is_live(handle)
    return is_op and "sym_name" in handle.operation.attributes


def walk(root: object) -> Iterator[tuple[Any, Rule, int]]:
    """All that `root` holds, through containers and a few other objects, and how many of those."""
    seen = set()
    queue: list[tuple[Any, int]] = [(root, 0)]
    for obj, depth in queue:
        rule = rule_for(type(obj))
        if rule.kind <= Kind.FLOAT or id(obj) in seen:
            continue
        seen.add(id(obj))
        yield obj, rule, depth
        if rule.is_container:
            queue += ((part, depth) for part in contents(obj))
        elif depth < _OBJECT_DEPTH and rule.is_opened:
            queue += ((part, depth + 1) for part in contents(obj))
