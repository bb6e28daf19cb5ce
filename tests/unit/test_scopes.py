"""Who shares an entry, and when it ends."""

import collections
import contextlib
import gc
import threading
import weakref

import pytest
from support import (
    Scalar,
    Thing,
    building,
    constant,
    counts,
    declare,
    function,
    i32,
    in_threads,
    ir,
    new_context,
    ops,
    region,
    submodule,
    value_of,
)

from ircache import lru_cache_ir


def test_a_value_stays_in_its_region(cache):
    cached = cache()(constant)
    with building() as module:
        outer = cached(1)
        with ir.InsertionPoint(region()):
            first = cached(1)
            assert cached(1) is first
            cached(2)
        with ir.InsertionPoint(region()):
            sibling = cached(1)
        with ir.InsertionPoint((other := ir.Module.create()).body):
            elsewhere = cached(1)
        with building():
            cached(1)
        assert cached(1) is outer
        cached(2)
        assert len({outer, first, sibling, elsewhere}) == 4
        assert module.operation.verify() and other.operation.verify()
    assert counts(cached) == (2, 7, 0)
    assert cached.cache_info().currsize == 0


def test_maxsize_bounds_each_scope(module, cache):
    cached = cache(2)(constant)
    outer = cached(0)
    with ir.InsertionPoint(region()):
        for n in range(10):
            cached(n)
        assert cached.cache_info().currsize == 3
    assert cached(0) is outer


def test_entries_end_at_the_outermost_exit(module):
    cached, ip = lru_cache_ir(constant), ir.InsertionPoint(region())
    with ip:
        with ip:
            first = cached(1)
        with ir.Location.name("elsewhere"), module.context:
            assert cached(1) is first
    with ip:
        assert cached(1) is not first


def test_entries_end_when_the_block_raises(module):
    cached = lru_cache_ir(constant)
    with pytest.raises(ZeroDivisionError), ir.InsertionPoint(region()):
        cached(1), 1 / 0
    assert cached.cache_stats().evictions == {"scope_closed": 1}


def test_a_nested_context_hides_the_insertion_point(module):
    cached = lru_cache_ir(i32)
    outer = cached()
    with new_context() as inner:
        assert cached().context is inner
        with module.context:
            assert cached().context is module.context
            assert [entry.scope for entry in cached.cache_entries()][-1] == "context"
    assert cached() is outer


def test_a_location_or_an_insertion_point_sets_the_context():
    cached = lru_cache_ir(scope="context")(i32)
    first, second = new_context(), new_context()
    with ir.Location.unknown(second):
        module = ir.Module.create()
        kind = cached()
    with first:
        assert cached().context is first
        with ir.InsertionPoint(module.body):
            assert cached() is kind


def test_with_nothing_active_the_scope_is_the_process():
    cached = lru_cache_ir(lambda n: [n])
    assert cached(1) is cached(1)
    assert [entry.scope for entry in cached.cache_entries()] == ["process"]


def test_a_scope_too_wide_for_the_key_or_result_skips_the_cache():
    context = new_context()
    kind = ir.IntegerType.get_signless(32, context)
    for cached, args in [(lru_cache_ir(lambda t: 1), [kind]), (lru_cache_ir(lambda: [kind]), [])]:
        cached(*args)
        with new_context():
            cached(*args)
        assert cached.cache_stats().bypasses == {"scope_too_wide": 2}

    detached = lru_cache_ir(constant)
    with context, ir.Location.unknown():
        assert detached(1) is not detached(1)

    type_of = lru_cache_ir(scope="context")(lambda value: value.type)
    with building(context):
        assert type_of(constant(1)) == kind
    assert type_of.cache_stats().bypasses == {"scope_too_wide": 1}


@pytest.mark.parametrize("scope", ["context", "module"])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda v: v,
        lambda v: {"a": [(v,)]},
        Scalar,
        lambda v: collections.deque([v]),
        lambda v: v.owner,
        lambda v: v.owner.results,
    ],
)
def test_a_result_that_the_declared_scope_cannot_hold(module, scope, wrap):
    cached = lru_cache_ir(scope=scope, name="mine")(lambda: wrap(constant(1)))
    with pytest.raises(TypeError, match=r"mine.*scope='insertion_point'"):
        cached()
    assert counts(cached) == (0, 1, 0)


