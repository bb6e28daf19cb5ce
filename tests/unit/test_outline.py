"""Emit once, call many."""

import collections
import dataclasses
import functools
import gc
import re
import weakref

import numpy as np
import pytest
from support import (
    BINDING,
    Scalar,
    Thing,
    Wrapped,
    add,
    building,
    constant,
    counts,
    declare,
    function,
    i32,
    ir,
    mul,
    new_context,
    ops,
    region,
    register_dialects,
    run_passes,
    script,
    submodule,
    use,
    value_of,
)

import ircache
from ircache import outline

Pair = collections.namedtuple("Pair", "x y")


@dataclasses.dataclass(frozen=True)
class Record:
    value: object
    note: str


@dataclasses.dataclass
class Counter:
    n: int


def callees(root, kind="func.func"):
    names = (ir.StringAttr(op.attributes["sym_name"]).value for op in ops(root, kind))
    return [name for name in names if not name.startswith("main")]


@pytest.fixture
def x(module):
    """The argument of a function that is being built. The module must verify at the end."""
    with function("main", i32()) as (argument,):
        yield argument
    assert module.operation.verify()


def scaled(x, n):
    return mul(x, constant(n))


def test_one_function_and_a_call_each_time(module, x):
    square = outline(lambda x: mul(x, x))
    use(square(square(square(x))))
    assert len(callees(module)) == len(ops(module, "arith.muli")) == 1
    assert len(ops(module, "func.call")) == 3 and counts(square) == (2, 1, 0)
    assert str(ops(module, "func.func")[-1].attributes["sym_visibility"]) == '"private"'
    assert square in ircache.caches() and square.cache_explain(x).outcome == "hit"
    assert square.cache_stats().name in [
        row["name"] for row in ircache.report().to_dict()["caches"]
    ]


def test_types_and_static_arguments_specialise(module, x):
    helper = outline(lambda x, n: use(x, constant(n)) and None)
    real = constant(1.0)
    for args in [(x, 1), (constant(5), 1), (real, 1), (x, 1.0), (x, 0.0), (x, -0.0)]:
        assert helper(*args) is None
    assert len(callees(module)) == 5


def test_the_same_value_twice_is_two_parameters(module, x):
    total = outline(add)
    total(x, x), total(x, constant(1))
    assert counts(total) == (1, 1, 0)


def test_nested_arguments_and_results(module, x):
    @outline
    def shuffle(items, *, named):
        first, (second, static) = items
        results = Pair(add(first, second), static), [named["k"].value]
        return {"results": results, "list": [1], "record": Record(first, named["k"].note)}

    for _ in range(2):
        y = constant(2)
        out = shuffle([x, Pair(y, "s")], named=collections.OrderedDict(k=Record(x, "n")))
        (pair, (last,)), call = out["results"], ops(module, "func.call")[-1]
        assert [pair.x, last, out["record"].value] == [ir.Value(v) for v in call.results]
        assert [ir.Value(v) for v in call.operands] == [x, y, x]
        assert (pair.y, out["list"], out["record"].note) == ("s", [1], "n")
        out["list"].append(2)
    assert counts(shuffle) == (1, 1, 0)


def test_wrapper_state_is_kept(module, x):
    @outline
    def shift(value, scalar):
        assert (type(value), type(scalar)) == (Wrapped, Scalar)
        return Wrapped(scaled(scalar.value, 2 + value.signed), not value.signed)

    results = [shift(Wrapped(x, signed), Scalar(x)) for signed in (True, False, True)]
    assert [(type(result), result.signed) for result in results] == [
        (Wrapped, signed) for signed in (False, True, False)
    ]
    assert len(callees(module)) == 2 and not ops(module, "test.cmp")


def test_methods_hold_self_weakly():
    class Builder:
        @outline
        def double(self, x):
            return add(x, x)

    with new_context() as context:
        builder = Builder()
        with building(context) as builder.module, function("main", i32()) as (x,):
            builder.double(builder.double(x))
        reference = weakref.ref(builder.module)
        del builder, x
        assert reference() is None and counts(Builder.double) == (1, 1, 0)


