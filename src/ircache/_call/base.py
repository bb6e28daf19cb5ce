"""What every kind of cache has in common."""

import abc
import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._mlir import Binding
from .._observe import EntryInfo, Explanation, Metrics, OnEvict, ScopeKind, register, retire
from .._stores import MakeStore
from .accelerator import Counters

Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Options:
    """A decorator's options, checked."""

    store: MakeStore
    maxsize: int | None
    typed: bool
    scope: ScopeKind
    binding: Binding | None
    key: Callable[..., object] | None
    ignore: tuple[str, ...]
    depends_on: Callable[[], object] | None
    hasher: Callable[[bytes], bytes] | None
    name: str | None
    on_evict: OnEvict | None


class BaseCache(abc.ABC):
    """All that stands behind one `CachedFunction`."""

    # `clear_all()` passes over a cache whose entries outlive the process.
    is_persistent = False
    # Whether the accelerator may serve calls in place of `call`.
    is_accelerable = False

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self.function = function
        self.options = options
        self.metrics = Metrics(options.name or _default_name(function), Counters())
        register(self.metrics, self)

    @abc.abstractmethod
    def call(self, args: Args, kwargs: Kwargs) -> Any:
        """Make the call, and count it as a hit, a miss or a bypass."""

    @abc.abstractmethod
    def explain(self, args: Args, kwargs: Kwargs) -> Explanation:
        """Say what the call would do, without making it."""

    @abc.abstractmethod
    def entries(self) -> list[EntryInfo]:
        """Describe every entry, the least recently used first."""

    @abc.abstractmethod
    def sizes(self) -> list[int]:
        """Count the entries of each live scope."""

    @abc.abstractmethod
    def clear(self) -> None:
        """Evict every entry."""

    def release(self) -> None:
        """Let go of whatever ends with the function, which has been dropped."""
        retire(self.metrics)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing() and hasattr(self, "metrics"):
            self.release()


def _default_name(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__qualname__", type(function).__qualname__)
    module = getattr(function, "__module__", None)
    return f"{module}.{name}" if module else name
