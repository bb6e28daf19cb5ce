"""Check mode, on in-memory caches and `outline`."""

import dataclasses
import functools
import sys

import numpy as np
import pytest
from support import (
    Scalar,
    Thing,
    Wrapped,
    add,
    constant,
    declare,
    function,
    i32,
    ir,
    mul,
    ops,
    region,
    script,
    use,
    value_of,
)

import ircache
from ircache import CacheMismatch, checking, lru_cache_ir

state = Thing()


@dataclasses.dataclass
class Tensor:
    value: object
    shape: tuple = (1,)


def loop(inner):
    op = ir.Operation.create("test.loop", [i32()], regions=2)
    block = op.regions[0].blocks.append(i32())
    with ir.InsertionPoint(block):
        use(add(ir.Value(block.arguments[0]), inner()))
    return ir.Value(op.result)


def hoisted():
    return constant(5, ip=ir.InsertionPoint.at_block_begin(state.entry))


def closure():
    value = constant(1)
    return lambda: value


PURE = {
    "a Value": lambda x: mul(add(x, constant(1)), x),
    "an op": lambda x: use(x),
    "its argument": lambda x: x,
    "a region": lambda x: loop(lambda: constant(2)),
    "a hoisted constant": lambda x: loop(hoisted),
    "records": lambda x: {"a": [Tensor(add(x, x))], "b": Wrapped(constant(1)), "c": Scalar(x)},
    "results": lambda x: add(x, x).owner.results,
    "NaN": lambda x: (float("nan"), constant(float("nan"))),
    "new objects": lambda x: (Thing(), object(), np.ones(2), {1, 2}, i32(), ir.Location.current),
    "a closure": lambda x: closure(),
    "an unused op": lambda x: (constant(1), None)[1],
    "distinct attributes": lambda x: ir.Operation.create(
        "test.op", attributes={"id": ir.Attribute.parse("distinct[0]<unit>")}
    ),
}


@pytest.mark.parametrize("body", PURE)
def test_a_pure_body_passes_and_leaves_no_ir(module, body):
    cached = lru_cache_ir(PURE[body], pure=True)
    with function("f", i32()) as (x,):
        state.entry = ir.InsertionPoint.current.block
        first, count = cached(x), len(ops(module))
        with checking(), ir.Location.name("elsewhere"):
            assert cached(x) is first and cached(x) is first
        assert len(ops(module)) == count and cached.cache_info().hits == 2
    del state.entry


@pytest.mark.parametrize(
    ("body", "before", "after", "message"),
    [
        (lambda: state.x, 0.0, -0.0, "the result is now -0.0, and was 0.0"),
        (lambda: state.x, 1, True, "is now a bool, and was a int"),
        (lambda: {"k": [state.x]}, "a", "b", r"the result\['k'\]\[0\] is now 'b'"),
        (lambda: Tensor(None, (0,) * state.x), 1, 2, "now has 2 items, and had 1"),
        (lambda: np.full(2, state.x), 1, 2, "the data of the result"),
        (lambda: ir.IntegerType.get_signless(state.x), 8, 16, "is now i16, and was i8"),
        (lambda: constant(state.x), 0.0, -0.0, "'value' of 'arith.constant' is now -0"),
        (lambda: add(*[add(*[constant(state.x)] * 2)] * 2), 1, 2, "now 2 : i32, and was 1"),
        (lambda: Tensor(loop(lambda: constant(state.x))), 1, 2, "now 2 : i32, and was 1"),
        (lambda: state.x(constant(1), constant(1)), add, mul, "is now arith.muli"),
        (lambda: Wrapped(constant(1), state.x), True, False, "signed is now False"),
    ],
)
def test_a_body_that_reads_other_state_is_caught(module, cache, body, before, after, message):
    cached, state.x = cache(pure=True)(body), before
    first, count = cached(), len(ops(module))
    state.x = after
    with checking(), pytest.raises(CacheMismatch, match=message):
        cached()
    assert cached() is first and len(ops(module)) == count


