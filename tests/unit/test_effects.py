"""A body is cached only if MLIR would merge two runs of it."""

import contextlib
import gc
import importlib
import weakref

import pytest
from support import (
    BINDING,
    PACKAGE,
    Thing,
    add,
    allocate,
    building,
    constant,
    counts,
    declare,
    function,
    i32,
    ir,
    load,
    new_context,
    ops,
    script,
    store,
    use,
)

import ircache
from ircache import lru_cache_ir
from ircache._ir import effects


def call(name="g"):
    callee = {"callee": ir.FlatSymbolRefAttr.get(name)}
    return ir.Operation.create("func.call", attributes=callee)


def branch(inner):
    """An `scf.if` whose two regions yield `inner()`."""
    ir.Context.current.get_dialect_descriptor("scf")
    flag = {"value": ir.BoolAttr.get(True)}
    true = ir.Operation.create("arith.constant", [ir.IntegerType.get_signless(1)], attributes=flag)
    op = ir.Operation.create("scf.if", [i32()], [true.result], regions=2)
    for each in op.regions:
        with ir.InsertionPoint(each.blocks.append()):
            ir.Operation.create("scf.yield", operands=[inner()])
    return ir.Value(op.result)


def raising(pointer):
    store(constant(1), pointer)
    raise KeyError


def catching(pointer):
    with contextlib.suppress(KeyError):
        lru_cache_ir(raising)(pointer)


def before_an_edit(pointer):
    store(constant(1), pointer)
    constant(2).owner.erase()


def inserted(pointer):
    ir.InsertionPoint.current.insert(ir.Operation.parse('"test.barrier"() : () -> ()'))


IMPURE = {
    "load": load,
    "store": lambda p: store(constant(1), p),
    "allocation": lambda p: allocate(),
    "call": lambda p: call(),
    "unregistered": lambda p: use(),
    "unused load": lambda p: (load(p), constant(1))[1],
    "load in a region": lambda p: branch(lambda: load(p)),
    "load in an inner cache": lambda p: add(*[lru_cache_ir(load)(p)] * 2),
    "store in an inner cache that raises": catching,
    "store before an edit": before_an_edit,
    "op inserted later": lambda p: ir.InsertionPoint.current.insert(use(ip=False)),
    "parsed op": inserted,
    "placeholder": lambda p: ir.Operation.create("builtin.unrealized_conversion_cast", [i32()]),
    "symbol": lambda p: (declare(f"g{len(ir.InsertionPoint.current.block.operations)}"), 0)[1],
    "outlined call": lambda p: ircache.outline(lambda: constant(1))(),
}


@pytest.mark.parametrize("name", IMPURE)
def test_a_body_with_effects_runs_each_time(module, cache, name):
    with function("f"):
        pointer = allocate()
        cached = cache()(lambda: IMPURE[name](pointer))
        cached(), cached()
    assert cached.cache_stats().bypasses == {"side_effect": 2}


@pytest.mark.parametrize("body", [lambda x: add(x, x), lambda x: branch(lambda: add(x, x))])
def test_a_pure_body_hits_and_asking_leaves_no_trace(module, cache, body):
    cached = cache()(body)
    with function("f", i32()) as (x,):
        assert cached(x) is cached(x)
    with building() as plain, function("f", i32()) as (x,):
        body(x)
    assert str(module) == str(plain)


def test_ops_from_before_an_unseen_edit_are_not_touched():
    cached = lru_cache_ir(lambda: (constant(1), ircache.invalidate(ir.Context()))[1])
    with building():
        cached()
    assert "could not be examined" in cached._cache.metrics.details["side_effect"]


def test_the_advice_names_the_op_and_the_option(module):
    cached = lru_cache_ir(call, name="calls")
    cached()
    advice = " ".join(str(ircache.report()).split())
    assert "the body emitted func.call" in advice and "pure=True" in advice


def test_pure_is_the_authors_word_and_holds_for_callers(module, cache):
    inner = cache(pure=True)(lambda: (call(), constant(1))[1])
    outer = cache()(lambda: add(inner(), inner()))
    assert outer() is outer() and len(ops(module, "func.call")) == 1
    with pytest.raises(TypeError, match="pure must be True or False"):
        cache(pure="yes")


def test_a_symbol_may_hold_anything_under_module_scope(module):
    inner = lru_cache_ir(allocate)

    @lru_cache_ir(scope="module")
    def define(name, also_calls):
        with ir.InsertionPoint(module.body), function(name):
            store(constant(1), inner())
        if also_calls:
            call(name)
        return name

    with function("f"):
        define("a", False), define("a", False), define("b", True)
    assert counts(define) == (1, 1, 1)


