"""Threads that really run at once, on a free-threaded Python. With a GIL, they take turns."""

import gc
import sys
import sysconfig

import pytest
from support import building, constant, counts, in_threads, new_context, script, value_of

import ircache

THREADS, CALLS = 4, 3000


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs such a build")
def test_the_gil_stays_off():
    source = """
        import sys, ircache
        ircache.ttl_cache_ir(hasher="xxh3")(len)("long" * 1000)
        ircache.fingerprint("text"), str(ircache.report())
        print(sys._is_gil_enabled(), "ircache._memory._speedups" in sys.modules)
    """
    assert script(source) == "False False"
    assert not sys._is_gil_enabled(), "the other tests here would prove little"


def test_threads_share_a_full_cache(cache):
    cached = cache(8)(lambda n, shape: (n, sum(shape)))

    def work(thread):
        for call in range(CALLS):
            n = call * thread % 12
            assert cached(n, [n, 1]) == (n, n + 1)
            if call % 500 == thread:
                cached.cache_clear(), cached.cache_entries(), str(ircache.report())

    in_threads(work, THREADS)
    stats = cached.cache_stats()
    assert stats.calls == THREADS * CALLS and stats.hits and stats.size <= 8


def test_no_hit_goes_uncounted():
    cached = ircache.lru_cache_ir(abs)
    cached(-1)
    in_threads(lambda thread: [cached(-1) for _ in range(10 * CALLS)], THREADS)
    assert counts(cached) == (THREADS * 10 * CALLS, 1, 0)


def test_each_thread_builds_in_its_own_context():
    cached = ircache.lru_cache_ir(constant)
    # jaxlib crashes if two threads register dialects at once, also without ircache.
    contexts = {thread: new_context() for thread in range(1, THREADS + 1)}

    def work(thread):
        for _ in range(10):
            with building(contexts[thread]) as module:
                for n in [*range(20)] * 3:
                    assert value_of(cached(n)) == n
                assert len(module.body.operations) == 20
        gc.collect()

    in_threads(work, THREADS)
    assert counts(cached) == (THREADS * 400, THREADS * 200, 0) and not cached.cache_entries()


def test_threads_decorate_and_drop_functions_while_others_report():
    def work(thread):
        for n in range(200):
            assert ircache.lru_cache_ir(name="from a thread")(abs)(-n) == n
            if n % 20 == thread:
                ircache.caches(), ircache.report()

    in_threads(work, THREADS)
    (row,) = [row for row in ircache.report().to_dict()["caches"] if row["name"] == "from a thread"]
    assert row["misses"] == THREADS * 200