def test_operands_from_outside_count_by_identity(module):
    cached, state.x = lru_cache_ir(lambda: add(state.x, state.x)), constant(1)
    cached()
    state.x = constant(1)
    with checking(), pytest.raises(CacheMismatch, match=r"operand 0 of 'arith.addi' is now"):
        cached()
    del state.x


def test_a_body_that_builds_somewhere_else_is_caught(module):
    cached, state.x = lru_cache_ir(lambda: constant(1, ip=state.x)), None
    cached()
    state.x = ir.InsertionPoint(region())
    with checking(), pytest.raises(CacheMismatch, match="built in another block"):
        cached()
    del state.x


def test_so_is_a_symbol_that_is_returned_by_name(module):
    cached = lru_cache_ir(scope="module")(lambda: (declare("f", [i32()] * state.x), "f")[1])
    state.x = 1
    cached()
    with checking():
        cached()
        state.x = 2
        with pytest.raises(CacheMismatch, match="function_type"):
            cached()
    assert len(ops(module, "func.func")) == 1


def test_the_message_names_the_cache_the_arguments_and_the_origin():
    cached, state.x = lru_cache_ir(name="scale")(lambda n, by: n * state.x), 1
    _, line = cached(3, by="a"), sys._getframe().f_lineno
    state.x = 2
    with checking(), pytest.raises(AssertionError) as error:
        cached(3, by="a")
    assert "scale(3, by='a')" in str(error.value) and f"{__file__}:{line}" in str(error.value)


@pytest.mark.parametrize("inner_size", [1, 128])
def test_nested_calls_raise_no_false_alarm(module, inner_size):
    inner = lru_cache_ir(inner_size)(constant)
    outer = lru_cache_ir(lambda: add(inner(1), loop(lambda: add(inner(2), inner(2)))), pure=True)
    with checking():
        first = outer()
        inner(3)
        count = len(ops(module))
        assert outer() is first and len(ops(module)) == count
        assert value_of(inner(1)) == 1
        assert outer() is first


def test_an_impure_inner_body_is_named(module):
    inner, state.x = lru_cache_ir(name="inner")(lambda: constant(state.x)), 1
    outer = lru_cache_ir(lambda: add(inner(), inner()))
    outer()
    state.x = 2
    with checking(), pytest.raises(CacheMismatch, match=r"^inner\(\)"):
        outer()


def test_recursion_stays_quick():
    fibonacci = lru_cache_ir(lambda n: n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2))
    with checking():
        assert fibonacci(40) == 102334155


def test_a_builder_is_left_no_erased_op(module):
    builder = Thing()
    builder.emitted = []

    @lru_cache_ir
    def emit(builder):
        builder.emitted.append(constant(1))
        return builder.emitted[-1]

    with checking():
        assert [emit(builder)] * 2 == [emit(builder), *builder.emitted]
    assert len(ops(module, "arith.constant")) == 1


def log(value):
    state.x.append(value)


@pytest.mark.parametrize("earlier", [0, 2000])
def test_a_global_list_is_left_no_erased_op(module, earlier):
    state.x = [None] * earlier
    cached = lru_cache_ir(lambda: state.x.append(constant(1)))
    with checking():
        cached(), cached()
    assert len(state.x) == earlier + 1 and len(ops(module, "arith.constant")) == 1
    del state.x


def test_a_symbol_that_the_program_keeps_is_not_defined_twice(module):
    state.x = []
    cached = lru_cache_ir(scope="module")(lambda: log(declare("puts")))
    with checking():
        cached(), cached()
    assert len(ops(module, "func.func")) == 1
    del state.x


def test_a_body_that_edits_is_not_run_again(module):
    @lru_cache_ir(scope="module", name="parses")
    def parses():
        module.body.append(ir.Operation.parse("module @library {}"))

    with checking():
        parses(), parses(), parses()
    assert len(module.body.operations) == 1 and "passed over 2 hits" in str(ircache.report())


def test_an_op_that_uses_the_result_is_compared(module):
    @lru_cache_ir(pure=True)
    def filled():
        use(constant(state.x), buffer := constant(0))
        return buffer

    state.x = 1
    with checking():
        use(constant(9), filled())
        filled()
        state.x = 2
        with pytest.raises(CacheMismatch, match="is now 2 : i32, and was 1"):
            filled()