@pytest.mark.parametrize("in_context", [False, True])
@pytest.mark.parametrize("keeps_module", [False, True])
def test_ops_in_the_bodys_own_module_are_no_effects(in_context, keeps_module):
    kept = []

    @lru_cache_ir(scope="context")
    def compile_text():
        with building(ir.Context.current) as module, function("f"):
            store(constant(1), allocate())
        kept.extend([module] * keeps_module)
        return str(module)

    with new_context() if in_context else contextlib.nullcontext():
        assert compile_text() is compile_text()


def test_the_answer_depends_on_attributes(module):
    if BINDING == "jax":
        from jaxlib.mlir.dialects import stablehlo

        stablehlo.register_dialect(module.context)
        name, flag = "stablehlo.custom_call", {"has_side_effect": ir.BoolAttr.get(True)}
        always = {"call_target_name": ir.StringAttr.get("f")}
        always["has_side_effect"] = ir.BoolAttr.get(False)
    else:
        ir.Context.current.get_dialect_descriptor("llvm")
        name, flag = "llvm.inline_asm", {"has_side_effects": ir.UnitAttr.get()}
        always = {"asm_string": ir.StringAttr.get("nop"), "constraints": ir.StringAttr.get("=r")}

    @lru_cache_ir
    def emit(when):
        kind = ir.RankedTensorType.get([], i32()) if BINDING == "jax" else i32()
        op = ir.Operation.create(name, [kind], attributes=always | (flag if when == 1 else {}))
        if when == 3:
            constant(0).owner.erase()
        return flagged(op.result) if when > 1 else op.result

    def flagged(result):
        for key in flag:
            result.owner.attributes[key] = flag[key]
        return result

    assert [emit(when) is emit(when) for when in (0, 1, 2, 3)] == [True, False, False, False]
    # The inner call is a miss the first time, and a hit the second.
    outer = lru_cache_ir(lambda: flagged(emit(-1)))
    outer(), emit(-1), outer()
    assert outer.cache_stats().bypasses == {"side_effect": 2}


def test_a_harmless_attribute_is_no_effect(module):
    inner = lru_cache_ir(constant)

    @lru_cache_ir
    def named():
        inner(1).owner.attributes["test.name"] = ir.UnitAttr.get()

    named(), named()
    assert counts(named) == (1, 1, 0)


def test_an_operand_may_be_set_in_an_unfinished_op(module):
    def rewired():
        one, two = constant(1), constant(2)
        result = add(one, one)
        result.owner.operands[1] = two
        return result

    cached = lru_cache_ir(lambda: branch(rewired))
    with function("f"):
        assert cached() is cached()


@pytest.mark.skipif(BINDING not in ("iree", "upstream"), reason="it needs linalg")
def test_a_named_linalg_op_is_judged_with_its_region(module):
    linalg = importlib.import_module(f"{PACKAGE}.dialects.linalg")
    fill = lru_cache_ir(lambda x, out: linalg.fill(x, outs=[out]))
    with function("f", *map(ir.Type.parse, ["f32", "tensor<4xf32>", "memref<4xf32>"])) as args:
        for out in args[1:]:
            fill(args[0], out), fill(args[0], out)
    assert counts(fill) == (1, 1, 2) and len(ops(module, "linalg.fill")) == 3


@pytest.mark.skipif(BINDING in ("cute", "circt"), reason="it has no memref dialect")
def test_the_answer_depends_on_operand_types(module):
    ir.Context.current.get_dialect_descriptor("vector")

    @lru_cache_ir
    def read(source, index):
        attributes = {
            "permutation_map": ir.AffineMapAttr.get(ir.AffineMap.get_identity(1)),
            "in_bounds": ir.Attribute.parse("[true]"),
            "operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 1, 1, 0]),
        }
        vector, operands = ir.VectorType.get([4], i32()), [source, index, constant(0)]
        return ir.Operation.create("vector.transfer_read", [vector], operands, attributes).result

    with function("f", *map(ir.Type.parse, ["tensor<4xi32>", "memref<4xi32>", "index"])) as args:
        assert [read(each, args[2]) is read(each, args[2]) for each in args[:2]] == [True, False]


def test_an_invalid_op_does_not_answer_for_valid_ones(module):
    cached = lru_cache_ir(lambda x, kind: ir.Operation.create("arith.addi", [kind], [x, x]).result)
    x = constant(1)
    cached(x, ir.F32Type.get()), cached(x, i32()), cached(x, i32())
    assert counts(cached) == (1, 1, 1)


def test_mlir_is_asked_once_for_each_kind_of_op(monkeypatch):
    asked, ask = [], effects._is_merged
    monkeypatch.setattr(effects, "_is_merged", lambda b, op: asked.append(op.name) or ask(b, op))
    cached = lru_cache_ir(lambda n: add(constant(n), constant(-n)))
    with building() as module:
        for n in range(50):
            cached(n)
        context = weakref.ref(module.context)
    del module
    gc.collect()
    assert asked == ["arith.constant", "arith.addi"] and context() is None