def test_each_module_gets_its_own_copy(module):
    helper = outline(scaled)
    for number, kind in enumerate(("builtin", "builtin" if BINDING == "circt" else "gpu")):
        block = submodule(f"m{number}", f"{kind}.module")
        with ir.InsertionPoint.at_block_begin(block), function("main", i32()) as (x,):
            helper(helper(x, 2), 2)
        assert len(callees(block.owner)) == 1
    assert module.operation.verify() and len(module.body.operations) == 2


def call_in_new_block(module, helper, *args):
    body = module.operation.regions[0].blocks[0]
    with ir.InsertionPoint(body), function(f"main{len(body.operations)}", i32()) as (x,):
        use(helper(x, *args))


@pytest.mark.parametrize("root", ["module", "detached op"])
def test_shared_across_with_blocks(root):
    helper = outline(scaled)
    with new_context(), ir.Location.unknown():
        module = ir.Module.create()
        if root == "detached op":
            module = module.operation.clone()
        for _ in range(3):
            call_in_new_block(module, helper, 2)
        assert len(callees(module)) == 1 and module.operation.verify()
        assert counts(helper) == ((2, 1, 0) if root == "module" else (0, 3, 0))


def test_the_func_dialect_is_loaded_where_a_context_only_knows_of_it():
    with ir.Context() as context, ir.Location.unknown():
        register_dialects(context)
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            outline(lambda: None)()
        assert len(callees(module)) == 1 and context.is_registered_operation("func.func")


def test_a_new_module_at_an_old_address_gets_its_own():
    helper = outline(scaled)
    with new_context(), ir.Location.unknown():
        for _ in range(10):
            module = ir.Module.create()
            call_in_new_block(module, helper, 2)
            assert module.operation.verify()
            del module
        assert helper.cache_info().currsize == 0


@pytest.mark.parametrize("change", ["nothing", "removed", "signature", "body"])
def test_after_an_edit(change):
    helper = outline(scaled)
    with new_context(), ir.Location.unknown():
        module = ir.Module.create()
        call_in_new_block(module, helper, 2)
        (name,) = callees(module)
        module.body.operations[0].erase()
        if change == "body":
            ops(module, "arith.constant")[0].attributes["value"] = ir.IntegerAttr.get(i32(), 9)
        elif change != "nothing":
            has_pass = BINDING not in ("jax", "circt")
            run_passes(module, "symbol-dce") if has_pass else ops(module)[-2].erase()
            assert not callees(module)
        if change == "signature":
            with ir.InsertionPoint(module.body):
                declare(name)
        call_in_new_block(module, helper, 2)
        call_in_new_block(module, helper, 2)
        assert callees(module) == (
            [name] if change in ("nothing", "removed") else [name, f"{name}_1"]
        )
        assert value_of(ops(module, "arith.constant")[-1].result) == 2
        assert module.operation.verify()


def symbols():
    def factory(n):
        return outline(lambda x: scaled(x, n))

    helpers = [factory(2), factory(3), outline(lambda x: x), outline(add)]
    helpers += [outline(name=name)(lambda x: x) for name in ('é "@\n', "9", "long" * 100)]
    with building() as module, function("main", i32()) as (x,):
        for helper in helpers:
            helper(x, x) if helper is helpers[3] else helper(x)
    assert module.operation.verify()
    return callees(module)


def test_symbols_are_readable_bounded_distinct_and_stable():
    names = symbols()
    assert len(set(names)) == 7 and names[0].startswith("lambda_")
    assert all(re.fullmatch(r"[A-Za-z_]\w{,63}_[0-9a-f]{16}", name, re.ASCII) for name in names)
    source = "from test_outline import symbols; print(symbols())"
    assert script(source, env={"PYTHONHASHSEED": "7"}) == str(names)


