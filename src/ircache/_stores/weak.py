"""The store behind `weak_cache_ir`."""

import functools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from typing_extensions import override

from .._base import Entry, guard
from .._keys import Key, Weak
from .._observe import Bypass, EvictionCause, ScopeKind
from .store import Store, StoreConfig, can_hold_weakly


class WeakStore(Store):
    """Also evicts an entry when one of its arguments, or its result, is collected."""

    def __init__(
        self, config: StoreConfig, scope: ScopeKind, *, weak: Literal["keys", "values"]
    ) -> None:
        super().__init__(config, scope)
        self._weak = weak
        self._watchers: dict[Entry, list[weakref.ref[Any]]] = {}

    @override
    def get(self, key: Key) -> tuple[Entry, Any] | None:
        found = super().get(key)
        if found and type(found[1]) is Weak:
            result = found[1]()
            return None if result is None else (found[0], result)
        return found

    @override
    def _admit(
        self, entry: Entry, rivals: Sequence[Entry], arguments: Iterable[Any]
    ) -> Bypass | None:
        referents = [entry.result] if self._weak == "values" else arguments
        weak = {id(obj): obj for obj in referents if can_hold_weakly(obj)}

        def weaken(obj: object) -> object:
            return Weak(obj) if id(obj) in weak else obj

        objects, result = entry.objects, entry.result
        if self._weak == "values":
            result = weaken(result)
        else:
            objects = tuple(map(weaken, objects))
        entry, strong = self.config.entry_class(entry.tokens, objects, result, entry.origin), entry
        entry.seconds = strong.seconds
        # The callbacks hold this store weakly, or they would tie it into a cycle.
        callback = functools.partial(_collected, weakref.ref(self), entry)
        self._add_watched(entry, rivals, [weakref.ref(obj, callback) for obj in weak.values()])
        return None

    @guard.locked
    def _add_watched(
        self, entry: Entry, rivals: Sequence[Entry], watchers: list[weakref.ref[Any]]
    ) -> None:
        self._watchers[entry] = watchers
        if not self._add(entry, rivals, self.config.maxsize):
            self._watchers.pop(entry, None)  # The thread that closed the store may be clearing it.

    @override
    def _report(self, entries: list[Entry], cause: EvictionCause, by: str) -> None:
        for entry in entries:
            self._watchers.pop(entry, None)
        super()._report(entries, cause, by)

    @override
    def close(self, cause: EvictionCause, by: str = "") -> None:
        super().close(cause, by)
        guard.defer(self._watchers.clear)  # An interrupt may have left some.


@guard.exclusive
def _collected(reference: weakref.ref[WeakStore], entry: Entry, _: object) -> None:
    if (store := reference()) is not None:
        store.evict([entry], EvictionCause.COLLECTED)
