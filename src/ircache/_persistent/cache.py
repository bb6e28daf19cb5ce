"""One call of a persistent cache: make the key, look up, run the body, store."""

import contextlib
import functools
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from time import perf_counter
from types import FrameType
from typing import Any

from .._base import caller
from .._call import Args, BaseCache, Kwargs, Options, is_checking, is_disabled, mismatch
from .._observe import (
    Bypass,
    BypassReason,
    CallEvent,
    EntryInfo,
    Explanation,
    listeners,
    publish_call,
)
from .differences import describe_call, key_difference, result_difference
from .entries import Entries, describe_name
from .handles import context_for, with_private_copies
from .keying import CallKey, Keying
from .results import decode, encode
from .storage import (
    Damaged,
    DiskMemo,
    Found,
    Lookup,
    Record,
    Settings,
    TooLarge,
    pack,
    payload_of,
    read_settings,
    timed,
)

_DISABLED = Bypass(BypassReason.DISABLED, "caching is turned off")
_REENTRANT = Bypass(BypassReason.REENTRANT, "the body is already running with this key")
# An error from `key=` may quote an argument, and so differ in each call.
_MOST_WARNINGS = 10


class _Running(threading.local):
    """The entries whose bodies this thread is inside. Waiting for one of them would never end."""

    names: frozenset[str] = frozenset()


_running = _Running()


class PersistentCache(BaseCache):
    """All that stands behind one function that `persistent_cache_ir` decorates."""

    is_persistent = True

    def __init__(
        self,
        function: Callable[..., Any],
        options: Options,
        *,
        directory: str | None,
        remote: str | None,
        locations: bool,
        host: bool,
    ) -> None:
        self._keying = Keying(function, options, locations, host)
        self._settings = functools.partial(read_settings, directory, remote)
        self._warned: set[str] = set()
        super().__init__(function, options)
        self.metrics.count_storage({})
        self._timing = functools.partial(timed, self.metrics.count_storage)
        function_id = self._keying.function_id
        self._entries = Entries(function_id, self._settings, self.metrics, options.on_evict)

    def call(self, args: Args, kwargs: Kwargs) -> Any:
        if is_disabled():
            return self._skip(_DISABLED, args, kwargs)
        settings = self._settings()
        with self._timing("key_seconds"):
            key = self._key(args, kwargs)
        if isinstance(key, Bypass):
            if key.reason is BypassReason.UNKEYABLE:
                self._warn_once(key.detail)
            return self._skip(key, args, kwargs)

        lookup = self._lookup(settings, key, args, kwargs)
        found, bypass = None, None
        try:
            found = lookup.find()
            if not found:
                with _inside(key):
                    result, bypass = self._make(settings, lookup, key, args, kwargs)
                return result
        finally:
            lookup.release()
            self._count(lookup, key, found, bypass)
        if is_checking():
            with _inside(key):
                self._check(found, key, args, kwargs)
        return found.result

    def explain(self, args: Args, kwargs: Kwargs) -> Explanation:
        key = _DISABLED if is_disabled() else self._key(args, kwargs)
        if isinstance(key, Bypass):
            return Explanation("bypass", key.detail, key.reason)
        lookup = self._lookup(self._settings(), key, args, kwargs)
        found = lookup.peek()
        for message in lookup.warnings:
            _warn(message)
        if found:
            place = "the server" if found.source == "server" else lookup.disk.location
            return Explanation("hit", f"{place} has the entry {describe_name(key.name)}")
        return Explanation(
            "miss",
            lookup.damage
            or key_difference(key.parts, self._entries.recent_keys())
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
            _warn(f"ircache cannot clear {self._settings().directory}: {error}")

    def _key(self, args: Args, kwargs: Kwargs) -> CallKey | Bypass:
        key = self._keying.key(args, kwargs, DiskMemo(self._settings()))
        return _REENTRANT if isinstance(key, CallKey) and key.name in _running.names else key

    def _warn_once(self, detail: str) -> None:
        if detail not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(detail)
            _warn(f"ircache does not cache this call of {self.metrics.name}: {detail}")

    def _lookup(self, settings: Settings, key: CallKey, args: Args, kwargs: Kwargs) -> Lookup:
        def load(payload: memoryview) -> Any:
            try:
                return _decode(payload, args, kwargs)
            except Damaged:
                raise
            except Exception as error:  # Such as a context that lacks one of a module's dialects.
                raise Damaged(f"has a module that cannot be parsed here: {error}") from None

        return Lookup(settings, key.name, load)

    def _run(self, args: Args, kwargs: Kwargs) -> tuple[Any, float]:
        """Run the body on private copies, and return its result and the time that it took."""
        with self._timing("write_seconds"):
            args, kwargs = with_private_copies(args, kwargs)
        start = perf_counter()
        try:
            result = self.function(*args, **kwargs)
        finally:
            seconds = perf_counter() - start
            self.metrics.count_seconds(seconds, 0.0)
        return result, seconds

    def _skip(self, bypass: Bypass, args: Args, kwargs: Kwargs) -> Any:
        self.metrics.count_bypass(bypass)
        result, _ = self._run(args, kwargs)
        try:
            payload = b"".join(encode(result))
        except TooLarge:
            return result
        del result
        return _decode(memoryview(payload), args, kwargs)

    def _make(
        self, settings: Settings, lookup: Lookup, key: CallKey, args: Args, kwargs: Kwargs
    ) -> tuple[Any, Bypass | None]:
        """Run the body and store its result. Return what a hit would, and any reason for none."""
        with self._timing("key_seconds"):
            before = self._keying.snapshots(args, kwargs)
        result, seconds = self._run(args, kwargs)
        with self._timing("write_seconds"):
            record = Record(self.metrics.name, caller(), time.time(), seconds, dict(key.parts))
            try:
                data = pack(key.name, record, encode(result), settings.secret)
            except TooLarge as error:
                return result, Bypass(BypassReason.TOO_LARGE, str(error))
            del result  # A large result is then held only twice.
            result = _decode(payload_of(data), args, kwargs)
        with self._timing("key_seconds"):
            if bypass := self._keying.changed_argument(before, args, kwargs):
                return result, bypass
        lookup.store(data)
        if len(data) > settings.max_size:
            limit = f"IRCACHE_MAX_SIZE, which is {settings.max_size:,} bytes"
            return result, Bypass(BypassReason.TOO_LARGE, f"the entry is larger than {limit}")
        return result, None

    def _check(self, found: Found, key: CallKey, args: Args, kwargs: Kwargs) -> None:
        fresh, _ = self._run(args, kwargs)
        with contextlib.suppress(TooLarge):
            payload = memoryview(b"".join(encode(fresh)))
            # Parsing can rename a module's resources, so equal bytes must settle it first.
            if payload == found.payload:
                return
            fresh = _decode(payload, args, kwargs)
        if difference := result_difference(found.result, fresh):
            arguments = describe_call(args, kwargs)
            raise mismatch(self.metrics.name, arguments, found.record.origin, difference)

    def _count(
        self, lookup: Lookup, key: CallKey, found: Found | None, bypass: Bypass | None
    ) -> None:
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
            _warn(message)


@contextlib.contextmanager
def _inside(key: CallKey) -> Iterator[None]:
    outer = _running.names
    try:
        _running.names = outer | {key.name}
        yield
    finally:
        _running.names = outer


def _decode(payload: memoryview, args: Args, kwargs: Kwargs) -> Any:
    return decode(payload, lambda binding: context_for(binding, args, kwargs))


def _warn(message: str) -> None:
    """Warn at the line that called into ircache."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] == "ircache":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
