"""Stats, entries, explanations and events."""

import dataclasses
import gc
import pickle
import sys
import threading
import weakref

import cachetools
import pytest
from support import (
    Thing,
    building,
    constant,
    counts,
    i32,
    in_threads,
    ir,
    new_context,
    ops,
    region,
    script,
)

import ircache
from ircache import cached_ir, lru_cache_ir


def causes(events):
    return [event.cause for event in events if event.kind == "eviction"]


def test_stats_survive_a_clear(module, cache):
    cached = cache(2, name="mine")(lambda x: constant(1))
    for x in (1, 1, 2, 3, module):
        cached(x)
    with ir.InsertionPoint(region()):
        cached(1)
        assert (cached.cache_stats().size, cached.cache_stats().scopes) == (3, 2)
    cached.cache_clear()
    stats = cached.cache_stats()
    assert (stats.name, stats.hits, stats.misses, stats.calls, stats.size) == ("mine", 1, 4, 6, 0)
    assert stats.bypasses == {"unkeyable": 1} and stats.bypasses["disabled"] == 0
    assert stats.evictions == {"size": 1, "scope_closed": 1, "cleared": 2}
    assert stats.body_seconds > 0 and pickle.loads(pickle.dumps(stats)) == stats
    with pytest.raises(dataclasses.FrozenInstanceError):
        stats.hits = 0


def test_the_default_name():
    assert lru_cache_ir(constant).cache_stats().name == "support.constant"


def test_entries(module, cache):
    cached = cache()(lambda *args, **kwargs: 0)
    cached(1, -0.0, (True,), mode=["a"]), cached(int), cached(int)
    assert [(entry.scope, entry.key, entry.hits) for entry in cached.cache_entries()] == [
        ("insertion_point", "(1, -0.0, (True,), mode=['a'])", 0),
        ("insertion_point", "(int)", 1),
    ]
    assert all(0 <= entry.age < 600 for entry in cached.cache_entries())


def test_descriptions_are_short_and_run_no_repr(module, events):
    class Loud:
        def __repr__(self):
            raise AssertionError

    huge = i32()
    for _ in range(40):
        huge = ir.TupleType.get_tuple([huge, huge])
    cached = lru_cache_ir(lambda *args: 0)
    for args in ([huge], ["x" * 500_000], [10**5000], [Loud()], [list(range(10**4))], range(999)):
        assert len(str(cached.cache_explain(*args))) < 500
        cached(*args)
    records = [*cached.cache_entries(), cached.cache_clear(), *events]
    assert cached.cache_stats().bypasses == {"unkeyable": 1}  # The list is over the budget.
    assert len(records) == 17 and all(len(repr(record)) < 400 for record in records)


def test_explain(module, cache):
    cached = cache()(lambda n, kind=None, loc=None: 0)
    assert str(cached.cache_explain(1)) == "miss: this insertion_point scope has no entries"
    cached(1, i32()), cached(7, None, 7)
    assert cached.cache_explain(1, i32()).outcome == "hit"
    assert str(cached.cache_explain(1.0, i32())) == (
        "miss: parameter 'n' is 1.0, but 1 in the nearest entry"
    )
    bypass = cached.cache_explain(1, loc=[module])
    assert str(bypass) == "bypass: parameter 'loc' holds a Module, which cannot be keyed"
    assert bypass.reason == "unkeyable"
    with ir.InsertionPoint(region()):
        assert "another scope" in str(cached.cache_explain(1, i32()))


@pytest.mark.parametrize("decorator", [lru_cache_ir(2), cached_ir(lambda: cachetools.LRUCache(2))])
def test_looking_changes_nothing(module, decorator, events):
    cached = decorator(constant)
    cached(1), cached(2)
    before = cached.cache_stats()
    cached.cache_explain(1), cached.cache_explain(3), cached.cache_entries(), ircache.report()
    assert cached.cache_stats() == before and len(events) == 2 and len(ops(module)) == 3
    cached(3)
    assert [entry.key for entry in cached.cache_entries()] == ["(2)", "(3)"]


@pytest.mark.parametrize(
    "factory",
    [
        lambda: cachetools.Cache(3),
        lambda: cachetools.FIFOCache(3),
        lambda: cachetools.LFUCache(3),
        lambda: cachetools.LRUCache(3),
        lambda: cachetools.RRCache(3),
        lambda: cachetools.TTLCache(3, 600),
        lambda: cachetools.TLRUCache(3, lambda key, value, now: now + 600),
    ],
)
def test_each_entry_leaves_once_under_every_cachetools_policy(factory):
    seen = []
    cached = cached_ir(factory, on_evict=seen.append)(constant)
    with building() as module:
        for n in range(5):
            cached(n)
        cached.cache_clear()
        cached(5)
        ircache.invalidate(module.context)
        cached(6)
    assert causes(seen) == ["size"] * 2 + ["cleared"] * 3 + ["invalidated", "scope_closed"]
    assert sorted(event.key for event in seen) == [f"({n})" for n in range(7)]


@pytest.mark.parametrize("lifetime", [5, 0])
def test_expiry_under_a_time_aware_policy(lifetime):
    now, seen = [0], []
    factory = lambda: cachetools.TLRUCache(9, lambda k, v, t: t + lifetime, lambda: now[0])  # noqa: E731
    cached = cached_ir(factory, on_evict=seen.append)(abs)
    cached(1), cached(2)
    now[0] = 5
    assert cached.cache_info().currsize == 0
    assert causes(seen) == ["expired"] * 2


def test_what_has_expired_by_the_end_of_its_scope_counts_as_expired():
    now = [0]
    cached = ircache.ttl_cache_ir(ttl=5, timer=lambda: now[0])(constant)
    with building():
        cached(1)
        now[0] = 5
        cached(2)
        now[0] = 10
    assert cached.cache_stats().evictions == {"expired": 2}