def test_a_cached_object_may_have_been_given_a_dead_value():
    source = """
        import ircache
        from support import *
        with building() as module, ircache.checking():
            zero = ircache.lru_cache_ir(lambda: Scalar(constant(0)))
            variable, trial = zero(), ir.Module.create()
            with ir.InsertionPoint(trial.body):
                variable.value = [constant(n) for n in range(50)][25]
            del trial
            try:
                zero()
            except ircache.CacheMismatch as error:
                print(error)
    """
    assert "holds IR that is not in the module" in script(source)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: type("Vector", (), {"width": n}),
        lambda n: functools.partial(max, n),
        lambda n: lambda x=n: x,
        lambda n: np.array([constant(n)], dtype=object),
        lambda n: (ir.Attribute.parse("distinct[0]<unit>"), n),
    ],
)
def test_objects_that_each_run_makes_anew(module, make):
    cached, state.x = lru_cache_ir(lambda: make(state.x)), 1
    with checking():
        assert cached() is cached()
        state.x = 2
        with pytest.raises(CacheMismatch):
            cached()


def test_an_op_that_the_program_keeps_is_not_erased(module):
    state.x = []
    cached = lru_cache_ir(lambda: log(constant(1)))
    with checking():
        cached(), cached()
    assert list(map(value_of, state.x)) == [1, 1] and len(ops(module, "arith.constant")) == 2
    del state.x


def test_a_body_that_erases_gives_its_new_result(module):
    cached = lru_cache_ir(lambda: (use().erase(), constant(1))[1])
    with checking():
        assert value_of(cached()) == value_of(cached()) == 1


def test_outline(module):
    inner = ircache.outline(lambda x: mul(x, constant(state.x)))
    outer, state.x = ircache.outline(lambda x: Tensor(inner(inner(x)), state.shape)), 2
    state.shape = (1,)
    with function("f", i32()) as (x,), checking():
        outer(x), outer(x)
        state.shape = (2,)
        with pytest.raises(CacheMismatch, match="is now 2, and was 1"):
            outer(x)
        state.x = 3
        with pytest.raises(CacheMismatch, match="now 3 : i32, and was 2"):
            inner(x)
    assert len(ops(module, "func.func")) == 3 and module.operation.verify()


@pytest.mark.slow
def test_the_variable_covers_every_thread():
    source = """
        import concurrent.futures, itertools, ircache
        cached = ircache.lru_cache_ir(itertools.count().__next__)
        cached()
        print(type(concurrent.futures.ThreadPoolExecutor().submit(cached).exception()).__name__)
    """
    assert script(source, env={"IRCACHE_CHECK": " True "}) == "CacheMismatch"


@pytest.mark.parametrize("depth", [1, 2])
def test_a_use_of_the_result_inside_a_region_is_compared(module, depth):
    def fill(buffer, depth):
        if not depth:
            return use(buffer, constant(state.filler))
        with ir.InsertionPoint(region()):
            fill(buffer, depth - 1)

    @lru_cache_ir(pure=True)
    def table():
        fill(buffer := constant(0), depth)
        return buffer

    state.filler = 1
    with checking():
        table(), table()
        assert len(ops(module, "test.use")) == 1
        state.filler = 2
        with pytest.raises(CacheMismatch, match="is now 2 : i32, and was 1 : i32"):
            table()


def test_a_scalar_whose_eq_builds_ir_is_compared_by_its_parts(module):
    cached = lru_cache_ir(lambda: Scalar(state.number))
    state.number = 1
    with checking():
        assert cached() is cached() and not ops(module, "test.cmp")
        state.number = 2
        with pytest.raises(CacheMismatch, match="is now"):
            cached()


def test_the_dtype_of_an_array_is_compared():
    cached = lru_cache_ir(lambda: np.zeros(4, state.dtype))
    state.dtype = np.float32
    with checking():
        assert cached() is cached()
        state.dtype = np.int32
        with pytest.raises(CacheMismatch, match="the data of the result"):
            cached()
