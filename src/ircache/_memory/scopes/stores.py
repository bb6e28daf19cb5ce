"""One function's stores, by scope."""

import weakref
from collections.abc import Callable

from ..._core.lock import advance, guard
from ..._core.records import EvictionCause, ScopeKind
from ..store import Store
from .scopes import Scope


class Stores:
    __slots__ = ("__weakref__", "_make", "_reference", "by_scope")

    def __init__(self, make: Callable[[ScopeKind], Store]) -> None:
        self.by_scope: dict[Scope, Store] = {}
        self._make = make
        self._reference = weakref.ref(self)

    def open(self, scope: Scope) -> Store:
        """Find or make the store for a scope.

        This takes no lock. The store is listed first, so either it is closed with the scope, or
        this sees that the scope has closed.
        """
        if self._reference() is None:
            return self._closed_store(scope)
        store = self.by_scope.get(scope)
        if store is not None and store.table.closed:
            self._finish_closing(scope, store)
            store = self.by_scope.get(scope)
        if store is None:
            made = self._make(scope.kind)
            try:
                store = self.by_scope.setdefault(scope, made)
            finally:
                scope.caches[self._reference] = None
            if scope.closed:
                guard.locked(self.close)(scope, EvictionCause.SCOPE_CLOSED)
        return store

    @guard.exclusive
    def _finish_closing(self, scope: Scope, store: Store) -> None:
        """Remove a store whose policy has failed, or whose closing was cut short."""
        if self.by_scope.get(scope) is store:
            self.close(scope, EvictionCause.INVALIDATED)
            advance()

    def _closed_store(self, scope: Scope) -> Store:
        """A store that keeps nothing, for a function that a destructor calls or revives.

        The collector clears weak references first, so no scope could end its entries.
        """
        store = self._make(scope.kind)
        store.table.closed = True
        return store

    def close(self, scope: Scope, cause: EvictionCause, by: str = "") -> None:
        """End the entries in one scope. It needs the guard."""
        if scope in self.by_scope:
            self.by_scope[scope].close(cause, by)
            del self.by_scope[scope]
        scope.caches.pop(self._reference, None)

    def reachable(self) -> dict[Scope, Store]:
        """The stores that a call could use."""
        return self.by_scope.copy() if self._reference() else {}

    def live(self) -> list[Store]:
        """The same, without their expired entries."""
        stores = list(self.reachable().values())
        for store in stores:
            store.expire()
        return stores

    @guard.exclusive
    def clear(self, cause: EvictionCause) -> None:
        for scope in list(self.by_scope):
            self.close(scope, cause)
        advance()
