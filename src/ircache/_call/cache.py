"""One cached call: find the scope, make the key, look up, run, store."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import get_ident
from time import perf_counter
from typing import Any

from .._base import Entry, epoch
from .._keys import Arguments, Key, Keyer, Unkeyable, describe, forget_unused
from .._mlir import Handle
from .._observe import (
    Bypass,
    BypassReason,
    CallEvent,
    EntryInfo,
    EvictionCause,
    Explanation,
    Outcome,
    listeners,
    publish_call,
)
from .._scopes import Scope, Stores, locate
from .._stores import MISSING, Store, Terms
from . import admission as _admission
from .base import Args, BaseCache, Kwargs, Options

_CHANGED = Bypass(BypassReason.MUTABLE_ARGUMENT, "the body changed an argument")
_ENDED = Bypass(BypassReason.EDITING, "the body edited IR that its arguments or scope rest on")


@dataclass(slots=True)
class Site:
    """Where a call's entry is. `home` is the narrowest scope that was found for it."""

    home: Scope
    scope: Scope
    frees: int  # As `home` counted them when this was found.
    store: Store


Place = tuple[Scope, Scope, int]  # The part of a Site that functions can share.


class Cache(BaseCache):
    """All that stands behind one decorated function."""

    lasting = False  # Whether module scopes outlive their `with`, as `outline` needs.

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self.arguments = Arguments(function, options.ignore)
        self.keyer = Keyer(options.typed, options.hasher)
        self.stores = Stores(lambda scope: options.store(terms, scope))
        super().__init__(function, options)
        self.counters = self.metrics.counters
        self.terms = terms = Terms(self.metrics, options.on_evict, options.maxsize, self.counters)
        self.last_site: tuple[object, int, Site | None] = (None, 0, None)

    def explain(self, args: Args, kwargs: Kwargs) -> Explanation:
        from .explain import explain

        return explain(self, args, kwargs)

    def entries(self) -> list[EntryInfo]:
        stores, now = self.stores.live(), perf_counter()
        return [
            EntryInfo(store.scope, describe(e.tokens, e.objects), e.hits, max(now - e.born, 0.0))
            for store in stores
            for e in store.entries()
        ]

    def sizes(self) -> list[int]:
        return [len(store) for store in self.stores.live()]

    def clear(self) -> None:
        self.stores.clear(EvictionCause.CLEARED)
        forget_unused()

    def release(self) -> None:
        self.stores.clear(EvictionCause.COLLECTED)
        super().release()

    def call(self, args: Args, kwargs: Kwargs) -> Any:
        keyed_args, keyed_kwargs, ip, context = args, kwargs, None, None
        if kwargs or len(args) > self.arguments.plain_count:
            keyed_args, keyed_kwargs, ip, context = self.arguments.split(args, kwargs)
        site = self.site(ip, context)
        if not isinstance(site, Site):
            return self.skip(site, args, kwargs)
        key = self.key(args, kwargs, keyed_args, keyed_kwargs)
        if not isinstance(key, Key):
            return self.skip(key, args, kwargs)

        result = site.store.get(key)
        if result is MISSING:
            return self._miss(site, key, args, kwargs)
        self.count_hit(key)
        return result

    def site(self, ip: Handle | None = None, context: Handle | None = None) -> Site | Bypass:
        when, thread, last = self.last_site
        now = epoch[0]
        if last and when is now and thread == get_ident() and ip is None and context is None:
            return last
        found = locate(self.options.scope, self.options.binding, ip, context)
        if isinstance(found, Bypass):
            return found
        home, is_stable = found
        site = self.site_at(home)
        if site and is_stable:
            self.last_site = now, get_ident(), site
        return site or _ENDED

    def stable_place(self) -> tuple[Place, Handle, bool] | None:
        """For the accelerator: where this thread's calls go, if that holds for the epoch.

        With it come the context, and whether an entry there may hold Values.
        """
        declared = self.options.scope
        found = locate(declared, self.options.binding, None, None)
        if isinstance(found, Bypass) or not found[1]:
            return None
        home = found[0]
        scope = self.scope_at(home)
        return (home, scope, home.frees), scope.context, declared == scope.kind == "insertion_point"

    def scope_at(self, home: Scope) -> Scope:
        return home.module(self.lasting) if self.options.scope == "module" else home

    def site_at(self, home: Scope) -> Site | None:
        """None if `home` has closed."""
        scope = self.scope_at(home)
        store = self.stores.open(scope)
        return None if home.closed else Site(home, scope, home.frees, store)

    def key(
        self,
        args: Args,
        kwargs: Kwargs,
        keyed_args: Args,
        keyed_kwargs: Kwargs,
        before: Key | None = None,
    ) -> Key | Bypass:
        stand_in = self.options.key
        try:
            if stand_in:
                keyed_args, keyed_kwargs = (stand_in(*args, **kwargs),), {}
            return self.keyer.key(keyed_args, keyed_kwargs, before)
        except Unkeyable as error:
            return Bypass(BypassReason.UNKEYABLE, f"{self.label(error.position)} {error}")
        except Exception as error:
            return Bypass(BypassReason.UNKEYABLE, f"key= raised {type(error).__name__}")

    def preview(self, args: Args, kwargs: Kwargs, context: Handle | None) -> Key | Bypass:
        """The key that a call in `context` would have."""
        return self.key(args, kwargs, *self.arguments.split(args, kwargs)[:2])

    def label(self, position: int | str) -> str:
        return "the result of key=" if self.options.key else self.arguments.label(position)

    def skip(self, bypass: Bypass, args: Args, kwargs: Kwargs) -> Any:
        self.metrics.count_bypass(bypass)
        return self._run(args, kwargs)

    def _run(self, args: Args, kwargs: Kwargs) -> Any:
        start = perf_counter()
        try:
            return self.function(*args, **kwargs)
        finally:
            seconds = perf_counter() - start
            self.counters.body_seconds += seconds

    def _miss(self, site: Site, key: Key, args: Args, kwargs: Kwargs) -> Any:
        if misfit := _admission.check_key(key, site.scope):
            return self.skip(misfit, args, kwargs)
        bypass = None
        try:
            result = self._run(args, kwargs)
            bypass = self._keep(site, key, result, args, kwargs)
            return result
        finally:
            self.count(key, bypass)

    def finish(self, place: Place, store: Store, entry: Entry, args: Args, kwargs: Kwargs) -> None:
        """Take over a miss whose body the accelerator has run."""
        key, bypass = Key.restore(self.keyer, entry.tokens, entry.objects), None
        try:
            bypass = self._keep(Site(*place, store), key, entry.result, args, kwargs)
        finally:
            self.count(key, bypass)

    def _keep(self, site: Site, key: Key, result: Any, args: Args, kwargs: Kwargs) -> Bypass | None:
        split = self.arguments.split(args, kwargs)
        if site.store.closed:
            # The result is as new as the edit, but a Value among the arguments may be gone.
            may_be_stale = site.home.frees != site.frees and key.holds_ir()
            if may_be_stale or not (renewed := self.site_at(site.home)):
                return _ENDED
            site = renewed
        if key.can_change or self.options.key:
            after = self.key(args, kwargs, split.args, split.kwargs, before=key)
            if not isinstance(after, Key) or not key.is_same(after):
                return _CHANGED
            key = after
        name, declared = self.metrics.name, self.options.scope
        bypass = _admission.check_result(result, key, site.scope, declared, name)
        if bypass or self.options.maxsize == 0:
            return bypass
        arguments = (*split.args, *split.kwargs.values())
        return site.store.put(key, result, arguments, _admission.owners_of_ir(key, site.scope))

    def count_hit(self, key: Key) -> None:
        self.counters.hits += 1
        if listeners:
            self._announce("hit", key)

    def count(self, key: Key, bypass: Bypass | None) -> None:
        """Count a call whose body has run."""
        if bypass:
            self.metrics.count_bypass(bypass)
            return
        self.counters.misses += 1
        if listeners:
            self._announce("miss", key)

    def _announce(self, kind: Outcome, key: Key) -> None:
        publish_call(CallEvent(self.metrics.name, kind, describe(key.tokens, key.objects)))
