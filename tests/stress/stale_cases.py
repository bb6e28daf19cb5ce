"""Ways to make a cached op stale. A failure may crash, so test_invalidation.py runs each apart."""

import contextlib
import ctypes
import gc
import importlib
import io
import sys

from support import (
    ALLOWS_STALE_HANDLES,
    BINDING,
    PACKAGE,
    POLICIES,
    PassManager,
    Scalar,
    add,
    binary,
    building,
    constant,
    counts,
    declare,
    function,
    i32,
    ir,
    native,
    new_context,
    ops,
    region,
    run_passes,
    use,
    value_of,
)

import ircache

CASES = {}


def case(condition=True):
    """Register a case, on the bindings that offer what it needs."""

    def register(run):
        if condition:
            CASES[run.__name__] = run
        return run

    return register


def edit(condition=True):
    """The function edits a cached constant 1, which must then be made afresh."""

    def register(change):
        def run(cache):
            cached = cache()(constant)
            with building() as module:
                # No stale handle is kept, since MLIR 21 aborts when an op takes its address.
                keep = change(module, cached(1))  # noqa: F841
                others = [constant(2) for _ in range(4)]  # One may take the freed address.
                fresh = cached(1)
                assert counts(cached) == (0, 2, 0) and value_of(fresh) == 1
                use(fresh, *others)
                assert module.operation.verify()
                assert cached.cache_stats().evictions == {"invalidated": 1}
                assert cached(1) is fresh

        run.__name__ = change.__name__
        return case(condition)(run)

    return register


def seven():
    return ir.IntegerAttr.get(i32(), 7)


@edit()
def erase(module, value):
    value.owner.erase()


@edit()
def erase_through_another_handle(module, value):
    module.body.operations[0].erase()


@edit()
def detach(module, value):
    return value.owner.detach_from_parent()


@edit()
def detach_and_insert_elsewhere(module, value):
    ir.InsertionPoint(region()).insert(value.owner.detach_from_parent())


@edit()
def move_before(module, value):
    with ir.InsertionPoint(region()):
        value.owner.move_before(use())


@edit()
def move_after(module, value):
    with ir.InsertionPoint(region()):
        value.owner.move_after(other=use())


@edit()
def append_to_another_block(module, value):
    region().append(value.owner)


@edit()
def set_attribute(module, value):
    value.owner.attributes["value"] = seven()


@edit()
def add_attribute(module, value):
    value.owner.attributes["test.note"] = seven()


@edit()
def set_type(module, value):
    value.set_type(i32())


@edit()
def replace_all_uses(module, value):
    value.replace_all_uses_with(constant(7))


@edit()
def canonicalize(module, value):
    run_passes(module, "canonicalize")


@edit()
def cse(module, value):
    run_passes(module, "cse")


@edit()
def failing_pass(module, value):
    declare("public_with_no_body", visibility="public")
    with contextlib.suppress(ir.MLIRError):
        run_passes(module, "cse")
        raise AssertionError("the verifier let it pass")
    ops(module, "func.func")[0].erase()


@edit(hasattr(native.rewrite, "RewritePatternSet"))
def greedy_rewrite(module, value):
    patterns = native.rewrite.RewritePatternSet().freeze()
    native.rewrite.apply_patterns_and_fold_greedily(module, patterns)


@edit(BINDING == "upstream")
def greedy_rewrite_with_pdl(module, value):
    rewrite = importlib.import_module("mlir.rewrite")
    patterns = ir.Module.parse(
        """pdl.pattern : benefit(1) {
             %op = pdl.operation "test.never"
             pdl.rewrite %op { pdl.erase %op }
           }"""
    )
    frozen = rewrite.PDLModule(patterns).freeze()
    # The PDLModule has taken the module over, so Python must never free it.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(patterns))
    rewrite.apply_patterns_and_fold_greedily(module, frozen)


@edit(BINDING in ("iree", "upstream"))
def transform_interpreter(module, value):
    interpreter = importlib.import_module(f"{PACKAGE}.dialects.transform.interpreter")
    transforms = ir.Module.parse(
        """module attributes {transform.with_named_sequence} {
             transform.named_sequence @__transform_main(%root: !transform.any_op) {
               transform.apply_cse to %root : !transform.any_op
               transform.yield
             }
           }"""
    )
    interpreter.apply_named_sequence(module, transforms.body.operations[0], transforms)
    assert not ops(module, "arith.constant")


@edit(BINDING == "circt")
def replace_all_uses_natively(module, value):
    importlib.import_module("circt.dialects.msft").replaceAllUsesWith(value, constant(7))


