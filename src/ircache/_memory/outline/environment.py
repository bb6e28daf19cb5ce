"""What a function can reach besides its arguments."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

from ..._core.contents import cells, contents, named_globals
from ..._core.traversal import MAX_GROWABLE_ITEMS, MAX_PARTS, Budget, OverBudget, walk
from ..._ir.binding import address, is_module
from ..keys.rules import rule_for


class _SearchBudget(Budget):
    """Each closure variable is keyed within a budget of its own, so a search must go further."""

    __slots__ = ()
    max_parts = max_growable_items = 10 * MAX_PARTS


def functions_in(roots: Iterable[object]) -> list[FunctionType | functools.partial[Any]]:
    """The functions in `roots`, those in their defaults and closures, and so on."""
    found: dict[int, Any] = {}
    for root in roots:
        with contextlib.suppress(OverBudget):
            reached = walk(
                root,
                rule_for,
                0,
                longest=MAX_GROWABLE_ITEMS,
                follows_functions=True,
                budget=_SearchBudget(),
            )
            for obj, _, _ in reached:
                if type(obj) is FunctionType or type(obj) is functools.partial:
                    found[id(obj)] = obj
    return list(found.values())


def variables(function: FunctionType | functools.partial[Any]) -> Iterator[tuple[str, object]]:
    """A function's defaults and closure variables, each with words to name it by."""
    if isinstance(function, functools.partial):
        yield "a partial's arguments", (function.func, function.args, function.keywords)
        return
    if function.__defaults__ or function.__kwdefaults__:
        yield f"a default of {function.__name__}", (function.__defaults__, function.__kwdefaults__)
    for name, cell in zip(function.__code__.co_freevars, cells(function), strict=True):
        yield f"closure variable {name!r}", tuple(map(_stand_in, contents(cell)))


def globals_of(body: object) -> list[object]:
    """The globals that a function, or one in its closure, names."""
    return [value for function in functions_in([body]) for value in named_globals(function)]


def _stand_in(value: Any) -> object:
    """A Module cannot be keyed, but a helper often closes over the one that it is built in."""
    return address(value) if rule_for(type(value)).is_ir and is_module(value) else value
