"""The scopes that entries live in. Making, emptying or closing one needs the guard."""

import sys
import weakref
from typing import TYPE_CHECKING

from typing_extensions import override

from ..._core.lock import advance, guard
from ..._core.records import EvictionCause, ScopeKind
from ..._ir.binding import MODULE_OPS, Handle, address, ancestors, owner_of
from ..hooks.effects import answers
from ..hooks.stack import entered_ips
from ..hooks.threads import local
from ..store import Store
from .index import AddressIndex

if TYPE_CHECKING:
    from .stores import Stores

# These two are keyed by the `id` of the handle. The context that was left longest ago is first.
contexts: dict[int, "ContextScope"] = {}
insertion_points: dict[int, "InsertionPointScope"] = {}
# The top operations of the live Modules, by address. ircache is told when one is freed.
watched_modules: dict[int, weakref.ref[Handle]] = {}

UNKNOWN_ROOT = 0


class Scope:
    """The process-wide scope, and the base of the others."""

    __slots__ = ("caches", "closed", "context")
    kind: ScopeKind = "process"

    def __init__(self, context: Handle | None) -> None:
        self.context = context
        self.closed = False
        # The functions that have a store here, each with its index once an edit has needed one.
        # They are held weakly, so that a dropped function takes its entries along.
        self.caches: dict[weakref.ref[Stores], AddressIndex | None] = {}

    def indexed_stores(self) -> list[tuple[Store, AddressIndex]]:
        found = []
        for reference, index in self.caches.copy().items():
            if (stores := reference()) and (store := stores.by_scope.get(self)):
                if index is None or index.table is not store.table:
                    index = self.caches[reference] = AddressIndex(store.table)
                found.append((store, index))
        return found

    def empty(self, cause: EvictionCause, by: str = "") -> None:
        """End every entry. `by` names the edit that does so, if one does."""
        for reference in list(self.caches):
            if stores := reference():
                stores.close(self, cause, by)
            else:
                del self.caches[reference]
        if not self.caches:
            # An emptied dict keeps its deleted slots, and iterating it would still visit them.
            self.caches.clear()
        advance()

    def close(self, cause: EvictionCause, by: str = "") -> None:
        self.closed = True
        self.empty(cause, by)

    def module(self, outlasts_with: bool) -> "Scope":
        """The scope that a call made here uses, if its function declares `scope="module"`."""
        return self


process = Scope(None)


class ContextScope(Scope):
    __slots__ = ("insertion_points", "modules")
    kind = "context"

    def __init__(self, context: Handle) -> None:
        super().__init__(context)
        self.insertion_points: list[InsertionPointScope] = []
        self.modules: dict[tuple[int, bool], ModuleScope] = {}
        answers[id(context)] = {}
        contexts[id(context)] = self

    @override
    def close(self, cause: EvictionCause, by: str = "") -> None:
        for scope in [*self.modules.values(), *self.insertion_points]:
            scope.close(cause, by)
        super().close(cause, by)
        guard.release_later(answers.pop(id(self.context), None))
        guard.release_later(self.context)
        del contexts[id(self.context)]
        self.context = None


class InsertionPointScope(Scope):
    """It holds its InsertionPoint, which holds the Module if its block is the module's body."""

    __slots__ = ("_modules", "dependents", "ip", "is_entered", "parent", "root")
    kind = "insertion_point"

    def __init__(self, parent: ContextScope, ip: Handle) -> None:
        super().__init__(parent.context)
        self.parent = parent
        self.ip = ip
        # Whether a `with` that the wrappers saw has it open, so that they will see its exit.
        self.is_entered = False
        # The address of its outermost operation. That is read before the first edit, which may
        # erase the block.
        self.root: int | None = None
        self._modules: dict[bool, ModuleScope] = {}
        # The module scopes that end with this one.
        self.dependents: list[ModuleScope] = []
        insertion_points[id(ip)] = self
        parent.insertion_points.append(self)

    def is_abandoned(self) -> bool:
        """Whether no call can come here again."""
        return sys.getrefcount(self.ip) <= 2  # This scope, and this call's argument.

    @override
    def close(self, cause: EvictionCause, by: str = "") -> None:
        for module in list(self.dependents):
            module.close(cause, by)
        super().close(cause, by)
        guard.release_later(self.ip)  # It goes after the entries that point into its module.
        del insertion_points[id(self.ip)]
        self.context = self.ip = None
        self.parent.insertion_points.remove(self)

    @override
    def module(self, outlasts_with: bool) -> Scope:
        known = self._modules.get(outlasts_with)
        if known and not known.closed:
            return known
        ip = self.ip
        chain = [] if ip is None else ancestors(owner_of(ip))
        op = next((op for op in chain if op.name in MODULE_OPS), None)
        if op is None:
            return self
        name, root = (address(op), outlasts_with), address(chain[-1])
        module = self.parent.modules.get(name)
        if not module or module.closed:
            if outlasts_with and root in watched_modules:
                module = self._open_module(name, root, None)
            else:
                module = self._open_module(name, root, self._outermost_ip(root) or ip)
        if module:
            self._modules[outlasts_with] = module
        return module or self

    @guard.locked
    def _open_module(
        self, name: tuple[int, bool], root: int, ends_with: Handle | None
    ) -> "ModuleScope | None":
        """None if this scope has closed meanwhile."""
        if self.closed:
            return None
        owner = None if ends_with is None else self
        if ends_with is not None and ends_with is not self.ip:
            owner = insertion_points.get(id(ends_with))
            owner = owner or InsertionPointScope(self.parent, ends_with)
            owner.is_entered = True
        return self.parent.modules.get(name) or ModuleScope(self.parent, name, root, owner)

    def _outermost_ip(self, root: int) -> Handle | None:
        """The outermost open `with` in which the module is alive, or will be seen to be freed."""
        for ip in entered_ips(local.thread, self.context):
            if root in watched_modules or root in map(address, ancestors(owner_of(ip))):
                return ip
        return None


class ModuleScope(Scope):
    """It holds no handle into its module.

    One whose entries hold none either outlasts `with` blocks, if the module is watched.
    """

    kind = "module"

    def __init__(
        self,
        parent: ContextScope,
        name: tuple[int, bool],
        root: int,
        ends_with: InsertionPointScope | None,
    ) -> None:
        super().__init__(parent.context)
        (self.address, self.is_for_outline), self.root = name, root
        # The module's symbols, and the digest of each that `outline` knows as an unchanged callee.
        self.symbols: dict[str, str | None] = {}
        self._parent, self._name, self._ends_with = parent, name, ends_with
        parent.modules[name] = self
        if ends_with:
            ends_with.dependents.append(self)

    @override
    def close(self, cause: EvictionCause, by: str = "") -> None:
        super().close(cause, by)
        del self._parent.modules[self._name]
        ends_with, self._ends_with, self.context = self._ends_with, None, None
        if ends_with:
            ends_with.dependents.remove(self)
