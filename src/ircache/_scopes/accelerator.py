"""What the accelerator borrows from the Python implementation."""

from collections.abc import Callable
from typing import Any

from .._base import Guard, Thread, guard, local, speedups
from .._keys import KEYWORD, SHAPE, STATE, rule_for
from .._mlir import Binding, Handle
from .._observe import listeners
from .._stores import Store
from .scopes import ContextScope, PointScope, Scope, Stores, contexts, points


def connect(being_edited: list[int], left: Callable[[Handle, Handle], None]) -> Any:
    """Give the class of its `with` wrappers, or None if there is no accelerator."""
    if not speedups:
        return None
    classes = (Binding, ContextScope, Guard, PointScope, Scope, Store, Stores, Thread)
    speedups.share(
        {
            **{cls.__name__: cls for cls in classes},
            "being_edited": being_edited,
            "contexts": contexts,
            "guard": guard,
            "KEYWORD": KEYWORD,
            "left": left,
            "listeners": listeners,
            "local": local,
            "points": points,
            "rule_for": rule_for,
            "SHAPE": SHAPE,
            "STATE": STATE,
        }
    )
    return speedups.FrameHook