def test_defaults_and_closure_variables_specialise(module, x):
    n, items = 1, [1]

    def inner(x):
        return scaled(x, n)

    nested = outline(inner)
    helper = outline(lambda x, m=1, *, k=1: scaled(nested(x), 100 * m + 10 * k + items[0]))
    helper(x), helper(x)
    n = 2
    helper(x)
    items[0] = 2
    helper(x)
    helper.__wrapped__.__defaults__ = (2,)
    helper(x)
    helper.__wrapped__.__kwdefaults__["k"] = 2
    helper(x)
    assert counts(helper) == (1, 5, 0) and len(callees(module)) == 7


def test_an_unkeyable_argument_is_traced_each_time_but_emitted_once(module, x):
    helper = outline(lambda x, other: add(x, x))
    helper(x, module), helper(x, module)
    assert len(callees(module)) == 1 and counts(helper) == (0, 0, 2)


def test_caches_inside_the_body_do_not_capture(module, x):
    cached = ircache.lru_cache_ir(constant)
    outer = cached(1)
    outline(lambda x: add(x, cached(1)))(x)
    assert cached(1) is outer


def hidden(value):
    thing = Thing()
    thing.value = value
    return thing


def in_a_region(value):
    with ir.InsertionPoint(region()):
        use(value)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda y, holder: add(y, holder.value), ValueError, "captures.*operand 1 of arith.addi"),
        (lambda y, holder: holder.value, ValueError, "captures"),
        (lambda y, holder: in_a_region(holder.value), ValueError, "captures"),
        (lambda y, holder: holder.helper(y, holder), ValueError, "calls itself"),
        (lambda y, holder: hidden(y), TypeError, "cannot leave"),
        (lambda y, holder: add(y, y).owner, TypeError, "cannot leave"),
        (lambda y, holder: lambda: y, TypeError, "cannot leave"),
        (lambda y, holder: iter([y]), TypeError, "cannot leave"),
        (lambda y, holder: add(y, y) and 1 / 0, ZeroDivisionError, "zero"),
    ],
)
def test_an_error_leaves_nothing_behind(module, x, body, error, message):
    holder = hidden(x)
    holder.helper = outline(body)
    for _ in range(2):
        with pytest.raises(error, match=message):
            holder.helper(x, holder)
    assert len(ops(module)) == 2 and not list(x.uses) and holder.helper.cache_info().currsize == 0
    del holder.value


def test_a_value_left_in_the_callers_objects_is_refused_and_taken_back(module, x):
    items, thing, scalar, variable = [0], Thing(), Scalar(1), None

    def assign(y):
        nonlocal variable
        variable = y

    for body, args in [
        (lambda y, out: out.append(y), [items]),
        (lambda y, out: setattr(out, "value", Scalar(y)), [thing]),
        (lambda y, lazy: add(y, lazy.ir_value()), [scalar]),
        (assign, []),
    ]:
        with pytest.raises(ValueError, match="left one of its own Values"):
            outline(body)(x, *args)
    assert (items, vars(thing), scalar.value, variable) == ([0], {}, 1, None)
    assert len(ops(module)) == 2


def test_an_errors_values_may_still_be_printed():
    source = """
        from support import add, building, function, i32, ircache
        @ircache.outline
        def fail(y):
            raise KeyError(add(x, y))
        with building() as module, function("main", i32()) as (x,):
            try:
                fail(x)
            except KeyError as error:
                print(error.args[0].owner.name, len(list(x.uses)))
        module.operation.verify()
    """
    assert script(source) == "arith.addi 0"


def test_mutable_results_are_the_callers_own(x):
    helper = outline(lambda: (Counter(1), {1}))
    counter, members = helper()
    counter.n += 1
    members.add(2)
    assert helper() == (Counter(1), {1}) and counts(helper) == (1, 1, 0)


def test_an_op_stands_for_its_result(module, x):
    outline(scaled)(constant(1).owner, 2)
    assert len(ops(module, "func.call")[0].operands) == 1


