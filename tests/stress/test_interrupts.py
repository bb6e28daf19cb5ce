"""Ctrl-C, a timeout or the recursion limit may stop any step, and the program may then go on."""

import gc
import sys
import weakref

import cachetools
import pytest
from interrupts import check_that_edits_are_heard
from support import ROOT, Thing, building, constant, new_context, python

from ircache import cached_ir, lru_cache_ir, ttl_cache_ir


@pytest.mark.parametrize("step", ["call", "edit", "leave", "free"])
def test_an_interrupt_leaves_nothing_stale_kept_or_locked(step):
    places = int(python(ROOT / "tests/stress/interrupts.py", step).stdout)
    assert places > 10


def near_the_limit(action):
    """Give the outcome of `action` with ever less of the recursion limit left."""

    def descend(depth):
        return descend(depth - 1) if depth else action()

    for depth in range(sys.getrecursionlimit() - 150, sys.getrecursionlimit()):
        try:
            yield descend(depth)
        except RecursionError:
            yield RecursionError


def test_an_edit_at_the_recursion_limit(cache):
    cached, context, outcomes = cache()(constant), new_context(), set()
    with building(context):
        ops = [cached(1).owner]
        for outcome in near_the_limit(lambda: ops[-1].erase()):
            outcomes.add(outcome)
            check_that_edits_are_heard(cached)
            ops.append(cached(1).owner)
        ops.clear()
    assert outcomes == {None, RecursionError}
    reference = weakref.ref(context)
    del context
    gc.collect()
    assert reference() is None


def test_a_hit_at_the_recursion_limit():
    def shape(last=5):
        return ((2, (3, (4, (5, (6, last))))), 1)

    cached = lru_cache_ir(lambda shape: Thing())
    first = cached(shape())
    outcomes = set(near_the_limit(lambda: cached(shape())))
    assert {first, RecursionError} <= outcomes and cached(shape()) is first
    # A call that has too few frames left to make its key runs the body, and stores nothing.
    stats = cached.cache_stats()
    assert len(outcomes) - 2 <= stats.bypasses.get("unkeyable", 0)
    assert (stats.misses, stats.size) == (1, 1)


def test_a_broken_timer_fails_no_edit(module):
    times = [0]
    cached = ttl_cache_ir(timer=lambda: times[0])(constant)
    op = cached(1).owner
    times.clear()
    op.erase()
    assert cached.cache_stats().size == 0 and not list(module.body)


def test_a_policy_that_fails_is_replaced():
    cached = cached_ir(lambda: cachetools.LRUCache(9, getsizeof=len))(lambda result: result)
    cached("a")
    with pytest.raises(TypeError, match="has no len"):
        cached(1)
    cached("b")
    cached("b")
    stats = cached.cache_stats()
    assert (stats.hits, stats.size, dict(stats.evictions)) == (1, 1, {"invalidated": 1})
