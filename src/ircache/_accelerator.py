"""What the accelerator borrows from the Python implementation."""

from collections.abc import Callable
from typing import Any

from ._guard import Guard, guard
from ._metrics import listeners
from ._mlir.binding import Binding, Handle
from ._rules import KEYWORD, SHAPE, STATE, rule_for
from ._scopes import ContextScope, PointScope, Scope, Stores, contexts, points
from ._stores import Store
from ._table import speedups
from ._threads import Thread, local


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