def test_a_symbol_op_needs_the_module_scope(module):
    with pytest.raises(TypeError, match="use scope='module'"):
        lru_cache_ir(scope="context")(declare)("f")


def test_the_module_scope_is_the_nearest_module(cache):
    cached = cache(scope="module")(lambda: (Thing(),))
    with building() as module:
        with function("f"):
            top = cached()
        with function("g"), ir.InsertionPoint(region()):
            assert cached() is top
        inner = []
        for kind in ("builtin.module", "gpu.module"):
            with ir.InsertionPoint.at_block_begin(submodule(kind, kind)):
                inner.append(cached())
                with function("f"):
                    assert cached() is inner[-1]
        assert len({top, *inner}) == 3 and cached() is top
    assert cached.cache_info().currsize == 0
    with building(module.context):
        assert cached() is not top


def test_a_symbol_is_declared_once_a_module(module):
    @lru_cache_ir(scope="module")
    def runtime(name):
        with ir.InsertionPoint(module.body):
            op = declare(name, visibility="public")
            op.attributes["sym_visibility"] = ir.StringAttr.get("private")
            return op

    for name in "fg":
        with function(name):
            runtime("print")
            ir.InsertionPoint.current.block.owner.attributes["test.new"] = ir.UnitAttr.get()
    assert module.operation.verify() and counts(runtime) == (1, 1, 0)


@pytest.mark.parametrize("root", ["module", "detached op"])
def test_a_short_lived_module_passes_nothing_to_the_next(module, root):
    cached = lru_cache_ir(scope="module")(lambda: Thing())
    seen = []
    for _ in range(20):
        other = ir.Module.create() if root == "module" else module.operation.clone(False)
        with ir.InsertionPoint(other.operation.regions[0].blocks[0]):
            seen.append(cached())
        del other
    assert len(set(seen)) == 20


@pytest.mark.parametrize("by_name", [True, False])
def test_an_explicit_insertion_point_chooses_the_scope(module, by_name):
    cached = lru_cache_ir(lambda n, ip=None: constant(n, ip=ip))
    call = (lambda ip: cached(1, ip=ip)) if by_name else (lambda ip: cached(1, ip))
    left, right = ir.InsertionPoint(region()), ir.InsertionPoint(region())
    ambient, first = cached(1), call(left)
    assert call(left) is first and len({ambient, first, call(right)}) == 3
    assert call(ir.InsertionPoint.current) is ambient
    with left:
        assert cached(1) is first
    assert module.operation.verify()


def test_an_explicit_context_chooses_the_scope():
    cached = lru_cache_ir(lambda width, context=None: ir.IntegerType.get_signless(width, context))
    first, second = new_context(), new_context()
    kind = cached(8, context=first)
    with second:
        assert cached(8, first) is kind
        assert cached(8).context is second
    with first:
        assert cached(8) is kind


def test_other_values_under_those_names_are_ordinary(module):
    cached = lru_cache_ir(lambda ip=None, rest=None, context=None: (ip, rest, context))
    assert cached(ir.InsertionPoint.current, "a")[1] == "a"
    assert cached("a") == ("a", None, None)
    assert cached(context="x") is cached(context="x") is not cached(context="y")


def test_a_reused_op_keeps_its_first_location(module):
    cached = lru_cache_ir(constant)
    with ir.Location.name("first"):
        cached(1)
    with ir.Location.name("second"):
        assert "first" in str(cached(1).owner.location)


def alive(references):
    return sum(reference() is not None for reference in references)


@pytest.fixture
def no_automatic_gc():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_no_module_and_few_contexts_are_retained(cache, no_automatic_gc):
    kind = cache(scope="context")(i32)
    values = cache()(lambda t, ip=None: constant(1, ip=ip))
    symbols = cache(scope="module")(declare)
    modules, contexts = [], []
    for _ in range(12):
        with building() as module:
            values(kind()), symbols("f"), values(kind(), ip=ir.InsertionPoint(module.body))
        modules.append(weakref.ref(module))
        contexts.append(weakref.ref(module.context))
        del module
    assert alive(modules) == 0 and kind.cache_info().currsize == 3
    gc.collect()
    assert alive(contexts) == 0


