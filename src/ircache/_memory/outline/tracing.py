"""Running a body inside a new function, and checking what it has done."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._core.arguments import Args, Kwargs
from ..._core.contents import cells
from ..._core.traversal import OverBudget, walk
from ..._ir.binding import Handle
from ..cache import Call
from ..check.snapshot import Snapshot
from ..keys.arguments import Arguments
from ..keys.key import Key, Keyer, Unkeyable
from ..keys.rules import rule_for
from .callee import Builder
from .environment import functions_in, globals_of
from .templates import AddressFlattener, Flattener, fill

_keyer = Keyer(typed=True, hasher=None)


class Inside:
    """Stands for an `ip=` argument, which the body gets as an insertion point inside the callee."""


class Signature(NamedTuple):
    """A call's arguments, with the Values taken out. `args` and `kwargs` hold templates."""

    ir: Any
    args: Args
    kwargs: Kwargs
    values: list[Handle]
    types: list[Handle]

    def keyed(self, arguments: Arguments) -> tuple[Args, Kwargs]:
        split = arguments.split(self.args, self.kwargs)
        return split.args, {name: arg for name, arg in split.kwargs.items() if arg is not Inside}


def flatten_call(ir: Any, arguments: Arguments, call: Call) -> Signature:
    flattener, ip = Flattener(ir, ip=call.split.ip), call.split.ip

    def flatten(arg: Any, is_ignored: bool, is_self: bool = False) -> Any:
        if ip is not None and arg is ip:
            return Inside
        return arg if is_ignored else flattener.flatten(arg, is_self=is_self)

    args = tuple(
        flatten(arg, index in arguments.ignored_positions, index == 0 and arguments.is_method)
        for index, arg in enumerate(call.args)
    )
    kwargs = {
        name: flatten(arg, name in arguments.ignored_keywords) for name, arg in call.kwargs.items()
    }
    return Signature(ir, args, kwargs, flattener.values, flattener.types)


class Trace(NamedTuple):
    """A function that has no name yet, and the template of its result."""

    function: Handle
    result: Any
    result_types: list[Handle]
    # The `id` of each object that the template holds as it is.
    static_ids: set[int]
    # Whether one of those is older than the body and holds IR, or is too large to tell.
    may_hold_ir: bool


def trace(
    builder: Builder, body: Callable[..., Any], signature: Signature, given: list[Any]
) -> Trace:
    """`given` has the objects that the result may hold without the template holding them."""
    roots = [body, *signature.args, *signature.kwargs.values()]
    snapshot = Snapshot(_with_closures(roots))
    older = Snapshot(globals_of(body))
    results = Flattener(
        signature.ir, given=given, is_older=lambda obj: snapshot.has(obj) or older.has(obj)
    )
    template, may_hold_ir = None, False

    def run(parameters: list[Handle]) -> list[Handle]:
        nonlocal template, may_hold_ir
        template = results.flatten(_run(builder.name, body, signature, parameters))
        may_hold_ir = _check_static(builder.name, template, results)
        return results.values

    function = builder.trace(signature.types, run, snapshot)
    return Trace(function, template, results.types, set(results.static), may_hold_ir)


def _with_closures(roots: list[Any]) -> list[Any]:
    return [*roots, *(cell for function in functions_in(roots) for cell in cells(function))]


def _run(name: str, body: Callable[..., Any], signature: Signature, parameters: list[Any]) -> Any:
    ir = signature.ir
    values, inside = iter(parameters), ir.InsertionPoint.current

    def restore(template: Any) -> Any:
        return inside if template is Inside else fill(ir, template, values)

    args = tuple(map(restore, signature.args))
    kwargs = {key: restore(template) for key, template in signature.kwargs.items()}
    templates = (*signature.args, *signature.kwargs.values())
    # Whatever held a Value is now a copy, so the caller would never see a change to it.
    copies = [
        new
        for new, old in zip((*args, *kwargs.values()), templates, strict=True)
        if new is not old and new is not inside
    ]
    before = _state_of(ir, copies)
    result = body(*args, **kwargs)
    after = _state_of(ir, copies, before)
    if before and not (after and before.is_same(after)):
        raise ValueError(
            f"the outlined function {name} changed an argument that holds Values, "
            f"which its caller cannot see; return the new Values instead"
        )
    return result


def _state_of(ir: Any, copies: list[Any], before: Key | None = None) -> Key | None:
    try:
        return _keyer.key(list(map(AddressFlattener(ir).flatten, copies)), {}, before)
    except Unkeyable:
        return None


def _check_static(name: str, template: Any, results: Flattener) -> bool:
    """Refuse what cannot leave the body. Return whether the rest may hold older IR."""
    older = {key: obj for key, obj in results.static.items() if results.is_older(obj)}
    try:
        for _, rule, depth in walk(_with_closures([template]), rule_for, skipped=older):
            if rule.is_ir or (rule.is_one_shot and depth == 0):
                raise TypeError(
                    f"the outlined function {name} returned a {rule.name} that cannot leave "
                    f"its body; return Values, alone or in tuples, lists, dicts or dataclasses"
                )
        return any(rule.is_ir for _, rule, _ in walk(tuple(older.values()), rule_for))
    except OverBudget:
        return True