def test_explaining_in_a_new_context_pushes_none_out():
    cached = lru_cache_ir(lambda context: 0)
    contexts = [new_context() for _ in range(5)]
    gc.collect()
    for context in contexts[:3]:
        cached(context)
    assert [cached.cache_explain(context).outcome for context in contexts[2:]] == [
        "hit",
        "miss",
        "miss",
    ]
    assert cached.cache_stats().evictions == {}


def test_a_policy_may_weigh_results():
    cached = cached_ir(lambda: cachetools.LRUCache(10, getsizeof=len))(lambda n: "x" * n)
    assert [len(cached(n)) for n in (4, 5, 6, 11)] == [4, 5, 6, 11]
    stats = cached.cache_stats()
    assert (stats.size, stats.evictions, stats.bypasses) == (1, {"size": 2}, {"too_large": 1})


def test_subscribe(module):
    cached, seen = lru_cache_ir(1, name="mine")(lambda x: 0), []
    cached(0)
    gc.collect()
    with ircache.subscribe(seen.append):
        cached(0), cached(1), cached(module)
    cached(2)
    assert [(event.cache, event.kind) for event in seen] == [
        ("mine", kind) for kind in ("hit", "eviction", "miss", "bypass")
    ]
    assert (seen[1].hits, seen[3].reason) == (1, "unkeyable")


def test_a_listener_may_fail_call_the_cache_or_unsubscribe(caplog):
    cached, seen = lru_cache_ir(1, on_evict=lambda event: 1 / 0)(abs), []

    def once(event):
        seen.append(cached(-1))
        subscription.unsubscribe()

    subscription = ircache.subscribe(once)
    with ircache.subscribe(lambda event: cached.cache_info() and cached(-1)):
        assert cached(-1) == 1
    assert cached(-2) == 2
    assert seen == [1] and "ZeroDivisionError" in caplog.text


def test_listeners_run_outside_locks(cache):
    other, finished = cache()(abs), []

    def listener(event):
        thread = threading.Thread(target=lambda: finished.append(other(-1)), daemon=True)
        thread.start()
        thread.join(30)
        finished.append("joined")

    cached = cache(1, on_evict=listener)(lambda n: n)
    cached(1), cached(2)
    assert finished == [1, "joined"]


def test_counts_add_up_under_threads_and_collections(cache):
    evicted, things = [], [Thing() for _ in range(3)]
    cached = cache(4, on_evict=evicted.append)(lambda x, _: [x])
    unreported = cache(4)(lambda x: [x])

    def work(seed):
        for n in range(1500):
            cycle = Thing()
            cycle.me = cycle
            x = (n * seed) % 7
            assert cached(x, [cycle, sys.stdin.fileno, *things][n % 5]) == [x] == unreported(x)
            if n % 400 == 0:
                cached.cache_clear()

    thresholds = gc.get_threshold()
    gc.set_threshold(5)
    try:
        in_threads(work, 4)
    finally:
        gc.set_threshold(*thresholds)
    cached.cache_clear()
    assert sum(counts(cached)) == sum(counts(unreported)) == 6000
    assert len(evicted) == sum(cached.cache_stats().evictions.values()) > 0
    assert unreported.cache_info().currsize <= 4


def test_a_policy_that_calls_the_cache_is_survived():
    cached = cached_ir(lambda: cachetools.LRUCache(9, getsizeof=lambda result: cached(1)))(abs)
    assert cached(-2) == cached(-2) == 2
    assert cached.cache_stats().bypasses == {"reentrant": 1}


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_policy_runs_outside_the_lock_and_may_call_a_cache(is_warm):
    plain, other = lru_cache_ir(abs), lru_cache_ir(abs)
    sized = cached_ir(lambda: cachetools.LRUCache(9, getsizeof=plain))(abs)
    (plain if is_warm else other)(0)
    assert sized(-1) == 1
    stats = plain.cache_stats()
    assert not stats.bypasses and stats.size == is_warm + 1


def test_events_at_exit():
    source = """
        import ircache
        from support import i32, new_context
        show = lambda event: print(event.cause, cached.cache_info().currsize)
        cached = ircache.lru_cache_ir(on_evict=show)(i32)
        context = new_context()
        with context:
            cached()
    """
    assert script(source, env={"PYTHONMALLOC": "debug"}) == "scope_closed 0"


def test_events_hold_no_ir(events):
    cached = lru_cache_ir(lambda kind: constant(1))
    with building() as module:
        cached(i32())
        entries, context = cached.cache_entries(), weakref.ref(module.context)
    del module
    gc.collect()
    assert context() is None and "Type" in repr(entries) and causes(events) == ["scope_closed"]


def test_the_registry_keeps_no_cache_alive():
    cached = lru_cache_ir(abs)
    cached(1)
    assert cached in ircache.caches()
    ircache.clear_all()
    assert cached.cache_info() == (0, 0, 128, 0)
    reference = weakref.ref(cached)
    del cached
    assert reference() is None


def test_disabled(module, cache):
    cached = cache()(constant)
    first = cached(1)
    with ircache.disabled():
        with ircache.disabled():
            assert cached(1) is not first
        assert cached(1) is not first
    assert cached(1) is first
    assert cached.cache_stats().bypasses == {"disabled": 2}


@pytest.mark.parametrize(("value", "hits"), [("1", "0"), ("0", "1"), ("", "1")])
def test_disabled_by_the_environment(value, hits):
    source = "import ircache; f = ircache.lru_cache_ir(abs); f(1), f(1); print(f.cache_info().hits)"
    assert script(source, env={"IRCACHE_DISABLE": value}) == hits
