"""The IR in a call's arguments: private copies of it, and the context that it is in."""

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from .._core.arguments import Args, Kwargs
from .._core.classes import shape_of
from .._core.contents import pairs, parts_of, restore, state_of
from .._core.traversal import Budget, OverBudget, Substitution, walk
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


def _modules_in(arguments: Sequence[object]) -> list[Handle]:
    """The Modules among the arguments, and in their containers and records."""
    found = []
    with contextlib.suppress(OverBudget):  # The call then has no key either.
        for obj, shape, _ in walk(arguments, shape_of, 0, budget=_KeyBudget()):
            if not shape.is_container and is_module(obj):
                found.append(obj)
    return found


class PrivateCopies:
    """Copies of a call's Modules and operations, and of the containers around them.

    An operation in a container is left alone, since nothing says that it is still alive.
    """

    def __init__(self, arguments: Sequence[object]) -> None:
        originals = {
            id(each): each for each in (*filter(is_copied, arguments), *_modules_in(arguments))
        }
        self._copies = Substitution({key: private_copy(each) for key, each in originals.items()})
        self._originals = Substitution(
            {id(self._copies.new[key]): each for key, each in originals.items()}
        )

    def bind(self, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Callable[[], Any]:
        """Return the call of `function` on the copies."""
        if self._copies.new:
            args, kwargs = self._copies.apply((args, kwargs))
        return functools.partial(function, *args, **kwargs)

    def pass_changes_back(self) -> None:
        """Give each of the caller's containers the changes that the body made to its copy."""
        rebuilt = self._copies.rebuilt
        self._originals.new.update({id(each.copy): each.original for each in rebuilt})
        for original, copy, held in rebuilt:
            now = (*parts_of(copy), *pairs(state_of(copy)))
            if len(now) != len(held) or any(map(operator.is_not, now, held)):
                restore(original, *self._originals.apply((parts_of(copy), state_of(copy))))


def context_for(binding: str, arguments: Sequence[object]) -> Handle:
    """The context of the call's first module, else of its first other handle, else the current."""
    for value in (*_modules_in(arguments), *arguments):
        known = classify(type(value))
        if known and known.context_of and known.binding.ir.__name__ == binding:
            return known.context_of(value)
    if (found := binding_named(binding)) and (context := found.Context.current) is not None:
        return context
    raise ValueError(
        "persistent_cache_ir has no context to parse the resulting Module into: pass a Module of "
        "its binding, or make the call inside `with Context():`"
    )