def test_results_are_released_with_their_scope_and_not_by_the_collector(cache, no_automatic_gc):
    cached = cache()(lambda n: Thing())
    with building():
        results = [cached(n) for n in range(5)]
        references = list(map(weakref.ref, results))
        del results
    assert alive(references) == 0


@pytest.mark.parametrize("where", ["context scope", "explicit ip", "no context"])
def test_a_builder_as_self_does_not_keep_its_ir_alive(cache, where):
    class Builder:
        @cache(scope="context" if where == "context scope" else "insertion_point")
        def width(self, ip=None):
            return 32

    with contextlib.nullcontext() if where == "no context" else new_context() as context:
        builder = Builder()
        builder.module = ir.Module.create(ir.Location.unknown(context or new_context()))
        builder.ip = ir.InsertionPoint(builder.module.body) if where == "explicit ip" else None
        builder.width(builder.ip), builder.width(builder.ip)
        module = weakref.ref(builder.module)
        del builder
        gc.collect()
        assert module() is None and counts(Builder.width) == (1, 1, 0)
        assert Builder.width.cache_stats().evictions == {"collected": 1}


def test_a_wrapped_handle_of_another_context_is_not_kept(module):
    class Spec(Scalar):
        __eq__, __hash__ = object.__eq__, object.__hash__

    with building() as _other:
        value, kind = constant(1), i32()
    result, key = lru_cache_ir(lambda: Scalar(value)), lru_cache_ir(lambda spec: 0)
    result(), key(Spec(kind))
    assert counts(key) == counts(result) == (0, 0, 1)


def test_explicit_contexts_are_bounded_too(no_automatic_gc):
    cached = lru_cache_ir(lambda context: ir.F32Type.get(context))
    for _ in range(12):
        cached(new_context())
    assert cached.cache_info().currsize <= 3


def test_an_abandoned_insertion_point_lets_its_module_go():
    cached = lru_cache_ir(constant)
    with new_context(), ir.Location.unknown():
        modules = []
        for _ in range(5):
            module = ir.Module.create()
            cached(1, ip=ir.InsertionPoint(module.body))
            modules.append(weakref.ref(module))
        del module
        assert alive(modules) <= 2
        gc.collect()
        assert alive(modules) == 0
        assert cached.cache_stats().evictions == {"scope_closed": 5}


def test_a_current_context_keeps_its_entries_through_a_collection(module):
    cached = lru_cache_ir(scope="context")(i32)
    kind = cached()
    for _ in range(6):
        with new_context():
            cached()
            gc.collect()
    assert cached() is kind


def test_a_context_may_be_left_and_entered_again(no_automatic_gc):
    cached, context = lru_cache_ir(i32), new_context()
    for _ in range(5):
        with context:
            cached()
    assert counts(cached) == (4, 1, 0)


def test_a_context_left_with_no_entries_is_let_go_and_pushes_no_other_out(no_automatic_gc):
    thing, op = lru_cache_ir(scope="context")(Thing), lru_cache_ir(constant)
    with new_context() as kept:
        first = thing()
    live = ir.Context._get_live_count()
    for _ in range(10):
        with building():
            op(1)
        assert ir.Context._get_live_count() == live
    with kept:
        assert thing() is first


def test_threads_each_in_its_own_context(cache):
    values, kinds = cache()(constant), cache(scope="context")(i32)
    count, barrier = 8, threading.Barrier(8, timeout=120)

    def build(_):
        with building() as module:
            for round_ in range(200):
                if round_ == 100:
                    barrier.wait()
                    gc.collect()
                assert value_of(values(round_ % 10)) == round_ % 10
                assert kinds().context is module.context
            assert len(ops(module, "arith.constant")) == 10

    in_threads(build, count)
    assert counts(values) == (190 * count, 10 * count, 0)
    assert counts(kinds) == (199 * count, count, 0)