def test_the_answers_are_bounded(module, monkeypatch):
    from ircache._memory.hooks.effects import answers

    monkeypatch.setattr(effects, "_MAX_ANSWERS", 4)
    cached = lru_cache_ir(call)
    for n in range(10):
        cached(f"g{n}")
    assert 0 < len(answers[id(module.context)]) <= 4


def test_a_check_inside_a_body_is_no_effect_of_that_body(module):
    inner = lru_cache_ir(lambda: (call(), constant(1))[1], pure=True)
    outer = lru_cache_ir(lambda: add(inner(), inner()))
    with ircache.checking():
        assert outer() is outer() and len(ops(module, "func.call")) == 1


def test_a_value_in_a_closure_stays_in_its_function(module, cache):
    def adder(n):
        value = constant(n)
        return lambda x: add(x, value)

    wide, narrow = cache(scope="module")(adder), cache()(adder)
    for name in "fg":
        with function(name, i32()) as (x,):
            wide(1)(x)
            kept = narrow(1)
            assert narrow(1) is kept
    assert module.operation.verify() and wide.cache_stats().bypasses == {"scope_too_wide": 2}
    assert narrow.cache_stats().bypasses == {}


def test_a_closure_without_ir_hits(module):
    cached = lru_cache_ir(scope="context")(lambda n: lambda: constant(n))
    assert cached(1) is cached(1)


@pytest.mark.skipif(BINDING != "jax", reason="it needs JAX")
@pytest.mark.parametrize("hold", [lambda x: x, lambda x: (x,), lambda x: [x]])
def test_a_tracer_two_objects_deep(module, hold):
    jax = pytest.importorskip("jax")

    @lru_cache_ir
    def boxed(n):
        outer, inner = Thing(), Thing()
        outer.held, inner.held = inner, hold(jax.numpy.arange(n) * 2)
        return outer

    jax.make_jaxpr(lambda: [boxed(n) for n in (1, 2, 2)] and 0)()
    assert boxed.cache_stats().bypasses == {"one_shot": 3}


@pytest.mark.skipif(BINDING != "jax", reason="it needs JAX")
def test_a_tracer_is_not_served_to_another_trace():
    pytest.importorskip("jax")
    source = """
        import ircache, jax, jax.numpy as jnp
        ramp = ircache.lru_cache_ir(lambda n: {"ramp": jnp.arange(n) * 2})
        print(*(jax.jit(lambda x: x + k * ramp(2)["ramp"])(1) for k in (1, 2)), ramp(2) is ramp(2))
    """
    assert script(source) == "[1 3] [1 5] True"


@pytest.mark.skipif(BINDING != "jax", reason="it needs jaxlib")
def test_jaxlibs_inliner_has_unknown_effects(module):
    from support import _jax_mlir_ext

    if not hasattr(_jax_mlir_ext, "inlined_func_call"):
        pytest.skip("this jaxlib has no inliner")
    with function("g"):
        allocate()
    callee = module.body.operations[0].operation
    inliner = _jax_mlir_ext.inlined_func_call
    inline = lru_cache_ir(lambda: inliner(callee, [], *where))
    with function("f"):
        # Older releases are told the block.
        where = [ir.InsertionPoint.current.block] if "block:" in inliner.__doc__ else []
        inline(), inline()
    assert len(ops(module, "memref.alloca")) == 3


@pytest.mark.skipif(BINDING != "jax", reason="it needs jaxlib")
def test_jaxlib_needs_no_registered_pass():
    source = """
        from jaxlib.mlir import ir
        from jaxlib.mlir.dialects import stablehlo
        from ircache import lru_cache_ir
        one = lru_cache_ir(lambda: stablehlo.create_token())
        with ir.Context() as context, ir.Location.unknown():
            stablehlo.register_dialect(context)
            module = ir.Module.create()
            with ir.InsertionPoint(module.body):
                print(one() is one())
    """
    assert script(source) == "True"


@pytest.mark.skipif(BINDING != "iree", reason="it needs IREE's API")
@pytest.mark.parametrize("first", ["from ircache import outline", ""])
def test_irees_pipeline_ends_entries(first):
    source = f"""
        {first}
        from iree.compiler.api import Invocation, Session
        run = Invocation.execute_text_pass_pipeline
        from support import *
        session, cached = Session(), ircache.lru_cache_ir(constant)
        session.context.load_all_available_dialects()
        with building(session.context) as module:
            invocation = session.invocation()
            invocation.import_module(module.operation)
            cached(1), cached(1)
            assert run(invocation, "cse")
            print(value_of(cached(1)), counts(cached))
    """
    assert script(source) == "1 (1, 2, 0)"
