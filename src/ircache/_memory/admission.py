"""Whether a scope may hold a key, or a result."""

import contextlib
from collections.abc import Container, Iterator, Mapping
from typing import Any

from .._core.contents import items_of
from .._core.records import Bypass, BypassReason, ScopeKind
from .._core.traversal import OBJECT_DEPTH, OverBudget, walk
from .._ir.binding import Role, address, ancestors, is_detached, is_live, owner_of, symbol_name
from .._ir.uses import handle_address
from .hooks.building import Footprint
from .keys.arguments import Split
from .keys.key import Key
from .keys.rules import BY_IDENTITY, Kind, Rule, rule_for
from .placement import check_placement, may_have_built_elsewhere
from .scopes.index import LONGEST
from .scopes.scopes import InsertionPointScope, ModuleScope, Scope
from .scopes.visibility import symbols_in


class Admission:
    """The checks of one call. `narrowest` is the narrowest scope that was found for it."""

    __slots__ = ("_key", "_narrowest", "_own", "_scope", "holds_foreign_ir")

    def __init__(self, key: Key, narrowest: Scope, scope: Scope) -> None:
        self._key, self._narrowest, self._scope = key, narrowest, scope
        # Whether the entry holds IR that its body did not build. `check_result` may set it too.
        self.holds_foreign_ir = key.holds_ir()
        # This is the body's `Footprint.own`, unless an edit may have freed or moved those ops.
        self._own: Mapping[int, int | None] = {}

    def check_key(self, split: Split) -> Bypass | None:
        live = {id(arg) for arg in (*split.args, *split.kwargs.values())}
        for obj, rule in self._parts_of_key():
            if rule.role and (problem := self._problem_with(obj, rule, id(obj) in live)):
                return Bypass(BypassReason.SCOPE_TOO_WIDE, f"an argument holds {problem}")
        return None

    def _parts_of_key(self) -> Iterator[tuple[Any, Rule]]:
        for obj in self._key.objects:
            yield obj, (rule := rule_for(type(obj)))
            if rule.kind is Kind.OWN_EQUALITY:  # It holds no IR, but may hold types.
                with contextlib.suppress(OverBudget):
                    yield from ((part, of) for part, of, _ in walk(obj, rule_for) if not of.is_ir)

    def check_result(
        self, result: object, footprint: Footprint, declared: ScopeKind, name: str
    ) -> Bypass | None:
        """Raises TypeError if the declared scope could never hold `result`."""
        scope, bypass, handles = self._scope, None, []
        depth_limit, skipped = OBJECT_DEPTH, set()
        if isinstance(scope, InsertionPointScope):
            # It may hold any IR, so there is less to look for. A builder's IR is not the result's.
            skipped = {id(obj) for obj in self._by_identity()}
            if not (self._key.mutables or may_have_built_elsewhere(footprint, scope.ip)):
                depth_limit = 1
        self._own = {} if footprint.has_moved_ir else footprint.own
        try:
            if declared != "insertion_point":
                # IR in a closure is no error, since a function may close over more than it needs.
                for obj, rule, _ in walk(result, rule_for, depth_limit, skipped=skipped):
                    if rule.is_ir:
                        self._require_symbol(obj, rule, obj is result, declared, name)
            parts = walk(result, rule_for, depth_limit, skipped=skipped, follows_functions=True)
            for obj, rule, depth in parts:
                if rule.is_ir:
                    handles.append(obj)
                bypass = bypass or self._check_part(obj, rule, depth, obj is result)
        except OverBudget as error:
            return Bypass(BypassReason.TOO_LARGE, f"the result {error}")
        if depth_limit < OBJECT_DEPTH:
            bypass = bypass or _find_tracer(result, skipped)
        if bypass or not (handles and isinstance(scope, InsertionPointScope)):
            return bypass
        # Placement vouches neither for what a body has only found, nor for a Module or a block.
        was_found = handles[0] is not result and not footprint.built_here
        has_parts = any(rule_for(type(handle)).role is Role.IR_PART for handle in handles)
        self.holds_foreign_ir |= was_found or has_parts
        return check_placement(result, handles, self._key, footprint, scope.ip)

    def owners_of_ir(self) -> list[object]:
        """The arguments, such as a builder, through which the entry could keep IR alive."""
        if isinstance(self._scope, InsertionPointScope) and self._scope.is_entered:
            return []
        return [obj for obj in self._by_identity() if self._may_own_ir(obj)]

    def _by_identity(self) -> list[object]:
        return [obj for obj in self._key.objects if rule_for(type(obj)).kind in BY_IDENTITY]

    def _may_own_ir(self, argument: object) -> bool:
        has_context = self._scope.context is not None
        try:
            parts = (rule for obj, rule, _ in walk(argument, rule_for) if obj is not argument)
            return any(rule.is_ir if has_context else rule.role for rule in parts)
        except OverBudget:
            return True

    def _check_part(self, obj: Any, rule: Rule, depth: int, is_result: bool) -> Bypass | None:
        if id(obj) in self._key.mutables:
            problem = f"the result holds an argument's {rule.name}"
            return Bypass(BypassReason.MUTABLE_ARGUMENT, problem)
        if rule.is_one_shot and depth == 0:
            return Bypass(BypassReason.ONE_SHOT, f"the result's {rule.name} can be used only once")
        if rule.is_tracer:
            return _holds_tracer(rule)
        if rule.role and (found := self._problem_with(obj, rule, is_result)):
            return Bypass(BypassReason.SCOPE_TOO_WIDE, f"the result holds {found}")
        if is_result and rule.role is Role.OPERATION and is_live(obj) and is_detached(obj):
            problem = "the result's detached op can be inserted only once"
            return Bypass(BypassReason.ONE_SHOT, problem)
        return None

    def _problem_with(self, handle: Any, rule: Rule, is_alive: bool) -> str | None:
        """Say why an entry in this scope could outlive what `handle` refers to, if it could."""
        scope = self._scope
        if scope.context is None:
            return f"a handle ({rule.name}), but no context is active"
        if rule.is_ir and scope.kind != "insertion_point":
            if self._is_own_symbol(handle, rule, is_alive):
                return None
            return f"IR ({rule.name}) that a {scope.kind} scope would outlive"
        context_of = rule.context_of if is_alive else rule.stored_context
        try:
            is_ours = context_of is None or context_of(handle) is scope.context
        except RuntimeError:
            return f"a dead handle ({rule.name})" if is_alive else None
        return None if is_ours else f"a handle ({rule.name}) of another context"

    def _require_symbol(
        self, handle: Any, rule: Rule, is_alive: bool, declared: ScopeKind, name: str
    ) -> None:
        if is_alive:
            is_symbol = _is_symbol(handle, rule)
        else:  # Unless it can be found in the module, it may be any op.
            is_symbol = rule.role is Role.OPERATION and (
                self._scope.kind != "module" or self._is_own_symbol(handle, rule, False)
            )
        needed = "module" if is_symbol else "insertion_point"
        if needed != declared:
            raise TypeError(
                f"{name} returned IR ({rule.name}), which scope={declared!r} cannot hold; "
                f"use scope={needed!r}"
            )

    def _is_own_symbol(self, handle: Any, rule: Rule, is_alive: bool) -> bool:
        scope, narrowest = self._scope, self._narrowest
        if not (isinstance(scope, ModuleScope) and isinstance(narrowest, InsertionPointScope)):
            return False
        if is_alive:
            return _is_symbol(handle, rule) and scope.address in map(address, ancestors(handle))
        # It must not be touched, so its address is looked for among the module's live ops.
        wanted, around = handle_address(handle), ancestors(owner_of(narrowest.ip))
        modules = (op for op in around if address(op) == scope.address)
        is_new = self._own.get(wanted or 0) == scope.address
        return is_new or any(wanted in symbols_in(rule.binding, module) for module in modules)


def containers_in(result: object) -> list[object]:
    """The lists, dicts and sets that a result is made of. Those of its objects do not count."""
    queue, found = [result], {}
    for obj in queue:
        rule = rule_for(type(obj))
        if rule.is_container and id(obj) not in found:
            found[id(obj)] = obj
            queue += items_of(obj)
    return [obj for obj in found.values() if rule_for(type(obj)).is_growable]


def _find_tracer(result: object, skipped: Container[int]) -> Bypass | None:
    """Search further in than for IR. A builder's long lists there must not stop the caching."""
    with contextlib.suppress(OverBudget):
        parts = walk(result, rule_for, skipped=skipped, longest=LONGEST, follows_functions=True)
        return next((_holds_tracer(rule) for _, rule, _ in parts if rule.is_tracer), None)
    return None


def _holds_tracer(rule: Rule) -> Bypass:
    problem = f"the result holds a {rule.name}, which is good for only one trace"
    return Bypass(BypassReason.ONE_SHOT, problem)


def _is_symbol(handle: Any, rule: Rule) -> bool:
    return rule.role is Role.OPERATION and is_live(handle) and symbol_name(handle) is not None
