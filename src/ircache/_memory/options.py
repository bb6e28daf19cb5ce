"""The options of the in-memory decorators."""

import dataclasses
import numbers
import operator
from datetime import timedelta
from types import ModuleType
from typing import Any, Literal, TypeAlias, get_args

from .._core.options import Keywords, Options, check_flag
from .._ir.binding import binding_of
from .keys.hashers import Hasher, check_hasher
from .policy import Factory

ScopeName: TypeAlias = Literal["insertion_point", "module", "context"]


class MemoryKeywords(Keywords, total=False):
    ir: ModuleType | None
    hasher: Hasher | None


@dataclasses.dataclass(kw_only=True)
class MemoryOptions(Options):
    scope: ScopeName = "insertion_point"
    ir: ModuleType | None = None
    hasher: Hasher | None = None
    # It makes the cachetools cache that chooses what to evict. By default the least recent goes.
    policy: Factory | None = None
    weak: Literal["keys", "values"] | None = None
    # The seconds that an entry lasts, where no policy keeps the time.
    ttl: float | None = None
    pure: bool = False
    # An integration may vouch that the body's variables are never rebound.
    watches_variables: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.key and self.ignore:
            raise ValueError("give key or ignore, not both: key= stands in for all the arguments")
        check_choice("scope", self.scope, get_args(ScopeName))
        if self.ir is not None and not binding_of(self.ir):
            raise TypeError(
                f"ir must be a binding's `ir` module, such as mlir.ir, or None, not {self.ir!r}"
            )
        check_hasher(self.hasher)
        self.pure = check_flag("pure", self.pure)


def check_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_maxsize(maxsize: Any) -> int | None:
    try:
        return None if maxsize is None else max(operator.index(maxsize), 0)
    except TypeError:
        raise TypeError(f"maxsize must be an int or None, not {type(maxsize).__name__}") from None


def check_ttl(ttl: Any, timer: Any) -> Any:
    """Return `ttl` in a form that can be added to what `timer` returns."""
    if not callable(timer):
        raise TypeError(f"timer must be a callable, not {type(timer).__name__}")
    if not isinstance(ttl, numbers.Real | timedelta):
        raise TypeError(f"ttl must be a number or a timedelta, not {type(ttl).__name__}")
    amount = ttl.total_seconds() if isinstance(ttl, timedelta) else float(ttl)
    if not amount > 0:
        raise ValueError(f"ttl must be above zero, not {ttl!r}")
    return amount if isinstance(ttl, timedelta) and isinstance(timer(), numbers.Real) else ttl


def check_factory(factory: Factory) -> int | None:
    """Try the factory, and return the `maxsize` of what it makes."""
    import cachetools

    expected = "factory must return a new, empty cachetools cache, as `lambda: LFUCache(64)` does"
    if not callable(factory):
        raise TypeError(f"{expected}; a {type(factory).__name__} is not callable")
    try:
        first = factory()
    except TypeError as error:
        raise TypeError(f"{expected}; calling it failed: {error}") from error
    if not isinstance(first, cachetools.Cache):
        raise TypeError(f"{expected}, not a {type(first).__name__}")
    if first is factory() or len(first):
        raise ValueError(f"{expected}; each scope needs its own")
    return None if first.maxsize == float("inf") else max(int(first.maxsize), 0)
