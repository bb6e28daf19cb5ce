"""The ops that a running body has made, and which of them a hit could not leave out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._ir.binding import Handle, address, ancestors, binding_named, parent_of, symbol_name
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

    An op is judged when the body ends, or before an edit, since its regions and attributes are
    filled in after it is made. The defaults are the class's, so that there is no `__init__` to run.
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
    # These are the addresses of the body's own modules and symbols, which may hold anything.
    own: frozenset[int] | set[int] = frozenset()

    def note_op(self, op: Handle, is_elsewhere: bool) -> None:
        around = list(map(address, ancestors(op))) if is_elsewhere or self.own else ()
        if around and not self.own.isdisjoint(around):
            return
        if (self.may_define and symbol_name(op) is not None) or (
            len(around) == 1 and op.name == "builtin.module"
        ):
            self.note_own(address(op))
            return
        if not isinstance(self.ops, list):
            self.ops, self.has_emitted = [], True
        self.ops.append((op, around[-1] if around else None))

    def note_own(self, at: int) -> None:
        if not isinstance(self.own, set):
            self.own = set()
        self.own.add(at)

    def forget_module(self, root: int) -> None:
        """Release the ops of a module that has been freed."""
        if self.ops:
            self.ops = [pair for pair in self.ops if pair[1] != root]
        if isinstance(self.own, set):
            self.own.discard(root)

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
                binding = binding_named(type(op).__module__)
                if not (binding and is_pure(binding, op, answers.get(id(op.context), {}))):
                    self.note_effect(Effect(op.name, frozenset(map(address, ancestors(op)))))
            except RuntimeError:  # The binding has disowned the op, or the stack is full.
                self.note_effect(_UNKNOWN)

    def note_effect(self, effect: Effect) -> None:
        if self.own.isdisjoint(effect.around):
            if not isinstance(self.effects, list):
                self.effects, self.has_emitted = [], True
            self.effects.append(effect)

    def end(self, has_returned: bool = True) -> None:
        """Complete `effects`, and pass them on to the body that has called this one."""
        if has_returned:
            self.judge()
        elif self.ops:
            self.ops = ()
            self.note_effect(_UNKNOWN)
        if self.effects and (running := local.thread.footprints) and not running[-1].is_trusted:
            for effect in self.effects:
                running[-1].note_effect(effect)
        self.has_emitted = False


_UNKNOWN = Effect("an op that could not be examined", frozenset())


def _is_inside(op: Handle, holders: set[int]) -> bool:
    return not holders.isdisjoint(map(address, ancestors(parent_of(op))))


def note_op(made: Any) -> None:
    """Note that the innermost running body has made or moved an op."""
    body = local.thread.footprints[-1]
    if not (body.is_trusted or is_private()):
        body.note_op(made.operation, bool(body.places) or body.built_anywhere)


def note_unseen_ops(name: str) -> None:
    """Note that a native function of this name is about to emit ops that no wrapper is shown."""
    if (running := local.thread.footprints) and not running[-1].is_trusted:
        running[-1].note_effect(Effect(f"an op through {name}", frozenset()))


def judge_running_bodies() -> None:
    """Do so while their ops are sure to be alive."""
    if not is_private():
        for body in local.thread.footprints.copy():
            body.judge()
