"""What a function's IR depends on besides its arguments and globals."""

import functools
from collections.abc import Iterable
from types import FunctionType, MethodType
from typing import Any

from .._equality import contents
from .._function import CachedFunction
from .._rules import rule_for

_UNBOUND = object()


def environment(roots: Iterable[object]) -> list[Any]:
    """The defaults and closure variables of each function in `roots`, and of each in those."""
    found = []
    seen = set()
    queue = list(roots)
    for obj in queue:
        if id(obj) in seen:
            continue
        seen.add(id(obj))
        if type(obj) is FunctionType:
            variables = (obj.__defaults__, obj.__kwdefaults__, *map(_read, obj.__closure__ or ()))
            found.append(variables)
            queue += variables
        elif type(obj) is MethodType:
            queue.append(obj.__func__)
        elif type(obj) is CachedFunction:
            queue.append(obj.__wrapped__)
        elif type(obj) is functools.partial:
            found.append((obj.args, obj.keywords))
            queue += (obj.func, obj.args, obj.keywords)
        elif rule_for(type(obj)).is_container:
            queue += contents(obj)
    return found


def _read(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND
