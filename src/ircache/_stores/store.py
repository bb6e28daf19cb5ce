"""One function's entries in one scope: the LRU store and the weak one."""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

from typing_extensions import override

from .._base import Counters, Entry, Table, guard
from .._keys import Key, Weak, rule_for
from .._observe import (
    Bypass,
    BypassReason,
    EvictionCause,
    Metrics,
    OnEvict,
    ScopeKind,
    listeners,
    publish_evictions,
)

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
        return self._offer(key, Entry(key.tokens, objects, result), rivals, arguments)

    @guard.locked
    def _offer(
        self, key: Key, entry: Entry, rivals: Iterable[Entry], arguments: Iterable[Any]
    ) -> Bypass | None:
        if self.closed or not set(rivals).issuperset(self.candidates(key.tokens)):
            return None
        self.keyed_on_ir |= key.holds_ir()
        return self._admit(entry, arguments)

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

    @override
    def close(self, cause: EvictionCause) -> None:
        super().close(cause)
        self._watchers.clear()  # An interrupt may have left some.


def _can_hold_weakly(obj: object) -> bool:
    # Some bindings' handles take weak references, but a handle's life says nothing of its IR's.
    return type(obj).__weakrefoffset__ != 0 and rule_for(type(obj)).role is None


@guard.exclusive
def _collected(store: weakref.ref[WeakStore], entry: Entry, _: object) -> None:
    if (alive := store()) is not None:
        alive._evict([entry], EvictionCause.COLLECTED)
