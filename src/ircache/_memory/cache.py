"""One cached call: find the scope, make the key, look up, run, admit and store."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from threading import get_ident
from time import perf_counter
from typing import Any, NamedTuple

from .._core.arguments import Args, Kwargs
from .._core.events import listeners, publish_call
from .._core.function import BaseCache
from .._core.lock import epoch
from .._core.records import (
    Bypass,
    BypassReason,
    CallEvent,
    EntryInfo,
    EvictionCause,
    Explanation,
    ScopeKind,
)
from .._core.switches import is_checking, is_disabled
from .._ir.binding import Handle, binding_of
from .._ir.scratch import is_private
from . import accelerator
from .admission import Admission, containers_in
from .check.rerun import IR_SCOPES, check_hit, note_stored
from .explain import explain_in
from .hooks.building import (
    DefiningFootprint,
    Footprint,
    TrustedFootprint,
    note_place,
    noting_seconds,
)
from .hooks.threads import local
from .installation import install
from .keys.arguments import Arguments, Split, is_ip
from .keys.describe import describe
from .keys.hashers import forget_unused, resolve_hasher
from .keys.key import DEPENDS_ON, Key, Keyer, Unkeyable, Weak
from .keys.rules import Kind, rule_for
from .options import MemoryOptions
from .policy import PolicyStore
from .reads import UNSET, Reads, Variables
from .scopes.lookup import locate, peek
from .scopes.scopes import InsertionPointScope, Scope
from .scopes.stores import Stores
from .store import Store, StoreConfig, TimedStore, has_changed
from .table import Entry

_CHANGED = Bypass(BypassReason.MUTABLE_ARGUMENT, "the body changed an argument")
_EDITED = Bypass(BypassReason.EDITING, "the body edited IR that its arguments or scope rest on")


class CallScope(NamedTuple):
    """Where a call's entry is. `narrowest` is the narrowest scope that was found for it."""

    narrowest: Scope
    scope: Scope
    store: Store


class Call:
    """One call's arguments, and what is learnt while it is served."""

    # The results of `key=`, in a tuple, and of `depends_on`, under its keyword.
    chosen: Args | None = None
    ambient: Kwargs | None = None
    # It has the hashes that the accelerator has already asked the arguments for.
    hashed: Key | None = None
    body_seconds = 0.0
    # A call has its result after `begin`, unless it is a miss. It then has the other three.
    result: Any = None
    where: CallScope
    key: Key | None = None
    reads: Reads | None = None

    def __init__(self, args: Args, kwargs: Kwargs, split: Split) -> None:
        self.args, self.kwargs, self.split = args, kwargs, split

    @contextlib.contextmanager
    def not_timed(self) -> Iterator[None]:
        """Leave a check out of ircache's own time, which is that of a run without it."""
        start = perf_counter()
        try:
            yield
        finally:
            self.body_seconds += perf_counter() - start


