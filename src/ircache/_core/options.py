"""The options that every decorator takes. A mistake in one is an error at decoration."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, ParamSpec, TypedDict, TypeVar

from . import public
from .events import OnEvict

P = ParamSpec("P")
R = TypeVar("R")


class Keywords(TypedDict, total=False):
    """The fields of `Options`, in the form in which type checkers read a decorator's keywords."""

    key: Callable[..., object] | None
    ignore: Iterable[Any]
    depends_on: Callable[[], object] | None
    name: str | None
    on_evict: OnEvict | None


@dataclasses.dataclass(kw_only=True)
class Options:
    """A decorator's options, checked. They go with a function that is pickled by value."""

    key: Callable[..., object] | None = None
    ignore: Iterable[str] = ()
    depends_on: Callable[[], object] | None = None
    name: str | None = None
    on_evict: OnEvict | None = None
    maxsize: int | None = None
    typed: bool = True

    def __post_init__(self) -> None:
        self.typed = check_flag("typed", self.typed)
        for option in ("key", "depends_on", "on_evict"):
            if (value := getattr(self, option)) is not None and not callable(value):
                raise TypeError(f"{option} must be a callable or None, not {type(value).__name__}")
        if self.name is not None and not isinstance(self.name, str):
            raise TypeError(f"name must be a str or None, not {type(self.name).__name__}")
        if self.name == "":
            raise ValueError("name must be a non-empty str or None")
        self.ignore = _check_ignore(self.ignore)


def takes_options(
    options: type[Options], keywords: type
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Spell out `**options` in a decorator's signature, and refuse any other keyword."""

    def spell_out(decorator: Callable[P, R]) -> Callable[P, R]:
        declared, fields = inspect.signature(decorator), inspect.signature(options).parameters
        *own, _ = declared.parameters.values()
        signature = declared.replace(
            parameters=[*own, *(fields[name] for name in keywords.__annotations__)]
        )

        @functools.wraps(decorator)
        def checked(*args: Any, **kwargs: Any) -> R:
            # A binding may come first: `decorator(ir, ...)` is `decorator(..., ir=ir)`.
            if args and isinstance(args[0], ModuleType) and "ir" in fields:
                if "ir" in kwargs:
                    raise TypeError("ir was given twice: first, and by name")
                args, kwargs["ir"] = args[1:], args[0]
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{decorator.__name__}(): {error}") from None
            return decorator(*args, **kwargs)

        vars(checked)["__signature__"] = signature
        return public(checked)

    return spell_out


def check_flag(option: str, value: object) -> bool:
    if value not in (True, False):
        raise TypeError(f"{option} must be True or False, not {value!r}")
    return bool(value)


def _check_ignore(ignore: Any) -> tuple[str, ...]:
    if isinstance(ignore, Iterable) and not isinstance(ignore, str):
        names = tuple(ignore)
        if all(isinstance(name, str) for name in names):
            return names
    raise TypeError(f"ignore must be a tuple of parameter names, such as ('loc',), not {ignore!r}")
