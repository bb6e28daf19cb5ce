"""The centre of the persistent half: return the stored result of a step, or make it once."""

import abc
import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any, Generic, NamedTuple, TypeVar, cast

from .._core.arguments import Args, Kwargs
from .._core.differences import Difference, compare, mismatch, nearest, show
from .._core.events import listeners, publish_call
from .._core.frames import caller, warn
from .._core.function import BaseCache, PythonFunction
from .._core.records import Bypass, BypassReason, CallEvent, EntryInfo, Explanation
from .._core.switches import DISABLED, is_checking, is_disabled
from .entries import Entries, describe_name
from .key.maker import KeyMaker
from .key.parts import Part, Unkeyable, result_of
from .options import PersistentOptions
from .results import MAX_VALUES, compare_modules
from .storage.entry import Damaged, Record, TooLarge, entry_name, pack
from .storage.lookup import Found, Lookup, stopwatch
from .storage.memo import DiskMemo
from .storage.settings import Settings

T = TypeVar("T")

_REENTRANT = Bypass(BypassReason.REENTRANT, "the body is already running with this key")
# An error from `key=` may quote an argument, and so differ in each call.
_MOST_WARNINGS = 10
_MOST_NAMED = 5


class Made(NamedTuple, Generic[T]):
    """What running a step gave."""

    result: T
    # These are the bytes to store, in pieces, or else the reason that there are none.
    payload: list[bytes] | Bypass
    seconds: float


class Step(NamedTuple, Generic[T]):
    """One piece of work, such as a call of a decorated function or a DSL's compile."""

    # It names all that is known to decide the result, and may raise `Unkeyable`.
    parts: Callable[[], list[Part]]
    # It does the work, which it passes through `PersistentCache.timed`.
    make: Callable[[], Made[T]]
    # It turns stored bytes into a result, and may raise `Damaged`.
    load: Callable[[list[bytes] | list[memoryview]], T]
    # These are the call's own arguments. Only an operation among them is surely alive.
    arguments: Sequence[object] = ()


class _Key(NamedTuple):
    """An entry's name, and the digest of each part of its key."""

    name: str
    digests: Mapping[str, str]


class _Running(threading.local):
    """The entries whose bodies this thread is inside. Waiting for one of them would never end."""

    names: frozenset[str] = frozenset()


_running = _Running()