@case(BINDING == "circt")
def export_verilog(cache):
    cached = cache()(lambda a: binary("comb.add", a, a))
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse("hw.module @m(in %a: i8, out o: i8) { hw.output %a : i8 }")
        body = module.body.operations[0].regions[0].blocks[0]
        with ir.InsertionPoint(body.operations[0]):
            cached(body.arguments[0])
            importlib.import_module("circt").export_verilog(module, io.StringIO())
            assert cached.cache_stats().evictions == {"invalidated": 1}


@case(BINDING in ("iree", "upstream"))
def freeze_pdl_patterns(cache):
    text = """pdl.pattern : benefit(1) {
                %op = pdl.operation "test.never"
                pdl.rewrite %op { pdl.erase %op }
              }"""
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        # The PDLModule takes the module over, so Python must never free it.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(module))
        first = cache()(lambda: module.body.operations[0])
        with ir.InsertionPoint(module.body):
            patterns = native.rewrite.PDLModule(module)
            first()
            patterns = patterns.freeze()
            assert first.cache_stats().evictions == {"invalidated": 1}


def arguments_from_modules_that_die(cache, load):
    type_of = cache()(lambda value: str(value.type))
    with building():
        for n in range(1, 60):
            other = load(f"func.func @f(%a: tensor<{n}xf32>) {{ return }}")
            found = type_of(other.body.operations[0].regions[0].blocks[0].arguments[0])
            del other
            assert found == f"tensor<{n}xf32>"


@case(BINDING == "jax")
def modules_from_a_native_function(cache):
    stablehlo = importlib.import_module("jaxlib.mlir.dialects.stablehlo")

    def load(text):
        data = stablehlo.serialize_portable_artifact_str(text, stablehlo.get_current_version())
        return stablehlo.deserialize_portable_artifact(ir.Context.current, data)

    arguments_from_modules_that_die(cache, load)


@case(BINDING != "circt")
def modules_from_a_function_that_is_not_wrapped(cache):
    arguments_from_modules_that_die(cache, ir.Module.parse.__wrapped__)


@edit()
def invalidate_one_context(module, value):
    ircache.invalidate(module.context)


@edit()
def invalidate_every_context(module, value):
    ircache.invalidate()


@case()
def move_the_reference_op_above(cache):
    cached = cache()(constant)
    with building() as module, function("f"):
        reference = use()
        with ir.InsertionPoint(reference):
            reference.move_before(cached(1).owner)
            use(cached(1))
    assert module.operation.verify()


@case()
def edit_what_it_depends_on(cache):
    cached = cache()(lambda: add(constant(1), constant(2)))
    with building():
        for change in (
            lambda op: op.operands[0].owner.attributes.__setitem__("value", seven()),
            lambda op: op.operands.__setitem__(0, op.operands[1]),
            lambda op: op.operands[0].replace_all_uses_with(op.operands[1]),
            lambda op: op.operands[0].owner.attributes.__delitem__("value"),
        ):
            stale = cached()
            change(stale.owner)
            assert cached() is not stale


@case()
def pass_between_two_withs(cache):
    cached = cache()(constant)
    with new_context(), ir.Location.unknown():
        module = ir.Module.create()
        ip = ir.InsertionPoint(module.body)
        with ip:
            cached(1)
        cached(1, ip=ip)
        run_passes(module, "canonicalize")
        with ip:
            use(constant(2), cached(1))
        assert [value_of(op.result) for op in ops(module, "arith.constant")] == [2, 1]


@case(hasattr(native.passmanager, "ExternalPass"))
def python_passes_around_canonicalize(cache):
    cached = cache()(constant)
    with building() as module:
        ip = ir.InsertionPoint.current

        def ask(op, _):
            with ip:
                assert value_of(cached(1)) == 1

        def ask_again(op, _):
            ask(op, _)

        passes = PassManager("builtin.module")
        passes.add(ask)
        passes.add("canonicalize")
        passes.add(ask_again)
        passes.run(module.operation)
        assert cached.cache_stats().bypasses == {"editing": 2}
        assert cached(1) is cached(1) and module.operation.verify()


@case(hasattr(native.rewrite, "RewritePatternSet"))
def calls_from_a_rewrite_pattern(cache):
    cached = cache()(constant)

    def fold(op, rewriter):
        with rewriter.ip:
            rewriter.replace_op(op, [cached(3)])

    with building() as module:
        with function("f", i32()) as (x,):
            use(add(x, x), add(x, add(x, x)))
        patterns = native.rewrite.RewritePatternSet()
        patterns.add("arith.addi", fold)
        native.rewrite.apply_patterns_and_fold_greedily(module, patterns.freeze())
        assert module.operation.verify() and not ops(module, "arith.addi")
        assert set(cached.cache_stats().bypasses) == {"editing"}


