"""Every decorator, option and kind of inspection that 0.1.0 has."""

import gc

import cachetools
from iree.compiler import ir
from iree.compiler.dialects import arith

import ircache


class Shape:
    __hash__ = None

    def __init__(self, *sizes):
        self.sizes = sizes


class Builder:
    @ircache.weak_cache_ir(None, True, weak="keys", scope="context")
    def integer(self, width):
        return ir.IntegerType.get_signless(width)


def constant(number, loc=None):
    return arith.constant(ir.F32Type.get(), float(number))


now, evicted, events = [0], [], []
CACHES = {
    "bare": ircache.lru_cache_ir,
    "like CuTe's": ircache.lru_cache_ir(ir, maxsize=2, typed=False),
    "positional": ircache.lru_cache_ir(2, False, on_evict=evicted.append),
    "ignore": ircache.lru_cache_ir(ignore=("loc",), scope="insertion_point", ir=ir),
    "key": ircache.lru_cache_ir(key=lambda number, loc=None: abs(number), hasher="xxh3"),
    "ttl": ircache.ttl_cache_ir(8, 3, lambda: now[0]),
    "policy": ircache.cached_ir(lambda: cachetools.FIFOCache(3), typed=True),
}

with ir.Context() as context, ir.Location.unknown():
    for name, decorator in CACHES.items():
        cached = decorator(constant)
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            for number in (1, 1.0, 1, 0.0, -0.0, -1, 1):
                cached(number)
                now[0] += 1
            cached(1, loc="here")
            print(name, len(module.body.operations), cached.cache_info(), cached.cache_parameters())
            print(" ", [(entry.scope, entry.key, entry.hits) for entry in cached.cache_entries()])
            print(" ", cached.cache_explain(1, loc="here").outcome, cached.cache_explain(7).outcome)
            ircache.invalidate(context)
            print(" ", sorted(cached.cache_stats().evictions.items()))
    builder = Builder()
    print(builder.integer(8) is builder.integer(8), Builder.integer.cache_info())
    del builder
    gc.collect()
    print(Builder.integer.cache_stats().evictions[ircache.EvictionCause.COLLECTED])
print([(event.kind, str(event.cause), event.scope, event.key) for event in evicted[:2]])

rank = ircache.lru_cache_ir(name="rank")(lambda shape: len(shape.sizes))
with ircache.subscribe(events.append) as subscription:
    rank(Shape(2, 3))
    ircache.register_key(Shape, lambda shape: shape.sizes)
    rank(Shape(2, 3)), rank(Shape(2, 3))
    with ircache.disabled():
        rank(Shape(2, 3))
    subscription.unsubscribe()
print([(event.cache, event.kind, str(event.reason)) for event in events])
stats = rank.cache_stats()
print(stats.calls, stats.size, stats.scopes, stats.bypasses[ircache.BypassReason.UNKEYABLE])
print(rank in ircache.caches(), isinstance(rank, ircache.CachedFunction), rank.__wrapped__(Shape()))
ircache.clear_all()
print(rank.cache_info(), "rank" in str(ircache.report()))
