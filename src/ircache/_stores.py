"""One function's entries in one scope, and the policies that evict them."""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, cast

from typing_extensions import override

from ._guard import guard
from ._keys import Key, Weak
from ._metrics import Metrics, OnEvict, listeners, publish_evictions
from ._records import Bypass, BypassReason, EvictionCause, ScopeKind
from ._rules import rule_for
from ._table import Counters, Entry, Table

if TYPE_CHECKING:
    import cachetools

Factory: TypeAlias = Callable[[], "cachetools.Cache[Any, Any]"]

MISSING: Any = object()
REENTRANT = Bypass(BypassReason.REENTRANT, "called while ircache was changing its own state")


class Terms(NamedTuple):
    """What all of one function's stores share."""

    metrics: Metrics
    on_evict: OnEvict | None
    maxsize: int | None
    counters: Counters


class Store(Table):
    """Evicts the least recently used entry. Methods with an underscore need the guard."""

    __slots__ = ("__weakref__",)
    terms: Terms

    def find(self, key: Key) -> Entry | None:
        """Look without using."""
        return _match(key, self.candidates(key.tokens))

    def get(self, key: Key) -> Any:
        """The result for `key`, or MISSING."""
        for entry in self.candidates(key.tokens):
            # Matching may run a user's `==`, which may remove the entry.
            if (not entry.objects or key.matches(entry.objects)) and self.touch(entry):
                entry.hits += 1
                return entry.result
        return MISSING

    def put(
        self, key: Key, result: Any, arguments: Iterable[Any], weakly: Iterable[Any]
    ) -> Bypass | None:
        """Store a result, unless the body or another thread has stored one meanwhile.

        The entry leaves with any of its key's objects that is in `weakly`.
        """
        if guard.is_held():
            return REENTRANT
        rivals = self.candidates(key.tokens)
        if rivals and _match(key, rivals):
            return None
        objects = tuple(key.objects)
        if weak := {id(obj) for obj in weakly if _can_hold_weakly(obj)}:
            callback = functools.partial(_owner_collected, weakref.ref(self), key.tokens)
            objects = tuple(Weak(obj, callback) if id(obj) in weak else obj for obj in objects)
        with guard:
            if self.closed or not set(rivals).issuperset(self.candidates(key.tokens)):
                return None
            self.keyed_on_ir |= key.holds_ir()
            return self._admit(Entry(key.tokens, objects, result), arguments)

    def _admit(self, entry: Entry, arguments: Iterable[Any]) -> Bypass | None:
        self.add(entry)
        while self.terms.maxsize is not None and len(self) > self.terms.maxsize:
            self._evict([self.oldest()], EvictionCause.SIZE)
        return None

    def expire(self) -> None:
        """Evict the entries whose time is up."""

    def close(self, cause: EvictionCause) -> None:
        """Evict everything, for good. Needs the guard."""
        self.closed = True
        self._report(self.clear(), cause)

    def _evict(self, entries: Iterable[Entry | None], cause: EvictionCause) -> None:
        self._report([entry for entry in entries if entry and self.remove(entry)], cause)

    def _report(self, entries: list[Entry], cause: EvictionCause) -> None:
        if entries:
            metrics, on_evict, *_ = self.terms
            metrics.evictions[cause] += len(entries)
            if on_evict or listeners:
                event = (metrics.name, self.scope, cause, entries, on_evict)
                guard.defer(functools.partial(publish_evictions, *event))
            else:
                guard.defer(entries.clear)


MakeStore: TypeAlias = Callable[[Terms, ScopeKind], Store]


@guard.exclusive
def _owner_collected(store: weakref.ref[Store], tokens: tuple[Any, ...], dead: Weak) -> None:
    if (alive := store()) is not None:
        entries = alive.candidates(tokens)
        ended = [entry for entry in entries if any(obj is dead for obj in entry.objects)]
        alive._evict(ended, EvictionCause.COLLECTED)


def _match(key: Key, entries: Iterable[Entry]) -> Entry | None:
    return next((entry for entry in entries if key.matches(entry.objects)), None)


class WeakStore(Store):
    """Also evicts an entry when one of its arguments, or its result, is collected."""

    def __init__(self, terms: Terms, scope: ScopeKind, *, weak: Literal["keys", "values"]) -> None:
        super().__init__(terms, scope)
        self._weak = weak
        self._watchers: dict[Entry, list[weakref.ref[Any]]] = {}

    @override
    def get(self, key: Key) -> Any:
        result = super().get(key)
        if type(result) is Weak and (result := result()) is None:
            return MISSING
        return result

    @override
    def _admit(self, entry: Entry, arguments: Iterable[Any]) -> Bypass | None:
        referents = [entry.result] if self._weak == "values" else arguments
        weak = {id(obj): obj for obj in referents if _can_hold_weakly(obj)}

        def weaken(obj: object) -> object:
            return Weak(obj) if id(obj) in weak else obj

        if self._weak == "values":
            entry = Entry(entry.tokens, entry.objects, weaken(entry.result))
        else:
            entry = Entry(entry.tokens, tuple(map(weaken, entry.objects)), entry.result)
        # Through a weak reference, or the callbacks would tie this store into a cycle.
        callback = functools.partial(_collected, weakref.ref(self), entry)
        self._watchers[entry] = [weakref.ref(obj, callback) for obj in weak.values()]
        return super()._admit(entry, arguments)

    @override
    def _report(self, entries: list[Entry], cause: EvictionCause) -> None:
        for entry in entries:
            del self._watchers[entry]
        super()._report(entries, cause)


def _can_hold_weakly(obj: object) -> bool:
    # Some bindings' handles take weak references, but a handle's life says nothing of its IR's.
    return type(obj).__weakrefoffset__ != 0 and rule_for(type(obj)).role is None


@guard.exclusive
def _collected(store: weakref.ref[WeakStore], entry: Entry, _: object) -> None:
    if (alive := store()) is not None:
        alive._evict([entry], EvictionCause.COLLECTED)


class PolicyStore(Store):
    """Lets a cachetools cache choose what to evict.

    The policy is keyed by Entry, so it never hashes or compares an argument.
    """

    def __init__(self, terms: Terms, scope: ScopeKind, *, factory: Factory) -> None:
        super().__init__(terms, scope)
        self._policy = cast(Any, factory())
        # cachetools evicts through these two, and has no other way to tell of it.
        self._policy.popitem = self._popitem
        self._is_timed = hasattr(self._policy, "expire")
        if self._is_timed:
            self._policy.expire = self._expire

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
        if entry is None:
            return MISSING
        with guard:
            if self.closed:
                return MISSING
            if entry not in self._policy:
                self._expire_all()
                self._evict([entry], self._silent_cause())
                return MISSING
            self._policy.get(entry)
            self.touch(entry)
            entry.hits += 1
        return entry.result

    @override
    def _admit(self, entry: Entry, arguments: Iterable[Any]) -> Bypass | None:
        try:
            self._policy[entry] = entry.result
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
                self._policy.pop(entry, None)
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
            self._policy.expire()

    @override
    def close(self, cause: EvictionCause) -> None:
        self._expire_all()
        policy, self._policy = self._policy, None
        # It has references to itself, so without this it would hold results until a collection.
        del policy.popitem
        vars(policy).pop("expire", None)
        guard.defer(policy.clear)
        super().close(cause)