class PersistentCache(BaseCache):
    """Keeps the results of one function's steps. A subclass says what the step of a call is."""

    function_class = PythonFunction
    is_persistent = True
    options: PersistentOptions

    def __init__(self, function: Callable[..., Any], options: PersistentOptions) -> None:
        self._keys = KeyMaker(function, tuple(options.ignore), options.locations, options.host)
        self._warned: set[str] = set()
        super().__init__(function, options)
        self.metrics.count_storage({})
        self._entries = Entries(self._keys.function_id, options, self.metrics)

    @abc.abstractmethod
    def step(self, args: Args, kwargs: Kwargs) -> Step[Any]:
        """Describe the work of a call."""

    def call(self, args: Args, kwargs: Kwargs) -> Any:
        return self.fetch(self.step(args, kwargs))

    def fetch(self, step: Step[T]) -> T:
        """Return the step's stored result. If there is none, make it and store it."""
        if is_disabled():
            return self.skip(step, DISABLED)
        settings = self.options.settings()
        with self.timing("key_seconds"):
            key = self._key(step, settings)
        if isinstance(key, Bypass):
            if key.reason is BypassReason.UNKEYABLE:
                self._warn_once(key.detail)
            return self.skip(step, key)
        lookup = Lookup(settings, key.name, functools.partial(_load, step))
        found, bypass = None, None
        try:
            found = lookup.find()
            if not found:
                with _inside(key):
                    result, bypass = self._make(step, key, lookup, settings)
                return result
        finally:
            lookup.release()
            self._count(lookup, key, found, bypass)
        if is_checking():
            with _inside(key):
                self._check(step, found)
        return cast(T, found.result)

    def skip(self, step: Step[T], bypass: Bypass) -> T:
        """Run a step without the store, and count the reason."""
        self.metrics.count_bypass(bypass)
        return step.make().result

    def timed(self, body: Callable[[], T]) -> tuple[T, float]:
        """Run the work that a hit saves, and return its result and the time that it took."""
        start = perf_counter()
        try:
            result = body()
        finally:
            seconds = perf_counter() - start
            self.metrics.count_seconds(seconds, 0.0)
        return result, seconds

    def timing(self, field: str) -> contextlib.AbstractContextManager[None]:
        """Count a block as ircache's own time, under a field of `StorageStats`."""
        return stopwatch(self.metrics.count_storage, field)

    def explain(self, args: Args, kwargs: Kwargs) -> Explanation:
        if is_disabled():
            return DISABLED.explanation()
        step, settings = self.step(args, kwargs), self.options.settings()
        if isinstance(key := self._key(step, settings), Bypass):
            return key.explanation()
        lookup = Lookup(settings, key.name, functools.partial(_load, step))
        found = lookup.peek()
        for message in lookup.warnings:
            warn(message)
        if found:
            place = "the server" if found.source == "server" else lookup.disk.location
            return Explanation("hit", f"{place} has the entry {describe_name(key.name)}")
        return Explanation(
            "miss",
            lookup.damage
            or _difference(key.digests, self._entries.recent_keys())
            or f"{lookup.disk.location} has no entries for this function",
        )

    def entries(self) -> list[EntryInfo]:
        return self._entries.describe()

    def sizes(self) -> list[int]:
        return [self._entries.count()]

    def clear(self) -> None:
        try:
            self._entries.clear()
        except OSError as error:
            warn(f"ircache cannot clear {self.options.settings().directory}: {error}")

    def _key(self, step: Step[Any], settings: Settings) -> _Key | Bypass:
        try:
            parts = step.parts()
            if depends_on := self.options.depends_on:
                parts = [*parts, result_of("depends_on=", depends_on)]
            key = self._keys.key(parts, DiskMemo(settings), step.arguments)
        except Unkeyable as error:
            return Bypass(BypassReason.UNKEYABLE, str(error))
        name = entry_name(self._keys.function_id, key.digest)
        return _REENTRANT if name in _running.names else _Key(name, key.parts)

    def _warn_once(self, detail: str) -> None:
        if detail not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(detail)
            warn(f"ircache does not cache this call of {self.metrics.name}: {detail}")

    def _make(
        self, step: Step[T], key: _Key, lookup: Lookup, settings: Settings
    ) -> tuple[T, Bypass | None]:
        """Run the step and store its bytes. Return its result, and any reason for not storing."""
        before = self._snapshots(step)
        result, payload, seconds = step.make()
        if isinstance(payload, Bypass):
            return result, payload
        after = self._snapshots(step)
        for label, snapshot in before.items():
            if snapshot != after.get(label):  # A hit would not make this change.
                return result, Bypass(BypassReason.MUTABLE_ARGUMENT, f"the body changed {label}")
        record = Record(self.metrics.name, caller(), time.time(), seconds, dict(key.digests))
        try:
            with self.timing("write_seconds"):
                data = pack(key.name, record, payload, settings.secret)
        except TooLarge as error:
            return result, Bypass(BypassReason.TOO_LARGE, str(error))
        lookup.store(data)
        if len(data) > settings.max_size:
            limit = f"IRCACHE_MAX_SIZE, which is {settings.max_size:,} bytes"
            return result, Bypass(BypassReason.TOO_LARGE, f"the entry is larger than {limit}")
        return result, None

    def _snapshots(self, step: Step[Any]) -> dict[str, bytes | None]:
        with self.timing("key_seconds"), contextlib.suppress(Unkeyable):
            return self._keys.snapshots(step.parts(), step.arguments)
        return {}

    def _check(self, step: Step[Any], found: Found) -> None:
        fresh, payload, _ = step.make()
        # Parsing can rename a module's resources, so equal bytes must settle it first.
        if not isinstance(payload, Bypass) and b"".join(payload) == found.payload:
            return
        try:
            compare(found.result, fresh, compare_modules, limit=2 * MAX_VALUES)
        except Difference as difference:
            arguments = f"({', '.join(map(show, step.arguments))})"
            name, origin = self.metrics.name, found.record.origin
            raise mismatch(name, arguments, origin, str(difference)) from None

    def _count(self, lookup: Lookup, key: _Key, found: Found | None, bypass: Bypass | None) -> None:
        """Count a call that has released its claims, and only then run listeners and warn."""
        counts = lookup.counts
        if found:
            hit = {f"{found.source}_hits": 1, "saved_seconds": found.record.seconds}
            self.metrics.count_storage(hit)
        self.metrics.count_storage(counts)
        self._entries.note_use(lookup.disk, key.name, is_hit=bool(found))
        if bypass:
            self.metrics.count_bypass(bypass)
        else:
            self.metrics.count_calls(hits=bool(found), misses=not found)
            if listeners:
                event = CallEvent(
                    self.metrics.name,
                    "hit" if found else "miss",
                    describe_name(key.name),
                    source=found.source if found else None,
                    waited=bool(counts["waits"]),
                    storage_errors=counts["disk_errors"] + counts["server_errors"],
                )
                publish_call(event)
        self._entries.publish_evictions(lookup.disk)
        for message in lookup.warnings:
            warn(message)


@contextlib.contextmanager
def _inside(key: _Key) -> Iterator[None]:
    outer = _running.names
    try:
        _running.names = outer | {key.name}
        yield
    finally:
        _running.names = outer


def _load(step: Step[T], payload: memoryview) -> T:
    try:
        return step.load([payload])
    except Damaged:
        raise
    except Exception as error:  # Such as a context that lacks one of a module's dialects.
        raise Damaged(f"has a module that cannot be parsed here: {error}") from None


def _difference(mine: Mapping[str, str], stored: Iterable[Mapping[str, str]]) -> str | None:
    """Name the parts that differ from the nearest of the stored keys. None if there is no key."""
    differing = nearest(mine, stored)
    if differing is None:
        return None
    if not differing:
        return "the nearest entry has the same parts, but its key was made by another recipe"
    labels = [
        label + (" (which it lacks)" if not theirs else "" if ours else " (which only it has)")
        for label, ours, theirs in differing
    ]
    if len(labels) > _MOST_NAMED:
        labels[_MOST_NAMED:] = [f"{len(labels) - _MOST_NAMED} more"]
    return f"the nearest entry differs in {', '.join(labels)}"
