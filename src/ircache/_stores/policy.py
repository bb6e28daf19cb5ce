"""The store behind `ttl_cache_ir` and `cached_ir`."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from typing_extensions import override

from .._base import Entry, guard
from .._keys import Key
from .._observe import Bypass, BypassReason, EvictionCause, ScopeKind
from .store import MISSING, Store, Terms

if TYPE_CHECKING:
    import cachetools

Factory: TypeAlias = Callable[[], "cachetools.Cache[Any, Any]"]


class PolicyStore(Store):
    """Lets a cachetools cache choose what to evict.

    The policy is keyed by Entry, so it never hashes or compares an argument.
    """

    def __init__(self, terms: Terms, scope: ScopeKind, *, factory: Factory) -> None:
        super().__init__(terms, scope)
        self._factory = factory
        self._policy: Any = None
        self._make_policy()

    def _make_policy(self) -> None:
        policy = cast(Any, self._factory())
        # cachetools evicts through these two, and has no other way to tell of it.
        policy.popitem = self._popitem
        self._is_timed = hasattr(policy, "expire")
        if self._is_timed:
            policy.expire = self._expire
        self._replace_policy(policy)

    def _replace_policy(self, new: object) -> None:
        if (old := self._policy) is not None:
            # With these two, it would hold its results until a collection.
            vars(old).pop("popitem", None)
            vars(old).pop("expire", None)
            guard.defer(old.clear)
        self._policy = new

    def _consult(self, method: Callable[..., object], *args: object) -> None:
        """An exception, but for a refusal, may have left the policy's tables at odds."""
        try:
            method(*args)
        except ValueError:
            raise
        except BaseException:
            self._report(self.clear(), EvictionCause.INVALIDATED)
            self._make_policy()
            raise

    def _popitem(self) -> tuple[Entry, Any]:
        entry, result = type(self._policy).popitem(self._policy)
        self._evict([entry], EvictionCause.SIZE)
        return entry, result

    def _expire(self, *args: Any, **kwargs: Any) -> list[tuple[Entry, Any]]:
        expired = list(type(self._policy).expire(self._policy, *args, **kwargs) or ())
        self._evict([entry for entry, _ in expired], EvictionCause.EXPIRED)
        return expired

    @override
    def find(self, key: Key) -> Entry | None:
        self.expire()
        return super().find(key)

    @override
    def get(self, key: Key) -> Any:
        entry = None if guard.is_held() else super().find(key)
        return MISSING if entry is None else self._use(entry)

    @guard.locked
    def _use(self, entry: Entry) -> Any:
        if self.closed:
            return MISSING
        if entry not in self._policy:
            self._expire_all()
            self._evict([entry], self._silent_cause())
            return MISSING
        self._consult(self._policy.get, entry)
        self.touch(entry)
        entry.hits += 1
        return entry.result

    @override
    def _admit(self, entry: Entry, arguments: Iterable[Any]) -> Bypass | None:
        try:
            self._consult(self._policy.__setitem__, entry, entry.result)
        except ValueError as error:
            return Bypass(BypassReason.TOO_LARGE, f"the policy refused the result: {error}")
        self.add(entry)
        if len(self._policy) < len(self):
            gone = [other for other in self.entries() if other not in self._policy]
            self._evict(gone, self._silent_cause())
        return None

    @override
    def _evict(self, entries: Iterable[Entry | None], cause: EvictionCause) -> None:
        entries = list(entries)
        if cause is EvictionCause.COLLECTED:  # The policy has had no say in this.
            for entry in entries:
                self._consult(self._policy.pop, entry, None)
        super()._evict(entries, cause)

    def _silent_cause(self) -> EvictionCause:
        """For entries that a policy dropped, or never took, without telling."""
        return EvictionCause.EXPIRED if self._is_timed else EvictionCause.SIZE

    @override
    @guard.exclusive
    def expire(self) -> None:
        self._expire_all()

    def _expire_all(self) -> None:
        if self._is_timed and not self.closed:
            self._consult(self._policy.expire)

    @override
    def close(self, cause: EvictionCause) -> None:
        try:
            self._expire_all()
        finally:  # The timer is a user's.
            super().close(cause)
            self._replace_policy(None)
