"""The ops that a running body has made, and which of them a hit could not leave out."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from ..._ir.binding import (
    Binding,
    Handle,
    address,
    ancestors,
    binding_named,
    owner_of,
    parent_of,
    symbol_name,
)
from ..._ir.effects import Answers, is_pure
from ..._ir.scratch import is_private
from .threads import local

# MLIR's answers for each context that has a scope, by the context's `id`.
answers: dict[int, Answers] = {}


class Effect(NamedTuple):
    """An op that may have effects. `around` has its address, and those of the ops around it."""

    name: str
    around: frozenset[int]


class Emitted:
    """What one running body has emitted.

    An op is judged when the body ends, since its regions and attributes are filled in after it is
    made, or else before an edit that may free it.
    The defaults are the class's, so that there is no `__init__` to run.
    """

    # The author has vouched for the body, or ircache itself is building.
    is_trusted = False
    # The body may define symbols.
    may_define = False
    # Whether `end` has anything to do.
    has_emitted = False
    # These ops are yet to be judged. Each has its outermost op's address, if built elsewhere.
    ops: Sequence[tuple[Handle, int | None]] = ()
    effects: Sequence[Effect] = ()
    # The body's own modules, symbols and detached ops may hold anything.
    # The address of each maps to that of its parent.
    own: Mapping[int, int | None] = MappingProxyType({})

    def note_op(self, op: Handle, is_elsewhere: bool) -> None:
        around = list(map(address, ancestors(op))) if is_elsewhere or self.own else ()
        if around and isinstance(self.own, dict):
            self.own.pop(around[0], None)  # It has been moved, or has taken a freed op's address.
            if not self.own.keys().isdisjoint(around):
                return
        if len(around) == 1:  # It is detached, and is noted again if it is inserted.
            self.note_own(around[0])
            return
        if self.may_define and symbol_name(op) is not None:
            parent = parent_of(op)
            self.note_own(address(op), None if parent is None else address(parent))
            return
        if not isinstance(self.ops, list):
            self.ops, self.has_emitted = [], True
        self.ops.append((op, around[-1] if around else None))

    def note_own(self, at: int, parent: int | None = None) -> None:
        if not isinstance(self.own, dict):
            self.own = {}
        self.own[at] = parent

    def forget_module(self, root: int) -> None:
        """Release the ops of a module that has been freed."""
        if self.ops:
            self.ops = [pair for pair in self.ops if pair[1] != root]
        if isinstance(self.own, dict):
            self.own.pop(root, None)

    def give_up(self) -> None:
        """Release the ops so far without touching them, and take them to have effects."""
        if self.ops:
            self.ops = ()
            self.note_effect(_UNKNOWN)

    def judge(self) -> None:
        """Ask MLIR about the ops so far, and release them."""
        ops, self.ops = self.ops, ()
        holders: set[int] = set()
        for op, _ in ops:
            try:
                if holders and _is_inside(op, holders):
                    continue  # It was judged with the op that holds it.
                if len(op.regions):
                    holders.add(address(op))
                if self.may_define and symbol_name(op) is not None:
                    continue  # It was named after it was made.
                if not _is_pure(op):
                    self.note_effect(Effect(op.name, frozenset(map(address, ancestors(op)))))
            except RuntimeError:  # The binding has disowned the op, or the stack is full.
                self.note_effect(_UNKNOWN)

    def note_effect(self, effect: Effect) -> None:
        if self.own.keys().isdisjoint(effect.around):
            if not isinstance(self.effects, list):
                self.effects, self.has_emitted = [], True
            self.effects.append(effect)

    def end(self, has_returned: bool = True) -> None:
        """Complete `effects`, and pass them on to the body that has called this one."""
        if has_returned:
            self.judge()
        else:
            self.give_up()
        if self.effects and (running := local.thread.footprints) and not running[-1].is_trusted:
            for effect in self.effects:
                running[-1].note_effect(effect)
        self.has_emitted = False


_UNKNOWN = Effect("an op that could not be examined", frozenset())


def _is_pure(op: Handle) -> bool:
    binding = binding_named(type(op).__module__)
    return bool(binding and is_pure(binding, op, answers.get(id(op.context), {})))


def _is_inside(op: Handle, holders: set[int]) -> bool:
    return not holders.isdisjoint(map(address, ancestors(parent_of(op))))


def note_op(made: Any, is_moved: bool = False) -> None:
    """Note that the innermost running body has made or moved an op."""
    body = local.thread.footprints[-1]
    if not (body.is_trusted or is_private()):
        body.note_op(made.operation, is_moved or bool(body.places) or body.built_anywhere)


def note_attribute(binding: Binding, op: Handle) -> None:
    """Note that a running body is about to set an attribute, which may give a pure op effects.

    The op may have been judged already, or have come from a hit, so it is noted again.
    """
    if local.thread.footprints[-1].is_trusted or is_private():
        return
    ip = binding.current_ip() if len(op.regions) else None
    if ip is not None and address(op) in map(address, ancestors(owner_of(ip))):
        return  # It is still being built, and may be as large as the whole program.
    if _is_pure(op):
        note_op(op, is_moved=True)


def note_unseen_ops(name: str, inside: Handle | None) -> None:
    """Note that a native function of this name emits ops inside an op, and shows them to no one."""
    if not (body := local.thread.footprints[-1]).is_trusted:
        body.note_effect(
            Effect(f"an op through {name}", frozenset(map(address, ancestors(inside))))
        )


def judge_running_bodies() -> None:
    """Do so while their ops are sure to be alive."""
    if not is_private():
        for body in local.thread.footprints.copy():
            body.judge()
