"""Values that a body leaves behind in its caller's objects, where they would dangle."""

from collections.abc import Iterable
from typing import Any

from .._base import contents
from .._call import walk
from .._keys import plain, saved
from .._mlir import Handle, Role
from .environment import cells, functions_in


def reachable(roots: Iterable[object]) -> list[object]:
    """`roots`, and the closure variables of the functions among them."""
    roots = list(roots)
    return [*roots, *(cell for function in functions_in(roots) for cell in cells(function))]


class Watch:
    """Remembers the objects that a body can reach, as they were before it ran."""

    def __init__(self, ir: Any, roots: Iterable[object]) -> None:
        self._ir = ir
        self._before = {id(obj): (obj, saved(obj)) for obj, _, _ in walk(reachable(roots))}

    def undo_escapes(self, inside: set[Handle]) -> list[str]:
        """Put back each object that has gained one of these Values, and return their classes."""
        undone = []
        for obj, restore in self._before.values():
            gained = [part for part in contents(obj) if id(part) not in self._before]
            values = (part for part, rule, _ in walk(gained) if rule.role is Role.VALUE)
            if any(plain(self._ir, value) in inside for value in values):
                restore()
                undone.append(type(obj).__name__)
        return undone
