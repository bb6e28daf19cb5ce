"""The IR in a call's arguments: private copies of it, and the context that it is in."""

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from .._core.arguments import Args, Kwargs
from .._core.classes import ClassTable, Shape, shape_of
from .._core.contents import (
    PLAIN,
    defines,
    has_native_state,
    layout_of,
    parts_of,
    restore,
    state_of,
)
from .._core.traversal import OBJECT_DEPTH, Budget, OverBudget, Substitution, walk
from .._ir.binding import Handle, Role, binding_named, classify, is_module
from .._ir.serialize import private_copy
from .key.values import MAX_OBJECTS


class _KeyBudget(Budget):
    """It reaches as far as the key does."""

    __slots__ = ()
    max_parts = max_growable_items = MAX_OBJECTS


def is_copied(argument: object) -> bool:
    """Whether the body gets a private copy of this argument."""
    known = classify(type(argument))
    return known is not None and (known.role is Role.OPERATION or is_module(argument))


def modules_in(argument: object, shapes: Callable[[type], Shape], depth: int = 0) -> list[Handle]:
    """The Modules in an argument's containers, and in objects to this depth."""
    found = []
    with contextlib.suppress(OverBudget):
        for obj, shape, _ in walk(argument, shapes, depth, budget=_KeyBudget()):
            if not shape.is_container and is_module(obj):
                found.append(obj)
    return found


class PrivateCopies:
    """Copies of a call's Modules and operations, and of the containers around them.

    An operation in a container is left alone, since nothing says that it is still alive.

    Args:
        in_records: The arguments in which a dataclass is copied too, where a copy can stand for it.

    Attributes:
        originals: The Modules and operations that have been copied.
        uncopied: The Modules that the body can still reach, through other objects.
    """

    def __init__(self, arguments: Sequence[object], in_records: Sequence[object]) -> None:
        self._with_records = [each for each in in_records if _can_copy_records(each)]
        found = [each for each in arguments if is_copied(each)]
        self.uncopied: list[Handle] = []
        for argument in arguments:
            has_records = any(argument is each for each in self._with_records)
            found += (copied := modules_in(argument, shape_of if has_records else _without_records))
            reached = modules_in(argument, shape_of, OBJECT_DEPTH)
            self.uncopied += (
                each for each in reached if not any(each is other for other in copied)
            )
        self.originals = list({id(each): each for each in found}.values())
        self._copies = Substitution({id(each): private_copy(each) for each in self.originals})

    def bind(self, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Callable[[], Any]:
        """Return the call of `function` on the copies."""

        def copy(argument: object) -> object:
            has_records = any(argument is each for each in self._with_records)
            return self._copies.apply(argument, shape_of if has_records else _without_records)

        if self.originals:
            args, kwargs = tuple(map(copy, args)), {name: copy(v) for name, v in kwargs.items()}
        return functools.partial(function, *args, **kwargs)

    def pairs(self) -> list[tuple[Handle, Handle]]:
        """Each Module, with its copy."""
        return [(each, self._copies.new[id(each)]) for each in self.originals if is_module(each)]

    def keep_alive(self) -> None:
        """Keep each copy for as long as its original, since a Value does not keep its Module."""
        for original, copy in self.pairs():
            weakref.finalize(original, [copy].clear)

    def pass_changes_back(self) -> None:
        """If the body has changed a container, give the caller's own all that its copy now holds.

        That includes the copied Modules, since what the body has added may point into them.
        """
        rebuilt = self._copies.rebuilt
        if any(each.has_changed() for each in rebuilt):
            back = Substitution(
                {id(each.copy): each.original for each in rebuilt if _is_mutable(each.copy)}
            )
            for original, copy, _ in rebuilt:
                if _is_mutable(copy):
                    restore(original, *back.apply((parts_of(copy), state_of(copy)), shape_of))


def _is_mutable(container: object) -> bool:
    return not layout_of(type(container)).make


_without_records = ClassTable(
    lambda cls: dataclasses.replace(shape_of(cls), is_container=layout_of(cls).is_container)
).get


def _can_copy_records(argument: object) -> bool:
    """Whether the body would find nothing in a copy that still leads to the caller's IR."""
    if not modules_in(argument, shape_of):
        return False
    records: set[int] = set()
    try:
        for obj, shape, depth in walk(
            argument, shape_of, follows_functions=True, budget=_KeyBudget()
        ):
            cls, known = type(obj), classify(type(obj))
            if known and known.role >= Role.VALUE and (depth or not is_module(obj)):
                return False
            if shape.is_container and layout_of(cls) is PLAIN:
                records.add(id(obj))
                if defines(cls, "__del__") or has_native_state(cls):
                    return False
            # A method, a closure or a pointer back to the argument would keep the original.
            held = (*parts_of(obj), *state_of(obj).values())
            is_back = any(
                part is argument or (not shape.is_container and id(part) in records)
                for part in held
            )
            if is_back:
                return False
    except OverBudget:
        return False
    return True


def context_for(binding: str, arguments: Sequence[object]) -> Handle:
    """The context of the call's first module or handle, or else the current one, or a new one."""
    for value in (*(m for each in arguments for m in modules_in(each, shape_of)), *arguments):
        known = classify(type(value))
        if known and known.context_of and known.binding.ir.__name__ == binding:
            return known.context_of(value)
    if not (found := binding_named(binding)):
        raise ValueError(f"{binding} is not loaded")
    return found.Context.current or found.new_context()