@case()
def erase_an_argument(cache):
    read = cache()(value_of)
    with building():
        for n in range(20):
            value = constant(n)
            assert read(value) == n
            value.owner.erase()
            del value
        assert read.cache_stats().evictions == {"invalidated": 20}


@case()
def the_body_erases_its_argument(cache):
    @cache()
    def consume(value):
        n = value_of(value)
        value.owner.erase()
        return n

    with building():
        assert [consume(constant(n)) for n in range(20)] == list(range(20))


@case()
def an_argument_from_a_module_that_dies(cache):
    read = cache()(value_of)
    with building():
        for n in range(20):
            other = ir.Module.create()
            assert read(constant(n, ip=ir.InsertionPoint(other.body))) == n
            del other


@case()
def an_explicit_point_in_a_module_that_dies(cache):
    cached = cache()(constant)
    with new_context(), ir.Location.unknown():
        for _ in range(200):
            module = ir.Module.create()
            with ir.InsertionPoint(module.body):
                block = region()
            value = cached(1, ip=ir.InsertionPoint(block))
            gc.collect(0)
            assert value_of(value) == 1 and module.operation.verify()
            del value, block, module


@case()
def a_body_that_edits_is_still_cached(cache):
    @cache()
    def marked(operand):
        value = add(operand, operand)
        value.owner.attributes["test.mark"] = seven()
        return value

    with building():
        one = constant(1)
        assert marked(one) is marked(one)


@case()
def a_listener_that_asks_during_the_edit(cache):
    cached = cache(on_evict=lambda event: cached(1))(constant)
    with building() as module:
        cached(1)
        run_passes(module, "canonicalize")
        assert value_of(cached(1)) == 1 and counts(cached) == (0, 2, 1)
        cached = constant  # Lets the scope close without a new op.


@case()
def symbol_table_edits(cache):
    cached = cache(scope="module")(declare)
    with building() as module:
        changes = [lambda table, op: table.set_symbol_name(op, "g")]
        if ALLOWS_STALE_HANDLES:  # These two leave a stale handle in the binding itself.
            changes += [lambda table, op: table.erase(op), lambda table, op: table.__delitem__("f")]
        for change in changes:
            op = cached("f")
            change(ir.SymbolTable(module.operation), op)
            del op
        assert counts(cached) == (0, len(changes), 0)
        cached("f")
        assert "f" in ir.SymbolTable(module.operation) and module.operation.verify()


@case(hasattr(ir.Context, "end_transient_scope"))
def end_a_transient_scope(cache):
    cached = cache(scope="context")(lambda n: ir.VectorType.get([n], i32()))
    with new_context() as context, ir.Location.unknown():
        context.begin_transient_scope()
        cached(3)
        context.end_transient_scope()
        ir.VectorType.get([5], i32())
        assert str(cached(3)) == "vector<3xi32>" and counts(cached) == (0, 2, 0)


@case()
def a_pass_that_disowns_the_open_insertion_point(cache):
    cached = cache(scope="module")(lambda ip=None: i32())
    with building() as module, ir.InsertionPoint(block := region()):
        use()
        other = ir.InsertionPoint(block)
        PassManager.parse("builtin.module(cse)").run(module.operation)
        assert cached() == cached(ip=other) == i32()


@case()
def an_argument_that_gains_a_value_later(cache):
    class Lazy(Scalar):
        pass

    # Where a stale handle does harm, docs/guarantee.md asks for weak keys.
    cache = cache if ALLOWS_STALE_HANDLES else ircache.weak_cache_ir
    cached = cache(scope="context")(lambda scalar: i32())
    context = new_context()
    for _ in range(3):
        with building(context) as module:
            scalar = Lazy(8)
            cached(scalar)
            use(scalar.ir_value())
            assert module.operation.verify()


@case()
def only_what_could_be_stale_ends(cache):
    values, kinds = cache()(constant), cache(scope="context")(i32)
    with building():
        ours = values(1)
        with building() as other:
            kind, op = kinds(), values(1).owner
            op.attributes["test.note"] = seven()
            del op.attributes["test.note"]
            op.operation.move_before(use())
            del op
            run_passes(other, "canonicalize")
            assert kinds() is kind
            ircache.invalidate(other.context)
            assert kinds() is not kind
        assert values(1) is ours


if __name__ == "__main__":
    run = CASES[sys.argv[1]]
    for policy in POLICIES.values():
        run(policy)
