"""The store behind `cached_ir`, and behind a `ttl_cache_ir` with a timer of its own."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from threading import Lock, get_ident
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from typing_extensions import override

from .._core.lock import advance, guard
from .._core.records import Bypass, BypassReason, EvictionCause, ScopeKind
from .store import REENTRANT, Store, StoreConfig
from .table import Entry

if TYPE_CHECKING:
    import cachetools

T = TypeVar("T")
Factory: TypeAlias = Callable[[], "cachetools.Cache[Any, Any]"]

# A policy takes microseconds. One that keeps another thread waiting this long may be waiting for
# that thread, through a destructor.
_PATIENCE_SECONDS = 0.5


class PolicyStore(Store):
    """Lets a cachetools cache choose what to evict.

    The policy is keyed by `Entry`, so it never hashes or compares an argument. It is the user's
    code, as are its timer and `getsizeof`, so it runs outside the guard, one thread at a time.
    """

    def __init__(self, config: StoreConfig, scope: ScopeKind, *, factory: Factory) -> None:
        super().__init__(config, scope)
        self._lock = Lock()
        self._holder: int | None = None
        self._process = os.getpid()
        # What the policy has evicted, and the table still has.
        self._dropped: list[tuple[Entry, EvictionCause]] = []
        policy: Any = factory()
        self._policy, self._is_timed = policy, hasattr(policy, "expire")
        # cachetools evicts through these two, and has no other way to tell of it.
        self._policy.popitem = functools.partial(self._popitem, self._policy)
        if self._is_timed:
            self._policy.expire = functools.partial(self._expire, self._policy)

    def _popitem(self, policy: Any) -> tuple[Entry, Any]:
        entry, result = type(policy).popitem(policy)
        self._dropped.append((entry, EvictionCause.SIZE))
        return entry, result

    def _expire(self, policy: Any, *args: Any, **kwargs: Any) -> list[tuple[Entry, Any]]:
        expired = list(type(policy).expire(policy, *args, **kwargs) or ())
        self._dropped += [(entry, EvictionCause.EXPIRED) for entry, _ in expired]
        return expired

    def _consult(self, action: Callable[..., T], *args: object) -> T | None:
        """Call `action` with the policy, and evict what that drops. None if it is not free."""
        policy, thread = self._policy, get_ident()
        if policy is None or self._holder == thread or guard.is_held():
            return None
        is_sound = False
        try:
            if not self._acquire():
                return None
            try:
                self._holder = thread
                answer = action(policy, *args)
                dropped, self._dropped = self._dropped, []
            finally:
                self._holder = None
                self._lock.release()
                if self._policy is None:  # The store closed meanwhile.
                    self._release(policy)
            for entry, cause in dropped:
                Store.evict(self, [entry], cause)
            is_sound = True
            return answer
        finally:
            if not is_sound:
                self._abandon()

    def _acquire(self) -> bool:
        # After a fork, the lock's holder may have been left in the parent.
        parent, self._process = self._process, os.getpid()
        return self._lock.acquire(timeout=_PATIENCE_SECONDS if parent == self._process else 0)

    @guard.exclusive
    def _abandon(self) -> None:
        """Give up on a policy that has failed. The next call makes a new store."""
        self._policy, policy = None, self._policy
        guard.defer(functools.partial(self._release, policy))
        super().close(EvictionCause.INVALIDATED, "a policy that failed")
        advance()

    @override
    def use(self, entry: Entry) -> bool:
        return bool(self._consult(self._use, entry)) and super().use(entry)

    def _use(self, policy: Any, entry: Entry) -> bool:
        if entry in policy:
            policy.get(entry)
            return True
        if self._is_timed:
            policy.expire()
        self._dropped.append((entry, self._silent_cause()))
        return False

    @override
    def _admit(self, entry: Entry, rivals: Sequence[Entry]) -> Bypass | None:
        if self._holder == get_ident():
            return REENTRANT
        return self._consult(self._insert, entry, rivals)

    def _insert(self, policy: Any, entry: Entry, rivals: Sequence[Entry]) -> Bypass | None:
        try:
            policy[entry] = entry.result
        except ValueError as error:
            return Bypass(BypassReason.TOO_LARGE, f"the policy refused the result: {error}")
        if not self._add(entry, rivals, None):
            policy.pop(entry, None)
        elif len(policy) + len(self._dropped) < len(self.table):
            gone = [other for other in self.table.entries() if other not in policy]
            self._dropped += [(other, self._silent_cause()) for other in gone]
        return None

    def _silent_cause(self) -> EvictionCause:
        """The cause for entries that a policy dropped, or never took, without telling."""
        return EvictionCause.EXPIRED if self._is_timed else EvictionCause.SIZE

    @override
    def expire(self) -> None:
        if self._is_timed:
            self._consult(lambda policy: policy.expire())

    @override
    @guard.locked
    def evict(self, entries: Iterable[Entry | None], cause: EvictionCause, by: str = "") -> None:
        entries = list(entries)
        guard.defer(lambda: self._consult(_discard, entries))
        super().evict(entries, cause, by)

    @override
    def close(self, cause: EvictionCause, by: str = "") -> None:
        self.table.closed = True
        self._policy, policy = None, self._policy
        guard.defer(functools.partial(self._report_closed, policy, self.table.clear(), cause, by))

    def _report_closed(
        self, policy: Any, entries: list[Entry], cause: EvictionCause, by: str
    ) -> None:
        """Entries whose time was up count as expired, which only the policy can tell."""
        expired = set(self._release(policy))
        report = guard.locked(self._report)
        report([entry for entry in entries if entry in expired], EvictionCause.EXPIRED, "")
        entries[:] = [entry for entry in entries if entry not in expired]
        expired.clear()
        report(entries, cause, by)

    def _release(self, policy: Any) -> list[Entry]:
        """Break the policy's cycles, which would hold its results, and return what had expired.

        If a thread is using the policy, that thread does this when it has finished.
        """
        expired = []
        if policy is not None and self._lock.acquire(blocking=False):
            try:
                vars(policy).pop("popitem", None)
                vars(policy).pop("expire", None)
                with contextlib.suppress(Exception):  # Its timer may be what failed.
                    if self._is_timed:
                        expired = [entry for entry, _ in policy.expire() or ()]
                    # A policy's own `clear` may leave its entries in a linked list.
                    MutableMapping.clear(policy)
            finally:
                self._lock.release()
        return expired


def _discard(policy: Any, entries: list[Entry | None]) -> None:
    for entry in entries:
        policy.pop(entry, None)
