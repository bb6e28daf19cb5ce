"""Builders keep handles whose IR is gone. ircache must not read them, nor wait under its lock."""

import pytest
from support import ALLOWS_STALE_HANDLES, script

PRELUDE = """
    import dataclasses, ircache
    from support import *

    @dataclasses.dataclass
    class Tensor:
        value: object
        owner: object = None

    class Plain:
        def __init__(self):
            self.kept = []

    class Equal(Plain):
        __eq__ = lambda self, other: self.kept == other.kept
        __hash__ = lambda self: 1

    def record(eq):
        field = ("kept", list, dataclasses.field(default_factory=list))
        return dataclasses.make_dataclass("Record", [field], eq=eq)

    def run(builder, decorate, emit):
        def method(self, x, n):
            return emit(self, x, n)

        method = decorate(method)
        with new_context(), ir.Location.unknown():
            for kernel in range(6):
                module = ir.Module.create()
                with ir.InsertionPoint(module.body), function("f", i32()) as (x,):
                    for n in (1, 2, 1):
                        method(builder, x, n)
                        method.cache_explain(builder, x, n)
                        unused = mul(x, x)
                        builder.kept += [unused, unused.owner, unused.owner.results]
                    method.cache_entries()
                assert module.operation.verify()
                run_passes(module, "canonicalize")
        return method.cache_stats().calls
"""


@pytest.mark.skipif(
    not ALLOWS_STALE_HANDLES,
    reason="This binding fails on such programs without a cache too.",
)
@pytest.mark.parametrize("env", [{}, {"IRCACHE_CHECK": "1"}, {"IRCACHE_DISABLE": "1"}], ids=str)
def test_builders_and_results_that_hold_stale_handles(env):
    source = """
    bodies = [
        lambda self, x, n: add(x, constant(n)),
        lambda self, x, n: Tensor(add(x, constant(n)), self),
    ]
    calls = [
        run(cls(), decorate, body)
        for cls in (Plain, Equal, record(True), record(False))
        for decorate in (ircache.lru_cache_ir, ircache.weak_cache_ir)
        for body in [*bodies, lambda self, x, n: (constant(n), self.kept)]
    ]
    calls += [run(cls(), ircache.outline, bodies[0]) for cls in (Plain, record(True))]
    calls += [run(Plain(), ircache.outline, bodies[1])]
    print(set(calls), bool(str(ircache.report())))
    """
    assert script(PRELUDE + source, env=env) == "{18} True"


@pytest.mark.parametrize("policy", ["lru", "ttl", "weak_keys"])
def test_a_destructor_may_wait_for_a_thread_that_calls_a_cache(policy):
    source = f"""
        import gc, threading
        from support import POLICIES, i32, ir

        cached, stuck = POLICIES["{policy}"](1, scope="context")(lambda n: i32()), []

        def trace():
            with ir.Context():
                cached(1), cached(2)

        class Garbage:
            def __del__(self):
                if not stuck and threading.current_thread() is threading.main_thread():
                    other = threading.Thread(target=trace, daemon=True)
                    other.start()
                    other.join(20)
                    stuck.extend([1] * other.is_alive())

        for threshold in range(1, 80):
            gc.set_threshold(700)
            gc.collect(0)
            garbage = Garbage()
            garbage.cycle, garbage = garbage, None
            gc.set_threshold(threshold, 10**6, 10**6)
            trace()
        gc.collect()
        print(stuck, cached.cache_stats().calls)
    """
    assert script(source) == f"[] {4 * 79}"


@pytest.mark.parametrize("env", [{}, {"IRCACHE_DISABLE": "1"}], ids=str)
def test_a_pass_inside_the_with_block_of_an_erased_function(env):
    source = """
        import ircache
        from support import *
        with building() as module:
            other, kernel = ir.Module.create(), region()
            with ir.InsertionPoint(kernel), ir.InsertionPoint(region()):
                kernel.owner.operation.erase()
                run_passes(other, "cse")
                with ir.InsertionPoint(module.body):
                    ircache.lru_cache_ir(constant)(1), use().erase()
            print(len(module.body.operations))
    """
    assert script(source, env=env) == "1"
