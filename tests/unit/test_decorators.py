"""Spellings and options."""

import gc
import inspect
import math
import weakref
from datetime import datetime, timedelta

import cachetools
import pytest
from support import Thing, constant, counts, i32, ir, ops

import ircache
from ircache import cached_ir, lru_cache_ir, ttl_cache_ir, weak_cache_ir


@pytest.mark.parametrize(
    "decorator",
    [
        lru_cache_ir,
        ttl_cache_ir,
        weak_cache_ir,
        lru_cache_ir(),
        lru_cache_ir(None),
        lru_cache_ir(4, False),
        lru_cache_ir(ir),
        lru_cache_ir(ir, maxsize=128, typed=False),
        lru_cache_ir(ir, 128, False),
        lru_cache_ir(ir=ir),
        lru_cache_ir(maxsize=10**30),
        ttl_cache_ir(None, math.inf),
        weak_cache_ir(weak="values"),
        cached_ir(lambda: cachetools.FIFOCache(4)),
    ],
)
def test_spelling(module, decorator):
    cached = decorator(constant)
    assert cached(1) is cached(1)
    assert len(ops(module, "arith.constant")) == 1


def test_every_kind_of_method_in_either_order(module, cache):
    class Builder:
        @cache()
        def method(self, n):
            return constant(n)

        @staticmethod
        @cache()
        def static(n):
            return constant(n)

        @cache()
        @staticmethod
        def static_inside(n):
            return constant(n)

        @classmethod
        @cache()
        def of_class(cls, n):
            return constant(n)

        @cache()
        @classmethod
        def of_class_inside(cls, n):
            return constant(n)

        @property
        @cache()
        def zero(self):
            return constant(0)

        @cache()
        @property
        def zero_inside(self):
            return constant(0)

    one, other = Builder(), Builder()
    assert one.method(1) is Builder.method(one, 1) is not other.method(1)
    assert one.method.cache_info().hits == 1
    for name in ("static", "static_inside", "of_class", "of_class_inside"):
        assert getattr(one, name)(1) is getattr(Builder, name)(1)
    assert one.zero is one.zero is not other.zero
    assert one.zero_inside is one.zero_inside


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: lru_cache_ir("8"), TypeError, "maxsize must be an int or None"),
        (lambda: lru_cache_ir(1.5), TypeError, "maxsize"),
        (lambda: lru_cache_ir(typed="yes"), TypeError, "typed"),
        (lambda: lru_cache_ir(scope="block"), ValueError, "scope.*'insertion_point', 'module'"),
        (lambda: lru_cache_ir(ir=math), TypeError, "ir must be"),
        (lambda: lru_cache_ir(math), TypeError, "ir must be"),
        (lambda: lru_cache_ir(ir, ir=ir), TypeError, "twice"),
        (lambda: lru_cache_ir(key=1), TypeError, "key"),
        (lambda: lru_cache_ir(key=id, ignore=("loc",)), ValueError, "key or ignore"),
        (lambda: lru_cache_ir(ignore="loc"), TypeError, r"\('loc',\)"),
        (lambda: lru_cache_ir(ignore=("lo",))(constant), ValueError, "'lo'.*'value', 'loc'"),
        (lambda: lru_cache_ir(hasher="md5"), ValueError, "hasher.*'xxh3'"),
        (lambda: lru_cache_ir(name=3), TypeError, "name"),
        (lambda: lru_cache_ir(on_evict=3), TypeError, "on_evict"),
        (lambda: lru_cache_ir(scopes="module"), TypeError, "scopes"),
        (lambda: lru_cache_ir()(3), TypeError, "callable"),
        (lambda: ttl_cache_ir(ttl=0), ValueError, "ttl"),
        (lambda: ttl_cache_ir(ttl=math.nan), ValueError, "ttl"),
        (lambda: ttl_cache_ir(ttl=timedelta(0)), ValueError, "ttl"),
        (lambda: lru_cache_ir(depends_on="FLAG"), TypeError, "depends_on"),
        (lambda: lru_cache_ir(store=dict), TypeError, "lru_cache_ir.*store"),
        (lambda: ttl_cache_ir(ttl=None), TypeError, "ttl"),
        (lambda: ttl_cache_ir(ttl="5"), TypeError, "ttl"),
        (lambda: ttl_cache_ir(timer=0), TypeError, "timer"),
        (lambda: weak_cache_ir(weak="both"), ValueError, "weak.*'keys', 'values'"),
        (lambda: cached_ir(cachetools.LRUCache(1)), TypeError, "factory"),
        (lambda: cached_ir(cachetools.LRUCache), TypeError, "factory"),
        (lambda: cached_ir(dict), TypeError, "factory.*dict"),
        (lambda: cached_ir(lambda one=cachetools.LRUCache(1): one), ValueError, "its own"),  # noqa: B008
    ],
)
def test_bad_option(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("decorator", [lru_cache_ir, ttl_cache_ir, weak_cache_ir, cached_ir])
def test_options_are_spelled_out(decorator):
    parameters = inspect.signature(decorator).parameters
    for name in ("scope", "ir", "key", "ignore", "depends_on", "hasher", "name", "on_evict"):
        assert parameters[name].kind is inspect.Parameter.KEYWORD_ONLY


def test_generator_and_coroutine_functions_are_refused():
    def generator():
        yield

    async def coroutine():
        pass

    async def async_generator():
        yield

    for function in (generator, coroutine, async_generator):
        with pytest.raises(TypeError, match="only once"):
            lru_cache_ir(function)


def test_one_shot_results_are_never_served_twice(module, cache):
    bare, nested = cache()(lambda: iter([1])), cache()(lambda: (0, (n for n in [1])))
    assert list(bare()) == list(bare()) == list(nested()[1]) == list(nested()[1]) == [1]
    assert bare.cache_stats().bypasses == {"one_shot": 2}


def test_a_detached_op_is_never_served_twice(module):
    detached = lru_cache_ir(lambda: ir.Operation.create("test.op", ip=False))
    for op in [detached(), detached()]:
        ir.InsertionPoint.current.insert(op)
    assert len(ops(module, "test.op")) == 2


def test_key_stands_in_for_the_arguments(module, cache):
    cached = cache(key=lambda n, note: n)(lambda n, note: constant(n))
    assert cached(1, "a") is cached(1, note="b") is not cached(2, "a")


def test_a_key_function_that_raises_skips_the_cache():
    cached = lru_cache_ir(key=lambda n: 1 / n)(lambda n: n)
    assert cached(0) == 0
    assert "ZeroDivisionError" in str(cached.cache_explain(0))


@pytest.mark.parametrize(
    ("ttl", "clock"),
    [(10, int), (timedelta(seconds=10), float), (timedelta(seconds=10), datetime.fromtimestamp)],
)
def test_ttl_expires_by_the_timer(module, ttl, clock):
    now = [0]
    cached = ttl_cache_ir(ttl=ttl, timer=lambda: clock(now[0]))(constant)
    first = cached(1)
    now[0] = 9
    assert cached(1) is first
    now[0] = 10
    assert cached(1) is not first
    assert cached.cache_stats().evictions == {"expired": 1}


def test_weak_keys_do_not_keep_self_alive(module):
    class Builder:
        @weak_cache_ir
        def zero(self, kind):
            return constant(0)

    builder = Builder()
    assert builder.zero(i32()) is builder.zero(i32())
    reference = weakref.ref(builder)
    del builder
    assert reference() is None
    assert Builder.zero.cache_stats().evictions == {"collected": 1}


def test_weak_keys_never_confuse_objects_at_one_address():
    cached = weak_cache_ir(lambda thing: thing.n)
    for n in range(50):
        thing = Thing()
        thing.n = n
        assert cached(thing) == n
        del thing


def test_weak_values_end_with_the_result():
    cached = weak_cache_ir(weak="values")(lambda: Thing())
    thing = cached()
    assert cached() is thing
    del thing
    assert cached.cache_stats().evictions == {"collected": 1}


@pytest.mark.parametrize("weak", ["keys", "values"])
def test_handles_are_held_even_if_they_take_weak_references(module, weak):
    class Value(ir.Value):
        pass

    cached, value = weak_cache_ir(weak=weak)(lambda v: Value(v)), constant(1)
    cached(Value(value))
    gc.collect()
    cached(Value(value))
    assert counts(cached) == (1, 1, 0)


def test_a_dropped_function_is_freed_with_its_entries(module, cache):
    causes = []
    cached = cache(on_evict=lambda event: causes.append(event.cause))(lambda: (Thing(),))
    result, function = weakref.ref(cached()[0]), weakref.ref(cached)
    del cached
    assert function() is None and result() is None
    assert causes == ["collected"]


def test_a_function_that_its_own_entry_holds_is_freed(module, cache):
    cached = cache()(lambda function: [function])
    cached(cached)
    reference = weakref.ref(cached)
    del cached
    gc.collect()
    assert reference() is None


def test_the_public_names():
    assert all(hasattr(ircache, name) for name in ircache.__all__)
    assert {name for name in vars(ircache) if name[0] != "_"} - {"integrations"} == {
        *ircache.__all__
    }
