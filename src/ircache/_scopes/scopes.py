"""Where entries live: the scopes, and each function's store in them.

Only `_lifetimes` decides when they end. Making, emptying or closing a scope needs the guard.
`_c/scopes.c` has twins of `PointScope.__init__`, `PointScope.close` and `Stores.open`.
"""

import sys
import weakref
from collections.abc import Callable

from typing_extensions import override

from .._base import advance, guard, local
from .._mlir import MODULE_OPS, Handle, address, ancestors, owner_of
from .._observe import EvictionCause, ScopeKind
from .._stores import Store

contexts: dict[int, "ContextScope"] = {}  # By `id`, the least recently left first.
points: dict[int, "PointScope"] = {}  # By `id` of the InsertionPoint.
# The top operations of the live Modules, by address. Their end is heard of.
watched_modules: dict[int, weakref.ref[Handle]] = {}


class Scope:
    """The process-wide scope, and the base of the others."""

    __slots__ = ("closed", "context", "frees", "tenants")
    kind: ScopeKind = "process"

    def __init__(self, context: Handle | None) -> None:
        self.context = context
        self.closed = False
        self.frees = 0  # How often IR under it may have been freed.
        # Weak, so that a dropped function takes its entries along.
        self.tenants: dict[weakref.ref[Stores], None] = {}

    def empty(self, cause: EvictionCause) -> None:
        for reference in list(self.tenants):
            if stores := reference():
                stores.leave(self, cause)
            else:
                del self.tenants[reference]
        if not self.tenants:
            self.tenants.clear()  # Of its holes, which the next edit would step over.
        advance()

    def empty_where_keyed_on_ir(self, cause: EvictionCause) -> None:
        for reference in list(self.tenants):
            if (stores := reference()) and stores.is_keyed_on_ir(self):
                stores.leave(self, cause)
        advance()

    def close(self, cause: EvictionCause) -> None:
        self.closed = True
        self.empty(cause)

    def module(self, lasting: bool) -> "Scope":
        """The scope that a call made here uses, if its function declares `scope="module"`."""
        return self


process = Scope(None)


class ContextScope(Scope):
    __slots__ = ("modules", "points")
    kind = "context"

    def __init__(self, context: Handle) -> None:
        super().__init__(context)
        self.points: list[PointScope] = []
        self.modules: dict[tuple[int, bool], ModuleScope] = {}
        contexts[id(context)] = self

    @override
    def close(self, cause: EvictionCause) -> None:
        for scope in [*self.modules.values(), *self.points]:
            scope.close(cause)
        super().close(cause)
        guard.release_later(self.context)
        del contexts[id(self.context)]
        self.context = None


class PointScope(Scope):
    """Holds its InsertionPoint, which holds the Module if its block is the module's body."""

    __slots__ = ("_modules", "anchored", "ip", "is_loose", "parent")
    kind = "insertion_point"

    def __init__(self, parent: ContextScope, ip: Handle) -> None:
        super().__init__(parent.context)
        self.parent = parent
        self.ip = ip
        # No `with` that the hooks saw has it open, so its exit may never be heard of.
        self.is_loose = True
        self._modules: dict[bool, ModuleScope] = {}
        self.anchored: list[ModuleScope] = []
        points[id(ip)] = self
        parent.points.append(self)

    def is_abandoned(self) -> bool:
        """Whether no call can come here again."""
        return sys.getrefcount(self.ip) <= 2  # This scope, and this call's argument.

    @override
    def close(self, cause: EvictionCause) -> None:
        for module in list(self.anchored):
            module.close(cause)
        super().close(cause)
        guard.release_later(self.ip)  # After the entries that point into its module.
        del points[id(self.ip)]
        self.context = self.ip = None
        self.parent.points.remove(self)

    @override
    def module(self, lasting: bool) -> Scope:
        known = self._modules.get(lasting)
        if known and not known.closed:
            return known
        ip = self.ip
        chain = [] if ip is None else ancestors(owner_of(ip))
        op = next((op for op in chain if op.name in MODULE_OPS), None)
        if op is None:
            return self
        name, root = (address(op), lasting), address(chain[-1])
        module = self.parent.modules.get(name)
        if not module or module.closed:
            needs_anchor = not (lasting and root in watched_modules)
            outermost = self._outermost_ip(root) if needs_anchor else None
            module = self._open_module(name, root, self if needs_anchor else None, outermost)
        if module:
            self._modules[lasting] = module
        return module or self

    @guard.locked
    def _open_module(
        self, name: tuple[int, bool], root: int, anchor: "PointScope | None", outermost: Handle
    ) -> "ModuleScope | None":
        """None if this scope has closed meanwhile."""
        if self.closed:
            return None
        if outermost is not None:
            anchor = points.get(id(outermost)) or PointScope(self.parent, outermost)
            anchor.is_loose = False
        return self.parent.modules.get(name) or ModuleScope(self.parent, name, root, anchor)

    def _outermost_ip(self, root: int) -> Handle | None:
        """The outermost open `with` until whose end the module is alive, or heard to die."""
        for ip in local.thread.entered_ips(self.context):
            if root in watched_modules or root in map(address, ancestors(owner_of(ip))):
                return ip
        return None


