"""The centre of the persistent half: return the stored result of a step, or make it once."""

import abc
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from .._core.arguments import Args, Kwargs
from .._core.counts import BODY_SECONDS
from .._core.frames import users_line, warn, warn_only
from .._core.function import BaseCache, PythonFunction
from .._core.metrics import Cause, Metrics
from .._core.records import Bypass, BypassReason, CacheMiss, EntryInfo, Explanation
from .._core.switches import DISABLED, is_disabled
from .key.parts import Part
from .options import PersistentOptions
from .overhead import Stopwatch

if TYPE_CHECKING:
    from .entries import Entries
    from .misses import Miss
    from .strict.values import StrictEncoder

T = TypeVar("T")


# An error from `key=` may quote an argument, and so differ in each call.
_MOST_WARNINGS = 10
_WARNED_OF = (
    BypassReason.UNKEYABLE,
    BypassReason.UNVERIFIABLE,
    BypassReason.UNSTORABLE,
    BypassReason.MUTABLE_ARGUMENT,
)


class Run:
    """Runs and times the work that a hit saves."""

    def __init__(self, metrics: Metrics) -> None:
        self.seconds = 0.0
        self._metrics = metrics

    def __call__(self, body: Callable[[], T]) -> T:
        stopwatch = Stopwatch()
        try:
            return body()
        finally:
            passed, self.seconds = stopwatch.read()
            self._metrics.count(BODY_SECONDS, self.seconds)
            self._metrics.count_storage({"key_seconds": passed - self.seconds})

    def may_have_written(self) -> bool:
        """Whether the work may have left files so far."""
        return True


class Step(NamedTuple, Generic[T]):
    """One piece of work, such as a call of a decorated function or a DSL's compile."""

    # It names all that is known to decide the result, and may raise `Unkeyable`.
    parts: Callable[[], list[Part]]
    # It does the work through its argument. It returns the result, and either its bytes in pieces
    # or the reason that it has none.
    make: Callable[[Run], tuple[T, list[bytes] | Bypass]]
    # It turns stored bytes into a result, and may raise `Damaged`.
    load: Callable[[Sequence[bytes | memoryview]], T]
    # These are the call's own arguments. Only an operation among them is surely alive.
    arguments: Sequence[object] = ()
    # It gives the IR in the parts that the work had only a copy of, and so cannot have changed.
    copied: Callable[[], Iterable[object]] = tuple
    # It shows the text of a diagnostic on a hit. Without it, work that emits one is not stored.
    show_diagnostic: Callable[[str], None] | None = None
    # With this, the work is a DSL's trace, and is recorded by the rules of `strict/`.
    strict: "StrictEncoder | None" = None


class PersistentCache(BaseCache):
    """Keeps the results of one function's steps. A subclass says what the step of a call is.

    The code for keys and storage is imported by the first call, since a library may decorate many
    functions that a program never calls.
    """

    function_class = PythonFunction
    is_persistent = True
    # If false, a miss only leads to a lookup in another cache, and `IRCACHE_ON_MISS` allows it.
    miss_is_compile = True
    options: PersistentOptions

    def __init__(self, function: Callable[..., Any], options: PersistentOptions) -> None:
        self.has_served = False
        self._warned: set[str] = set()
        super().__init__(function, options)
        self.metrics.count_storage({})

    @abc.abstractmethod
    def step(self, args: Args, kwargs: Kwargs) -> Step[Any]:
        """Describe the work of a call."""

    def call(self, args: Args, kwargs: Kwargs) -> Any:
        return self.fetch(self.step(args, kwargs))

    def fetch(self, step: Step[T]) -> T:
        """Return the step's stored result. If there is none, make it and store it."""
        from .fetch import Fetch

        return self.skip(step, DISABLED) if is_disabled() else Fetch(self, step).result()

    def skip(self, step: Step[T], bypass: Bypass) -> T:
        """Run a step without the store, and count the reason. It may raise `CacheMiss`."""
        self.count_bypass(bypass)
        with contextlib.nullcontext() if is_disabled() else self.announced(bypass):
            return step.make(Run(self.metrics))[0]

    def announced(self, cause: "Miss | Bypass") -> contextlib.AbstractContextManager[None]:
        """Say why a step has to run, or raise `CacheMiss`. The step runs in the returned block."""
        from .misses import leading_to, tell
        from .reads import tracing

        name = self.metrics.name
        what, reason = (
            (f"{name} was bypassed", cause.detail)
            if isinstance(cause, Bypass)
            else (f"{name} missed", cause)
        )
        with tracing.suspended():
            on_miss = self.options.settings().on_miss
            tell(on_miss, what, reason)
            if on_miss == "error" and self.miss_is_compile:
                raise CacheMiss(f"IRCACHE_ON_MISS=error, and {what}: {reason}")
        return leading_to(what, reason)

    def explain(self, args: Args, kwargs: Kwargs) -> Explanation:
        from .fetch import Fetch

        return (
            DISABLED.explanation()
            if is_disabled()
            else Fetch(self, self.step(args, kwargs)).explain()
        )

    @contextlib.contextmanager
    def timing(self, field: str) -> Iterator[None]:
        """Count a block as ircache's own time, under a field of `StorageStats`."""
        start = perf_counter()
        try:
            yield
        finally:
            self.metrics.count_storage({field: perf_counter() - start})

    @functools.cached_property
    def function_id(self) -> str:
        from .key.definitions import function_id, innermost

        return function_id(innermost(self.function))

    @functools.cached_property
    def stored(self) -> "Entries":
        from .entries import Entries

        return Entries(self.function_id, self.options, self.metrics)

    def entries(self) -> list[EntryInfo]:
        return self.stored.describe()

    def sizes(self) -> list[int]:
        return [self.stored.count()]

    def clear(self) -> None:
        try:
            self.stored.clear()
        except OSError as error:
            warn_only(f"ircache cannot clear {self.options.settings().directory}: {error}")

    def count_bypass(self, bypass: Bypass) -> None:
        self.metrics.note_cause(Cause(bypass.reason, bypass.detail, users_line()))
        self.metrics.count_bypass(bypass)
        is_new = bypass.detail not in self._warned and len(self._warned) < _MOST_WARNINGS
        if is_new and self.miss_is_compile and bypass.reason in _WARNED_OF:
            self._warned.add(bypass.detail)
            warn(f"ircache does not cache this call of {self.metrics.name}: {bypass.detail}")
