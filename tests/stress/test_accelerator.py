"""What the C code must survive. These hold for the Python implementation too."""

import gc
import sys
import textwrap
import weakref

import pytest
from support import Thing, Wrapped, constant, i32, ir, python

import ircache
from ircache import lru_cache_ir, register_key
from ircache._memory.accelerator import IS_ACCELERATED


def test_no_reference_leaks_over_a_million_calls(module):
    class Registered:
        pass

    register_key(Registered, lambda obj: (1, text))
    thing, kind, value, text = Thing(), i32(), constant(1), "some text"
    arguments = [thing, kind, Wrapped(value), text, 2.5, (text, [thing]), Registered(), -0.0]
    results = [value, (kind, 1), thing, [value]]
    hits = lru_cache_ir(ignore=("loc",))(lambda x, loc=None, ip=None: value)
    misses = lru_cache_ir(2)(lambda x, n: results[n % 5])

    def work(rounds):
        for n in range(rounds):
            for argument in arguments:
                hits(argument, loc=thing, ip=None)
            try:
                misses(arguments[n % 8], n)
            except IndexError:
                hits(module)
        hits.cache_clear(), misses.cache_clear()
        gc.collect()
        watched = [*arguments, *results, hits, misses, module.context]
        return [sys.getrefcount(obj) for obj in watched], sys.getallocatedblocks()

    references, blocks = work(1000)
    rounds = 112_000 if IS_ACCELERATED else 8_000
    references_after, blocks_after = work(rounds)
    # The rarest path is taken in every fifth round, so a leak on any path is over this bound.
    assert references_after == references and blocks_after - blocks < rounds / 10
    assert hits.cache_stats().hits > 7 * rounds and misses.cache_stats().evictions["size"] > 0


def test_no_reference_leaks_as_scopes_open_and_close(module):
    thing, ip, unit = Thing(), ir.InsertionPoint(module.body), ir.UnitAttr.get()
    plain = lru_cache_ir(lambda x: x)
    told = lru_cache_ir(on_evict=id)(lambda x: x)
    in_module = lru_cache_ir(scope="module")(lambda x: x)

    def work(rounds):
        for _ in range(rounds):
            with ip:
                plain(thing), told(thing), in_module(thing)
                module.operation.attributes["test.edit"] = unit
                plain(thing)
        gc.collect()
        causes = list(ircache.EvictionCause)
        watched = [thing, ip, module, module.context, plain, plain._cache.stores, *causes]
        return [sys.getrefcount(obj) for obj in watched], sys.getallocatedblocks()

    references, blocks = work(1000)
    references_after, blocks_after = work(5000)
    assert references_after == references and blocks_after - blocks < 500
    evictions = plain.cache_stats().evictions
    assert evictions["invalidated"] == evictions["scope_closed"] == 6000


def test_no_reference_leaks_as_plain_scopes_open_and_close(module):
    thing, ip = Thing(), ir.InsertionPoint(module.body)
    plain, told = lru_cache_ir(lambda x: x), lru_cache_ir(on_evict=id)(lambda x: x)

    def work(rounds):
        for n in range(rounds):
            with ip, ir.Location.unknown():
                plain(thing), plain((1, (n,)))
                if n % 2:
                    told(thing)
        gc.collect()
        watched = [thing, ip, module.context, plain._cache.stores, plain._cache.metrics.cell]
        return [sys.getrefcount(obj) for obj in watched], sys.getallocatedblocks()

    references, blocks = work(1000)
    references_after, blocks_after = work(5000)
    assert references_after == references and blocks_after - blocks < 500
    assert plain.cache_stats().evictions == {"scope_closed": 12_000}
    assert told.cache_stats().evictions == {"scope_closed": 3000}


def test_a_builder_is_freed_when_its_insertion_point_was_entered_before_the_import():
    source = """
        import gc, importlib, sys, weakref
        ir = importlib.import_module(sys.argv[1])

        with ir.Context(), ir.Location.unknown():
            module = ir.Module.create()
            with ir.InsertionPoint(module.body):
                import ircache

                class Builder:
                    @ircache.lru_cache_ir
                    def width(self):
                        return 32

                builder = Builder()
                builder.module = module
                builder.width(), builder.width()
            reference, builder = weakref.ref(builder), None
            print(reference(), Builder.width.cache_info().hits)
    """
    assert python("-c", textwrap.dedent(source), ir.__name__).stdout == "None 1\n"


def test_a_destructor_may_reopen_the_scope_that_is_closing(module):
    class Result:
        def __del__(self):
            with ip:
                seen.append((value(1), value(1), results.cache_info().currsize))

    ip, seen = ir.InsertionPoint(module.body), []
    value, results = lru_cache_ir(constant), lru_cache_ir(lambda n: Result())
    value(0)
    with ip:
        first = value(1)
        results(1), results(2)
    assert [(a is b, a is first, size) for a, b, size in seen] == [(True, False, 0)] * 2
    assert value.cache_stats().evictions == {"scope_closed": 3}


@pytest.mark.parametrize("through", ["argument", "result", "closure"])
def test_cycles_through_the_cache_are_collected(through):
    def make():
        thing = Thing()
        body = {
            "argument": lambda x: 0,
            "result": lambda x: holder.pop(),
            "closure": lambda x: thing and 0,
        }[through]
        holder = [thing]
        thing.cached = lru_cache_ir(body)
        thing.cached(thing if through == "argument" else 0)
        assert thing.cached.cache_info().currsize == 1
        return weakref.ref(thing)

    reference = make()
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("action", ["clear", "invalidate", "register", "mutate", "fill"])
def test_reentry_while_a_key_is_made(module, action):
    class Hostile:
        pass

    def key(obj):
        if action == "clear":
            cached.cache_clear()
        elif action == "invalidate":
            ircache.invalidate()
        elif action == "register":
            register_key(Hostile, key)
        elif action == "mutate":
            items.clear()
            vars(wrapped).clear()
        else:
            [cached(n) for n in range(5)]
        return 0

    register_key(Hostile, key)
    cached = lru_cache_ir(2)(lambda *args: len(args))
    for _ in range(5):
        wrapped = Wrapped(constant(1), Hostile())
        wrapped.later = Thing()
        items = [Thing(), Hostile(), Thing()]
        assert cached(items, wrapped) == cached(wrapped, items) == 2
        assert cached.cache_entries() is not None and cached.cache_info().currsize <= 2


def test_an_interrupt_while_a_key_is_made_passes_through():
    class Slow:
        pass

    def interrupt(obj):
        raise KeyboardInterrupt

    register_key(Slow, interrupt)
    with pytest.raises(KeyboardInterrupt):
        lru_cache_ir(id)(Slow())


def test_more_classes_and_arguments_than_fit_the_fast_path():
    cached = lru_cache_ir(None)(lambda *args: Thing())
    things = [type("Many", (), {})() for _ in range(1500)]
    results = [cached(thing) for thing in things]
    assert results == [cached(thing) for thing in things]
    for count in range(120, 140):
        assert cached(*things[:count]) is cached(*things[:count])
    assert cached.cache_info().currsize == 1520


def test_runaway_recursion_is_an_error():
    cached = lru_cache_ir(lambda n: cached(n + 1))
    with pytest.raises(RecursionError):
        cached(0)
