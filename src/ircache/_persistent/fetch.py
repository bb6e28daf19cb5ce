"""Serving one step: make its key, and find an entry whose manifest holds or record a new one."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Generic, TypeVar, cast

from .._core.differences import Difference, compare, mismatch, show
from .._core.events import listeners, publish_call
from .._core.frames import caller, users_line, warn, warn_only
from .._core.metrics import Cause
from .._core.records import Bypass, BypassReason, CallEvent, Explanation
from .._core.switches import is_checking
from .cache import PersistentCache, Run, Step
from .churn import PROCESSES, is_value, note_first_call
from .entries import describe_name
from .key.definitions import innermost
from .key.keys import SHARING, Key, surroundings
from .key.origins import Origins
from .key.parts import InvalidArgument, Part, Unkeyable, result_of
from .key.values import Encoder
from .misses import Miss, tell
from .reads import manifest, tracing
from .reads.manifest import Read, describe
from .reads.observer import Observer
from .results import MAX_VALUES, compare_modules
from .storage.entry import Damaged, Record, TooLarge, entry_name
from .storage.lookup import Found, Lookup
from .storage.memo import DiskMemo

T = TypeVar("T")

_REENTRANT = Bypass(BypassReason.REENTRANT, "the body is already running with this key")
_LOST_DIAGNOSTIC = "the body emitted the diagnostic {!r}, and MLIR lets no hit repeat it."


class _Running(threading.local):
    """The entries whose bodies this thread is inside. Waiting for one of them would never end."""

    names: frozenset[str] = frozenset()


_running = _Running()


class Fetch(Generic[T]):
    """Serves one step of a cache."""

    def __init__(self, cache: PersistentCache, step: Step[T]) -> None:
        self._cache, self._step, self._options = cache, step, cache.options
        with tracing.suspended():  # A persistent call around this one does not depend on them.
            self._settings = cache.options.settings()
        self._memo = DiskMemo(self._settings)
        # These are the recordings of the persistent calls whose bodies this step is inside.
        self._outer = tracing.thread.recordings
        # These are the reads that failed, for each entry of this key that was tried.
        self._failures: list[dict[Read, str]] = []

    def result(self) -> T:
        cache, step = self._cache, self._step
        with cache.timing("key_seconds"):
            bypass = self._make_key()
        if bypass:
            return cache.skip(step, bypass)
        with tracing.suspended():
            lookup, found, miss = self._lookup(), None, None
            try:
                try:
                    found = lookup.find()
                    if not found:
                        with cache.timing("key_seconds"):
                            miss = self._why_not_found(lookup)
                        with _inside(self._name), cache.announced(miss):
                            result, bypass = self._make(lookup)
                        return result
                finally:
                    lookup.release()
            finally:
                lookup.release()  # An interrupt may have ended the first call.
                self._count(lookup, found, miss, bypass)
                if not cache.has_served and not bypass and cache.miss_is_compile:
                    cache.has_served = True
                    self._warn_of_churn(is_hit=bool(found))
            stored = manifest.loads(found.record.manifest)
            for recording in self._outer:
                recording.adopt(stored, self._observer)
        if is_checking():
            with _inside(self._name):
                self._check(found)
        elif stored.warnings:
            from .reads.messages import repeat

            repeat(stored.warnings, step.show_diagnostic)
        return cast(T, found.result)

    def explain(self) -> Explanation:
        if bypass := self._make_key():
            return bypass.explanation()
        with tracing.suspended():
            lookup = self._lookup()
            found = lookup.peek()
            detail = "" if found else str(self._why_not_found(lookup))
        for message in lookup.warnings:
            warn_only(message)
        if found:
            place = "the server" if found.source == "server" else lookup.disk.location
            return Explanation("hit", f"{place} has the entry {describe_name(found.name)}")
        return Explanation("miss", detail)

    def _parts(self) -> list[Part]:
        function, arguments = self._cache.function, self._step.arguments
        return [*self._step.parts(), *surroundings(function, arguments, self._options.host)]

    def _make_key(self) -> Bypass | None:
        options, step = self._options, self._step
        try:
            # A persistent call around this one is shown what `key=` and `depends_on=` read.
            parts = self._parts()
            self._ambient = (
                [result_of("depends_on=", options.depends_on)] if options.depends_on else []
            )
            with tracing.suspended():
                origins = Origins(innermost(self._cache.function))
                encoder = step.strict or Encoder(
                    origins, tuple(options.ignore), options.locations, step.arguments
                )
                self._key = Key(encoder, [*parts, *self._ambient])
        except Unkeyable as error:
            return Bypass(BypassReason.UNKEYABLE, str(error))
        self._observer = self._observe(self._key)
        self._name = entry_name(self._cache.function_id, self._key.hex)
        return _REENTRANT if self._name in _running.names else None

    def _observe(self, key: Key) -> Observer:
        if not self._step.strict:
            return Observer(key, self._memo)
        from .strict.observer import StrictObserver

        return StrictObserver(key, self._memo)

    def _lookup(self) -> Lookup:
        return Lookup(
            self._settings, self._name, self._next_variant, self._load, self._cache.timing
        )

    def _next_variant(self, record: Record) -> str | None:
        """None if an entry's manifest holds. Otherwise a text that names the present state."""
        with self._cache.timing("key_seconds"):
            failures = self._observer.failures(manifest.loads(record.manifest))
        if not failures:
            return None
        self._failures.append(failures)
        return manifest.difference(failures)

    def _load(self, payload: memoryview) -> T:
        try:
            return self._step.load([payload])
        except (Damaged, MemoryError):
            raise
        except Exception as error:  # Such as a context that lacks one of a module's dialects.
            raise Damaged(f"has a result that cannot be rebuilt here: {error}") from None

    def _make(self, lookup: Lookup) -> tuple[T, Bypass | None]:
        """Run the step and store its bytes. Return its result, and any reason for not storing."""
        from .reads.recording import RecordedRun, Recording

        cache, step = self._cache, self._step
        first = self._observe(self._key)
        # A library may change a setting before any code names it, so these are read beforehand.
        for read in (read for failures in self._failures for read in failures):
            if read[0] in ("setting", "leaf"):
                first.observe(read)
        recorder = Recording
        if step.strict:
            from .strict.recording import StrictRecording

            recorder = StrictRecording
        recording = recorder(first, self._options, step.arguments, self._outer)
        run = RecordedRun(cache.metrics, recording)
        result, payload = step.make(run)
        if isinstance(payload, Bypass):
            return result, payload
        with cache.timing("key_seconds"):
            later = self._observe_again()
            reads = later if isinstance(later, Bypass) else recording.finish(later, result, payload)
        if isinstance(reads, Bypass):
            return result, reads
        for message in () if step.show_diagnostic else reads.warnings:
            if not message.category:
                return result, Bypass(
                    BypassReason.UNVERIFIABLE, _LOST_DIAGNOSTIC.format(message.text)
                )
        record = Record(
            cache.metrics.name,
            caller(),
            time.time(),
            run.seconds,
            self._digests,
            reads.dumps(),
        )
        try:
            lookup.store(record, payload)
        except TooLarge as error:
            return result, Bypass(BypassReason.TOO_LARGE, str(error))
        return result, None

    def _observe_again(self) -> Observer | Bypass:
        """An observer of the state that the body has left, unless that has another key."""
        encoder = self._key.encoder.later(unchanged=self._step.copied())
        try:
            key = Key(encoder, [*self._parts(), *self._ambient])
        except (Unkeyable, InvalidArgument):
            return Bypass(BypassReason.MUTABLE_ARGUMENT, "the body changed an argument")
        for label, digest in self._key.digests.items():
            if digest != key.digests.get(label) and label != SHARING:  # A hit would not do this.
                return Bypass(BypassReason.MUTABLE_ARGUMENT, f"the body changed {label}")
        return self._observe(key)

    def _check(self, found: Found) -> None:
        fresh, payload = self._step.make(Run(self._cache.metrics))
        # Parsing can rename a module's resources, so equal bytes must settle it first.
        if not isinstance(payload, Bypass) and b"".join(payload) == found.payload:
            return
        try:
            compare(found.result, fresh, compare_modules, limit=2 * MAX_VALUES)
        except Difference as difference:
            arguments = f"({', '.join(map(show, self._step.arguments))})"
            name, origin = self._cache.metrics.name, found.record.origin
            raise mismatch(name, arguments, origin, str(difference)) from None

    def _why_not_found(self, lookup: Lookup) -> Miss:
        self._digests = self._key.digests | self._key.without_locations(self._parts())
        kinds = {"disk_errors": "folder", "server_errors": "server"}
        unusable = [kind for count, kind in kinds.items() if lookup.counts[count]]
        return Miss(
            self._settings, self._name, self._digests, self._failures, lookup.damage, unusable
        )

    def _count(
        self, lookup: Lookup, found: Found | None, miss: Miss | None, bypass: Bypass | None
    ) -> None:
        """Count a call that has released its leases, and only then run listeners and warn."""
        metrics, stored, counts = self._cache.metrics, self._cache.stored, lookup.counts
        name = found.name if found else lookup.free_name
        if found:
            metrics.count_storage(
                {f"{found.source}_hits": 1, "saved_seconds": found.record.seconds}
            )
        metrics.count_storage(counts)
        stored.note_use(lookup.disk, name, is_hit=bool(found))
        if not bypass:
            metrics.count_calls(hits=bool(found), misses=not found)
            if miss:
                metrics.note_cause(Cause("miss", miss, users_line()))
            if listeners:
                event = CallEvent(
                    metrics.name,
                    "hit" if found else "miss",
                    describe_name(name),
                    source=found.source if found else None,
                    waited=bool(counts["waits"]),
                    storage_errors=counts["disk_errors"] + counts["server_errors"],
                    explanation=str(miss) if miss else None,
                )
                publish_call(event)
        stored.publish_evictions(lookup.disk)
        for message in lookup.warnings:
            warn_only(message)
        if bypass:
            self._cache.count_bypass(bypass)
            tell(self._settings.on_miss, f"{metrics.name} stored nothing", bypass.detail)

    def _warn_of_churn(self, is_hit: bool) -> None:
        values = {
            label: d for label, d in self._key.digests.items() if not label.startswith("function ")
        }
        for read, digest in self._failures[0].items() if self._failures else ():
            if is_value(read, self._observer):
                values[describe(read)] = digest
        if label := note_first_call(
            self._memo, self._cache.function_id, None if is_hit else values
        ):
            warn(
                f"ircache has missed in {PROCESSES} processes in a row for "
                f"{self._cache.metrics.name}, and {label} was different in each. If the result "
                f"does not depend on it, leave it out with ignore=."
            )


@contextlib.contextmanager
def _inside(name: str) -> Iterator[None]:
    outer = _running.names
    try:
        _running.names = outer | {name}
        yield
    finally:
        _running.names = outer