class ModuleScope(Scope):
    """Holds no handle into its module.

    A lasting one is for entries that hold none either. It outlives `with` blocks where it can.
    """

    kind = "module"

    def __init__(
        self, parent: ContextScope, name: tuple[int, bool], root: int, anchor: PointScope | None
    ) -> None:
        super().__init__(parent.context)
        self.address, self.root = name[0], root
        self.symbols: dict[str, str | None] = {}  # Kept by `outline`.
        self._parent, self._name, self._anchor = parent, name, anchor
        parent.modules[name] = self
        if anchor:
            anchor.anchored.append(self)

    @override
    def close(self, cause: EvictionCause) -> None:
        super().close(cause)
        del self._parent.modules[self._name]
        anchor, self._anchor, self.context = self._anchor, None, None
        if anchor:
            anchor.anchored.remove(self)


class Stores:
    """One function's stores. They close when it is dropped, and then `on_drop` is called."""

    __slots__ = ("__weakref__", "_make", "by_scope", "reference")

    def __init__(self, make: Callable[[ScopeKind], Store]) -> None:
        self.by_scope: dict[Scope, Store] = {}
        self._make = make
        self.reference = weakref.ref(self)

    def open(self, scope: Scope) -> Store:
        """Takes no lock: the store is entered first, so it is either closed with the scope or
        sees that the scope has closed."""
        if self.reference() is None:
            return self._out_of_reach(scope)
        store = self.by_scope.get(scope)
        if store is not None and store.closed:
            self._finish_closing(scope, store)
            store = self.by_scope.get(scope)
        if store is None:
            made = self._make(scope.kind)
            try:
                store = self.by_scope.setdefault(scope, made)
            finally:
                scope.tenants[self.reference] = None
            if scope.closed:
                guard.locked(self.leave)(scope, EvictionCause.SCOPE_CLOSED)
        return store

    @guard.exclusive
    def _finish_closing(self, scope: Scope, store: Store) -> None:
        """At the recursion limit, a change fails at its second try too."""
        if self.by_scope.get(scope) is store:
            self.leave(scope, EvictionCause.INVALIDATED)
            advance()

    def _out_of_reach(self, scope: Scope) -> Store:
        """A store that keeps nothing, for a function that a destructor calls or revives.

        The collector clears weak references first, so no scope could end its entries.
        """
        store = self._make(scope.kind)
        store.closed = True
        return store

    def leave(self, scope: Scope, cause: EvictionCause) -> None:
        if scope in self.by_scope:
            self.by_scope[scope].close(cause)
            del self.by_scope[scope]
        scope.tenants.pop(self.reference, None)

    def reachable(self) -> dict[Scope, Store]:
        """The stores that a call could use."""
        return self.by_scope.copy() if self.reference() else {}

    def is_keyed_on_ir(self, scope: Scope) -> bool:
        store = self.by_scope.get(scope)
        return store is not None and store.keyed_on_ir

    def live(self) -> list[Store]:
        stores = list(self.reachable().values())
        for store in stores:
            store.expire()
        return stores

    @guard.exclusive
    def clear(self, cause: EvictionCause) -> None:
        for scope in list(self.by_scope):
            self.leave(scope, cause)
        advance()
