"""Which functions count as edits of IR."""

from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from .._core import public
from .installation import hooks

F = TypeVar("F", bound=Callable[..., Any])


@public
def editors() -> list[str]:
    """The full names of the functions whose calls count as edits, sorted.

    The list grows as a binding's extension modules are imported.

    Example:
        >>> any(name.endswith("PassManager.run") for name in ircache.editors())
        True
    """
    return sorted(editor.name for editor in hooks.editors.copy().values() if not editor.is_harmless)


@overload
def mark_editor(function: F) -> F: ...
@overload
def mark_editor(function: str) -> Callable[..., Any]: ...
@public
def mark_editor(function: Callable[..., Any] | str) -> Callable[..., Any]:
    """Treat every call of a function as an edit of the IR that it is given.

    If it is given no IR, a call counts as an edit in every context.

    Args:
        function: Any function, or the full name of one of a binding's.

    Returns:
        The wrapper. It has already replaced the function in the binding, and in every module or
        class that had copied it.

    Raises:
        TypeError: `function` is neither callable nor a string.
        ValueError: No function has that name.

    Example:
        >>> @ircache.mark_editor
        ... def lower(module):
        ...     library.lower_in_place(module._CAPIPtr)
    """
    return hooks.mark_editor(_resolve(function))


@overload
def mark_harmless(function: F) -> F: ...
@overload
def mark_harmless(function: str) -> Callable[..., Any]: ...
@public
def mark_harmless(function: Callable[..., Any] | str) -> Callable[..., Any]:
    """Promise that a function neither frees nor changes existing IR, so its calls end no entry.

    A false promise lets caches serve stale IR. `mark_editor` takes it back.

    Args:
        function: The function, or its name as `editors()` lists it.

    Returns:
        The function.

    Raises:
        TypeError: `function` is neither callable nor a string.
        ValueError: No function has that name.

    Example:
        >>> @ircache.mark_editor
        ... def count_ops(module):
        ...     return len(module.body.operations)
        >>> harmless = ircache.mark_harmless(count_ops)
        >>> any(name.endswith("count_ops") for name in ircache.editors())
        False
    """
    resolved = _resolve(function)
    hooks.mark_harmless(resolved)
    return resolved


def _resolve(function: object) -> Callable[..., Any]:
    if callable(function):
        return function
    if not isinstance(function, str):
        raise TypeError(f"expected a function or its name, not {type(function).__name__}")
    known = {native.full_name: native.function for native in hooks.natives.copy().values()}
    known |= {editor.name: editor.function for editor in hooks.editors.copy().values()}
    if function.strip() not in known:
        raise ValueError(
            f"no function of an imported binding is named {function!r}: "
            "import its module first, and give the full name, as ircache.editors() does"
        )
    return cast("Callable[..., Any]", known[function.strip()])