class Cache(BaseCache):
    """An in-memory cache. The accelerator serves its common calls without `call`."""

    function_class = accelerator.MemoryFunction
    options: MemoryOptions
    # Whether the accelerator may serve calls in place of `call`.
    is_accelerable = True
    # Whether module scopes outlast `with` blocks, as those of `outline` may.
    outlasts_with = False
    # Whether the key has the body's closure variables, as that of `outline` does.
    keys_closures = False

    def __init__(self, function: Callable[..., Any], options: MemoryOptions) -> None:
        install()
        self.binding = binding_of(options.ir)
        self.arguments = Arguments(function, options.ignore)
        self.keyer = Keyer(options.typed, resolve_hasher(options.hasher))
        watched = function if options.watches_variables else None
        self.variables = Variables(watched, with_cells=not self.keys_closures)
        self.footprint_class = _footprint_class(options)
        make_store: Callable[[StoreConfig, ScopeKind], Store] = TimedStore if options.ttl else Store
        if options.policy:
            make_store = functools.partial(PolicyStore, factory=options.policy)
        self.stores = Stores(lambda scope: make_store(config, scope))
        super().__init__(function, options)
        config = StoreConfig(
            self.metrics,
            options.on_evict,
            options.maxsize,
            options.ttl,
            options.weak == "values",
            accelerator.Table,
            accelerator.Entry,
        )
        self._last_scope: tuple[object, int, CallScope | None] = (None, 0, None)

    def call(self, args: Args, kwargs: Kwargs) -> Any:
        """`c/call.c` takes the same steps, so that no frame of ircache's is under the body."""
        call = self.begin(None, None, None, args, kwargs)
        if call.key is None:
            return call.result
        footprint, running = self.footprint_class(), local.thread.footprints
        depth, result, seconds = len(running), UNSET, 0.0
        noted, start = noting_seconds[0], perf_counter()
        try:
            try:
                running.append(footprint)
                result = self.function(*args, **kwargs)
            finally:
                del running[depth:]
                noted = noting_seconds[0] - noted
                seconds = max(perf_counter() - start - noted, 1e-9)
                self.metrics.count_seconds(seconds, noted)
            return result
        finally:
            self.finish(call, None, footprint, result, seconds, args, kwargs)

    def begin(
        self,
        hashes: dict[int, tuple[object, int]] | None,
        chosen: Args | None,
        ambient: Args | None,
        args: Args,
        kwargs: Kwargs,
    ) -> Call:
        """Serve a call, unless it is a miss.

        The first three are what the accelerator has asked the user's code for already, if anything.
        """
        start, call = perf_counter(), Call(args, kwargs, self.arguments.split(args, kwargs))
        if hashes or chosen or ambient:
            call.hashed, call.chosen = Key((), hashes=hashes or {}), chosen
            call.ambient = {DEPENDS_ON: ambient[0]} if ambient else None
        try:
            where = self.find_scope(call.split.ip, call.split.context)
            if isinstance(where, Bypass):
                call.result = self.skip(where, call)
            else:
                call.result = self.serve(where, call)
            return call
        finally:
            self.metrics.count_seconds(0.0, perf_counter() - start - call.body_seconds)

    def find_scope(self, ip: Handle | None, context: Handle | None) -> CallScope | Bypass:
        when, thread, last = self._last_scope
        now = epoch[0]
        is_known = when is now and thread == get_ident() and ip is None and context is None
        if last and is_known and not is_disabled():
            return last
        found = locate(self.options.scope, self.binding, ip, context)
        if isinstance(found, Bypass):
            return found
        narrowest, is_stable = found
        where = self.open_under(narrowest)
        if where and is_stable:
            self._last_scope = now, get_ident(), where
        return where or _EDITED

    def scope_under(self, narrowest: Scope) -> Scope:
        return narrowest.module(self.outlasts_with) if self.options.scope == "module" else narrowest

    def open_under(self, narrowest: Scope) -> CallScope | None:
        """None if that scope has closed."""
        scope = self.scope_under(narrowest)
        store = self.stores.open(scope)
        return None if narrowest.closed else CallScope(narrowest, scope, store)

    def serve(self, where: CallScope, call: Call) -> Any:
        key = self.key(call, call.hashed)
        if isinstance(key, Bypass):
            return self.skip(key, call)
        found = self.look_up(where.store, key, call)
        if found is None:
            if bypass := Admission(key, where.narrowest, where.scope).check_key(call.split):
                return self.skip(bypass, call)
            call.where, call.key, call.reads = where, key, self.read_variables(where.store, call)
            return None
        self.count_hit(found[0], key)
        if call.split.ip is not None and local.thread.footprints:
            note_place(call.split.ip)  # The result is there, although nothing is built.
        if is_checking() and not is_private():
            with call.not_timed():
                return check_hit(self, where.narrowest, *found, call.args, call.kwargs)
        return found[1]

    def look_up(self, store: Store, key: Key, call: Call) -> tuple[Entry, Any] | None:
        """Use the entry for `key`, and give it with its result. One that is out of date ends."""
        if (entry := store.find(key)) is None:
            return None
        if (entry.reads or entry.contents) and (change := _change_since(call, entry)):
            store.evict([entry], EvictionCause.INVALIDATED, change)
            return None
        result = entry.result
        is_gone = type(result) is Weak and (result := result()) is None
        return (entry, result) if not is_gone and store.use(entry) else None

    def read_variables(self, store: Store, call: Call, is_keyed: bool = False) -> Reads | None:
        """With `is_keyed`, the key has all that the first argument holds, but not its class."""
        if not self.variables.all:
            return None
        if call.args and not (self.options.key or 0 in self.arguments.ignored_positions):
            rule = rule_for(type(call.args[0]))
            is_keyed = is_keyed or rule.is_named or rule.kind is Kind.WRAPPER
        reads = Reads(self.variables.all, call.args, call.kwargs, is_keyed)
        reads.outlasts_modules = self.outlasts_with or store.scope not in IR_SCOPES
        store.table.may_hold_foreign_ir |= reads.holds_ir()
        return reads

    def key(self, call: Call, before: Key | None = None) -> Key | Bypass:
        """`before` is this call's key from before its body ran."""
        args, kwargs = call.split.args, call.split.kwargs
        if self.options.key:
            try:
                args, kwargs = call.chosen or (self.options.key(*call.args, **call.kwargs),), {}
                call.chosen = None  # It is asked again after the body.
            except Exception as error:
                return Bypass(BypassReason.UNKEYABLE, f"key= raised {type(error).__name__}")
        return self.key_of(call, args, kwargs, before)

    def key_of(self, call: Call, args: Args, kwargs: Kwargs, before: Key | None) -> Key | Bypass:
        """The key of these arguments, and of what `depends_on` gives."""
        if self.options.depends_on:
            try:
                call.ambient = call.ambient or {DEPENDS_ON: self.options.depends_on()}
            except Exception as error:
                return Bypass(BypassReason.UNKEYABLE, f"depends_on raised {type(error).__name__}")
            kwargs = kwargs | call.ambient
        try:
            return self.keyer.key(args, kwargs, before)
        except Unkeyable as error:
            return Bypass(BypassReason.UNKEYABLE, f"{self.label(error.position)} {error}")

    def label(self, position: int | str) -> str:
        """How to speak of what is at this place in a key."""
        if position == DEPENDS_ON:
            return "the result of depends_on"
        return "the result of key=" if self.options.key else self.arguments.label(position)

    def skip(self, bypass: Bypass, call: Call) -> Any:
        self.metrics.count_bypass(bypass)
        return self.timed(call, self.function, *call.args, **call.kwargs)

    def timed(self, call: Call, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        start = perf_counter()
        try:
            return body(*args, **kwargs)
        finally:
            seconds = perf_counter() - start
            call.body_seconds += seconds
            self.metrics.count_seconds(seconds, 0.0)

    def finish(
        self,
        begun: Call | CallScope,
        entry: Entry | None,
        footprint: Footprint,
        result: Any,
        seconds: float,
        args: Args,
        kwargs: Kwargs,
    ) -> None:
        """Store and count a miss whose body has run. `result` is `UNSET` if that raised.

        Where the accelerator began the miss, it gives its scope and an entry with its key.
        """
        start, bypass = perf_counter(), None
        if isinstance(begun, Call):
            call = begun
        else:
            assert entry
            call = Call(args, kwargs, self.arguments.split(args, kwargs))
            call.where, call.reads = begun, entry.reads
            call.key = Key(entry.tokens, entry.objects, can_change=True)
        assert call.key
        try:
            call.body_seconds = seconds
            if footprint.has_emitted:
                footprint.end(has_returned=result is not UNSET)
            if result is not UNSET:
                bypass = self._keep(call.where, call.key, call, result, footprint)
        finally:
            self.count_miss(bypass, call.key)
            self.metrics.count_seconds(0.0, perf_counter() - start)

    def _keep(
        self, where: CallScope, key: Key, call: Call, result: Any, footprint: Footprint
    ) -> Bypass | None:
        # The result is newer than any edit in the body, but an argument's IR may be gone.
        if footprint.has_edited(where.narrowest.context) and key.holds_ir():
            return _EDITED
        if where.store.table.closed:
            if not (renewed := self.open_under(where.narrowest)):
                return _EDITED
            where = renewed
        if key.can_change or self.options.key:
            after = self.key(call, before=key)
            if not isinstance(after, Key) or not key.is_same(after):
                return _CHANGED
            key = after
        admission, options = Admission(key, where.narrowest, where.scope), self.options
        bypass = admission.check_result(result, footprint, options.scope, self.metrics.name)
        if footprint.effects and not bypass:
            effect = footprint.effects[0].name
            detail = f"the body emitted {effect}, which MLIR does not know to be free of effects"
            bypass = Bypass(BypassReason.SIDE_EFFECT, detail)
        if bypass or options.maxsize == 0:
            return bypass
        if call.reads:
            call.reads.fill_lazy(call.args, call.kwargs)
        where.store.table.may_hold_foreign_ir |= admission.holds_foreign_ir
        note_stored(where.store, key)
        weakly = admission.owners_of_ir()
        if options.weak == "keys":
            weakly += (*call.split.args, *call.split.kwargs.values())
        can_be_checked = not (footprint.has_moved_ir and where.scope.kind in IR_SCOPES)
        return where.store.put(
            key,
            result,
            call.body_seconds,
            weakly=weakly,
            can_be_checked=can_be_checked,
            reads=call.reads,
            containers=containers_in(result),
        )

    def count_hit(self, entry: Entry, key: Key) -> None:
        self.metrics.count_hit(entry.seconds, entry.hits == 1)
        if listeners:
            publish_call(CallEvent(self.metrics.name, "hit", describe(key.tokens, key.objects)))

    def count_miss(self, bypass: Bypass | None, key: Key) -> None:
        """A miss whose result was refused counts as a bypass."""
        if bypass:
            self.metrics.count_bypass(bypass)
            return
        self.metrics.count_calls(0, 1)
        if listeners:
            publish_call(CallEvent(self.metrics.name, "miss", describe(key.tokens, key.objects)))

    def stable_scope(self, ip: Handle | None) -> tuple[Any, ...] | None:
        """For the accelerator: where this thread's calls go, if that holds until the next epoch.

        With it come its table and context, whether it may hold Values, and whether it ends with
        a `with` block. `ip` is what the calls pass as `ip=`, if anything.
        """
        start = perf_counter()
        can_ask = not is_checking() and (ip is None or is_ip(ip))
        where = self.find_scope(ip, None) if can_ask else None
        self.metrics.count_seconds(0.0, perf_counter() - start)
        if not isinstance(where, CallScope) or (ip is None and where is not self._last_scope[2]):
            return None
        if ip is not None and getattr(where.narrowest, "ip", None) is not ip:
            return None  # No scope keeps its address from being reused.
        scope = where.scope
        holds_values = scope.kind == self.options.scope == "insertion_point"
        is_entered = isinstance(scope, InsertionPointScope) and scope.is_entered
        return where, where.store.table, scope.context, holds_values, is_entered

    def explain(self, args: Args, kwargs: Kwargs) -> Explanation:
        call, options = Call(args, kwargs, self.arguments.split(args, kwargs)), self.options
        with peek(options.scope, self.binding, call.split.ip, call.split.context) as narrowest:
            if isinstance(narrowest, Bypass):
                return narrowest.explanation()
            scope = self.scope_under(narrowest)
            key = self.preview(call, scope)
            if isinstance(key, Bypass):
                return key.explanation()
            if bypass := Admission(key, narrowest, scope).check_key(call.split):
                return bypass.explanation()
            change_since = functools.partial(_change_since, call)
            return explain_in(self, self.stores.reachable(), scope, key, self.label, change_since)

    def preview(self, call: Call, scope: Scope) -> Key | Bypass:
        """The key that a call would have in `scope`."""
        return self.key(call)

    def entries(self) -> list[EntryInfo]:
        stores, now = self.stores.live(), perf_counter()
        return [
            EntryInfo(store.scope, describe(e.tokens, e.objects), e.hits, max(now - e.born, 0.0))
            for store in stores
            for e in store.table.entries()
        ]

    def sizes(self) -> list[int]:
        return [len(store.table) for store in self.stores.live()]

    def clear(self) -> None:
        self.stores.clear(EvictionCause.CLEARED)
        forget_unused()

    def release(self) -> None:
        self.stores.clear(EvictionCause.COLLECTED)
        super().release()


def _change_since(call: Call, entry: Entry) -> str | None:
    """Say what has put an entry out of date, if anything has."""
    if entry.reads and (name := entry.reads.rebound(call.args, call.kwargs)):
        return f"a new value of {name!r}"
    return "a change to the result" if entry.contents and has_changed(entry.contents) else None


def _footprint_class(options: MemoryOptions) -> type[Footprint]:
    if options.pure:
        return TrustedFootprint
    return DefiningFootprint if options.scope == "module" else Footprint
