"""What a function can reach besides its arguments."""

import functools
from collections.abc import Iterable, Iterator
from itertools import islice
from types import FunctionType, MethodType
from typing import Any

from .._base import cells, contents, length_of, state_of
from .._keys import MAX_GROWABLE_ITEMS, MAX_PARTS, rule_for
from .._mlir import address


def functions_in(roots: Iterable[object]) -> Iterator[FunctionType | functools.partial[Any]]:
    """The functions in `roots`, those in their defaults and closures, and so on."""
    seen = set()
    queue = list(roots)
    for obj in islice(queue, MAX_PARTS):
        if id(obj) in seen:
            continue
        seen.add(id(obj))
        if type(obj) is FunctionType or type(obj) is functools.partial:
            yield obj
            queue += (value for _, value in variables(obj))
        elif type(obj) is MethodType:
            queue.append(obj.__func__)
        elif rule_for(type(obj)).is_container:
            queue += contents(obj) if length_of(obj) <= MAX_GROWABLE_ITEMS else ()
        elif callable(obj) and not isinstance(obj, type):
            queue.append(state_of(obj).get("__wrapped__"))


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
    return [
        function.__globals__.get(name)
        for function in functions_in([body])
        if isinstance(function, FunctionType)
        for name in function.__code__.co_names
    ]


def _stand_in(value: Any) -> object:
    """A Module cannot be keyed, but a helper often closes over the one that it is built in."""
    binding = rule_for(type(value)).binding
    return address(value) if binding and isinstance(value, binding.ir.Module) else value