def test_what_a_closure_holds(module, x):
    n, array = 2, np.zeros(2)
    read = functools.lru_cache(0)(lambda: n)
    helper = outline(lambda y: module and scaled(y, read()))
    helper(x), helper(x)
    n = 3
    helper(x)
    assert counts(helper) == (1, 2, 0)

    endless = outline(lambda y: array.size and endless(y))
    assert "closure variable 'array' holds a ndarray" in str(endless.cache_explain(x))
    with pytest.raises(ValueError, match="calls itself"):
        endless(x)


def test_a_value_in_the_closure_is_a_capture(x):
    with pytest.raises(ValueError, match="captures"):
        outline(lambda y: add(x, y))(x)


def test_a_change_that_the_caller_would_miss_is_refused(x):
    with pytest.raises(ValueError, match="changed an argument"):
        outline(lambda values: values.append(values[0]))([x])


def test_recursion_on_a_static_argument(module, x):
    @outline
    def power(x, n):
        return x if n == 1 else mul(power(x, n // 2), power(x, n // 2))

    power(x, 1024)
    assert len(callees(module)) == 11


def test_disabled_emits_inline(module, x):
    helper = outline(scaled)
    with ircache.disabled():
        helper(x, 2), helper(x, 2)
    assert not callees(module) and len(ops(module, "arith.muli")) == 2


def test_explicit_ip_and_loc(module):
    helper = outline(ignore=("loc",))(lambda n, *, loc, ip: constant(n, loc=loc, ip=ip))
    block = region()
    for name in "ab":
        helper(1, loc=ir.Location.name(name), ip=ir.InsertionPoint(block))
    assert [str(op.location) for op in block.operations] == ['loc("a")', 'loc("b")']
    assert counts(helper) == (1, 1, 0) and len(ops(module, "arith.constant")) == 1


class LLVMOps:
    def function(self, name, inputs, results):
        result = results[0] if results else "void"
        kind = ir.Type.parse(f"!llvm.func<{result} ({', '.join(map(str, inputs))})>")
        attributes = {
            "sym_name": ir.StringAttr.get(name),
            "function_type": ir.TypeAttr.get(kind),
            "linkage": ir.Attribute.parse("#llvm.linkage<internal>"),
        }
        return ir.Operation.create("llvm.func", attributes=attributes, regions=1)

    def return_(self, values):
        ir.Operation.create("llvm.return", operands=values)

    def call(self, name, operands, results):
        attributes = {
            "callee": ir.FlatSymbolRefAttr.get(name),
            "operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(operands), 0]),
            "op_bundle_sizes": ir.DenseI32ArrayAttr.get([]),
        }
        return ir.Operation.create("llvm.call", results, operands, attributes).results


def test_a_dialect_of_ones_own(module, x):
    if not module.context.is_registered_operation("func.func"):
        pytest.skip("The verifier finds no symbol from inside an unregistered function.")
    helper = outline(ops=LLVMOps())(scaled)
    use(helper(helper(x, 2), 2))
    assert len(callees(module, "llvm.func")) == 1 and len(ops(module, "llvm.call")) == 2


def test_attributes_go_on_the_function(module, x):
    outline(attributes={"test.mark": "unit"})(scaled)(x, 2)
    assert "test.mark" in ops(module, "func.func")[-1].attributes
    with pytest.raises(ir.MLIRError):
        outline(attributes={"test.mark": "<"})(scaled)(x, 3)
    assert len(callees(module)) == 1


@pytest.mark.parametrize("options", [{"ops": LLVMOps}, {"ops": 1}, {"attributes": {"a": 1}}])
def test_bad_options(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        outline(**options)


def test_nothing_is_retained():
    helper = outline(scaled)
    with building() as module, function("main", i32()) as (x,):
        helper(x, 2)
    assert helper.cache_info().currsize == 1
    references = weakref.ref(module), weakref.ref(module.context)
    del module, x
    assert references[0]() is None
    gc.collect()
    assert references[1]() is None
