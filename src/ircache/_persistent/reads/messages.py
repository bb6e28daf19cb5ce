"""The warnings and diagnostics that a body gives, which a hit repeats."""

import operator
import sys
import warnings
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from ..._core.contents import attributes_of
from ..._ir.binding import Handle
from ..key.origins import namespace_of
from .manifest import Message


class MessageLog:
    """Collects the messages that would reach the body's caller.

    Attributes:
        error: The text of an error diagnostic that nothing handled, if there was one.
    """

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.error: str | None = None
        self._filters, self._destination = _filters(), _destination()
        self._handlers: dict[int, tuple[Handle, Any]] = {}

    def warning(
        self, frame: FrameType | None, message: Any, category: Any, stacklevel: int
    ) -> None:
        """Note a call of `warn`. Filters may hide it now, and show it when it is repeated."""
        if _filters() is self._filters:
            while frame and frame.f_back and stacklevel > 1:
                frame, stacklevel = frame.f_back, stacklevel - 1
            category = type(message) if isinstance(message, Warning) else category or UserWarning
            module = str(frame and frame.f_globals.get("__name__"))
            self._add(str(message), category, module, frame.f_lineno if frame else 0)

    def shown_warning(self, shown: Any) -> None:
        """Note a warning from native code, or one that has passed the body's own filters."""
        if all(map(operator.is_, _destination(), self._destination)):
            modules = (
                n
                for n, m in sys.modules.copy().items()
                if attributes_of(m).get("__file__") == shown.filename
            )
            self._add(str(shown.message), shown.category, next(modules, ""), shown.lineno)

    def _add(self, text: str, category: type, module: str, line: int) -> None:
        names = tuple((cls.__module__, cls.__qualname__) for cls in category.__mro__)
        if (message := Message(text, names, module, line)) not in self.messages:
            self.messages.append(message)

    def listen(self, context: Handle, is_callers: bool) -> None:
        """Note a context's diagnostics. Only the caller's can have a handler for warnings."""

        def on_diagnostic(diagnostic: Any) -> bool:
            if str(diagnostic.severity).endswith("ERROR"):
                self.error = self.error or diagnostic.message
            elif is_callers:
                self.messages.append(Message(diagnostic.message))
            return False

        if id(context) not in self._handlers:
            self._handlers[id(context)] = context, context.attach_diagnostic_handler(on_diagnostic)

    def close(self) -> None:
        while self._handlers:
            _, (_, handler) = self._handlers.popitem()
            handler.detach()


def _context() -> Any:
    """From Python 3.14, `catch_warnings` may keep its state here and not in the module."""
    return vars(warnings).get("_get_context", object)()


def _filters() -> object:
    return getattr(_context(), "_filters", warnings.filters)


def _destination() -> tuple[object, object]:
    return vars(warnings).get("_showwarnmsg_impl"), getattr(_context(), "log", None)


def repeat(messages: Iterable[Message], show_diagnostic: Callable[[str], None] | None) -> None:
    for text, classes, module, line in messages:
        if not classes and show_diagnostic:
            show_diagnostic(text)
        elif classes:
            # A class whose module is not loaded is left for its nearest base that is.
            found = ((namespace_of(owner) or {}).get(name) for owner, name in classes)
            category = next(
                (c for c in found if isinstance(c, type) and issubclass(c, Warning)), Warning
            )
            namespace = namespace_of(module) or {}
            registry = namespace.setdefault("__warningregistry__", {})
            file = namespace.get("__file__") or module
            warnings.warn_explicit(_with_text(category, text), None, file, line, module, registry)


def _with_text(category: type[Warning], text: str) -> Warning:
    """The text is final, so the class must not get to format it again."""
    if category.__str__ is not Warning.__str__:
        category = type(category.__name__, (category,), {"__str__": Warning.__str__})
    return Warning.__new__(category, text)
