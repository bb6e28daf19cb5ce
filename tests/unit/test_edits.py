"""Which entries an edit ends, and which it keeps."""

import dataclasses
import sys

import numpy as np
import pytest
from support import (
    Thing,
    add,
    constant,
    counts,
    declare,
    function,
    i32,
    ir,
    ops,
    region,
    run_passes,
    use,
    value_of,
)

import ircache
from ircache import lru_cache_ir


@dataclasses.dataclass
class Tensor:
    value: object


def tag(op, name="test.name", number=0):
    op.attributes[name] = ir.IntegerAttr.get(i32(), number)


def size(cached):
    return cached.cache_info().currsize


def test_tagging_a_new_op_keeps_every_entry(module, cache):
    cached, kept = cache()(constant), []
    for n in range(30):
        kept.append(cached(n % 3))
        tag(op := use(kept[-1]))
        tag(op, number=1)
        del op.attributes["test.name"]
        tag(region().owner)
    assert counts(cached) == (27, 3, 0)


def test_so_does_tagging_in_a_body_or_through_a_builder_that_lists_the_op(module):
    builder = Thing()
    builder.emitted = []

    @lru_cache_ir
    def named(builder, n):
        tag((value := constant(n)).owner)
        return value

    for n in range(9):
        builder.emitted.append(use(named(builder, n % 3)))
        tag(builder.emitted[-1])
    assert counts(named) == (6, 3, 0)


@pytest.mark.parametrize("wrap", [lambda v: v, lambda v: v.owner, lambda v: [v], Tensor])
def test_an_entry_ends_with_its_argument_or_its_result(module, wrap):
    first, second = constant(1), constant(2)
    takes, gives = lru_cache_ir(lambda obj: 0), lru_cache_ir(lambda n: wrap(constant(n)))
    takes(wrap(first)), takes(wrap(second)), gives(3), gives(4)
    tag(first.owner)
    tag(ops(module, "arith.constant")[2])
    takes(wrap(second)), gives(4)
    assert (size(takes), size(gives)) == (1, 1) and counts(takes) == counts(gives) == (1, 2, 0)


def test_and_with_what_its_result_uses_or_holds(module):
    @lru_cache_ir(pure=True)
    def holder(n):
        with ir.InsertionPoint(block := region()):
            use(add(*[constant(n)] * 2))
        return block.owner

    chain = lru_cache_ir(lambda n: add(*[add(*[constant(n)] * 2)] * 2))
    chain(1), chain(2), holder(3), holder(4)
    constants = ops(module, "arith.constant")
    tag(constants[0], "value", 9)
    assert (size(chain), size(holder)) == (1, 2)
    tag(constants[2], "value", 9)
    assert (size(chain), size(holder)) == (1, 1)


def test_and_with_an_op_around_its_insertion_point(module):
    cached = lru_cache_ir(lambda: len(ir.InsertionPoint.current.block.owner.attributes))
    with ir.InsertionPoint(outer := region()), ir.InsertionPoint(inner := region()):
        assert cached() == 0
        tag(inner.owner)
        assert cached() == 1
        tag(outer.owner)
        assert size(cached) == 0


def test_in_doubt_an_entry_ends(module):
    def closure():
        value = constant(1)
        return lambda: value

    hidden, signal = lru_cache_ir(closure), Thing()
    signal.value = constant(2)
    read = lru_cache_ir(lambda signal: value_of(signal.value))
    hidden(), read(signal)
    tag(signal.value.owner, "value", 3)
    assert size(hidden) == 0 and read(signal) == 3


def test_a_map_that_is_kept_is_still_its_own_ops(module):
    cached = lru_cache_ir(constant)
    attributes = cached(1).owner.attributes
    others = [use().attributes for _ in range(200)]
    attributes["value"] = ir.IntegerAttr.get(i32(), 2)
    assert value_of(cached(1)) == 1 and len(others) == 200


def test_a_symbols_name_outlasts_the_building_of_another_function(module):
    @lru_cache_ir(scope="module")
    def helper():
        with ir.InsertionPoint(module.body):
            return declare("helper").attributes["sym_name"].value

    with function("f"):
        helper()
        tag(op := use())
        tag(op, number=1)
        assert size(helper) == 1
        symbol = next(
            op for op in ops(module, "func.func") if "helper" in str(op.attributes["sym_name"])
        )
        symbol.attributes["sym_visibility"] = ir.StringAttr.get("nested")
        assert size(helper) == 0


def test_a_callee_is_shared_by_functions_whose_type_is_set_afterwards(module):
    double = ircache.outline(lambda x: add(x, x))
    for n in range(5):
        with function(f"f{n}", i32()) as (x,):
            double(x)
            attributes = ir.InsertionPoint.current.block.owner.attributes
            attributes["function_type"] = attributes["function_type"]
    assert counts(double) == (4, 1, 0)
    tag(ops(module, "arith.addi")[0])
    assert size(double) == 0


EDITS = {
    "erase": lambda other, value: value.owner.erase(),
    "move": lambda other, value: value.owner.move_after(other.body.operations[1]),
    "pass": lambda other, value: run_passes(other, "cse"),
    "attribute": lambda other, value: tag(value.owner, "value", 7),
    "type": lambda other, value: value.set_type(ir.IndexType.get()),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_another_module_ends_only_the_entries_that_hold_its_ir(module, edit):
    other = ir.Module.create()
    with ir.InsertionPoint(other.body):
        foreign, _ = constant(1), use()
    cached, read = lru_cache_ir(constant), lru_cache_ir(lambda obj: 0)
    symbol = lru_cache_ir(scope="module")(declare)
    own = cached(2)
    symbol("f"), read(own), read(Tensor(own)), read(foreign), read(Tensor(foreign))
    EDITS[edit](other, foreign)
    del foreign
    assert (size(cached), size(symbol), size(read)) == (1, 1, 2)


def test_a_block_that_has_moved_to_another_module_is_ended_by_its_edits(module):
    other, cached = ir.Module.create(), lru_cache_ir(constant)
    with ir.InsertionPoint(block := region()):
        other.body.append(block.owner)
        cached(1)
        run_passes(other, "cse")
        assert size(cached) == 0


def test_the_edit_is_named_with_its_line(module):
    cached = lru_cache_ir(name="erased")(constant)
    op, line = cached(1).owner, sys._getframe().f_lineno + 1
    op.erase()
    place = f"Operation.erase at {__file__}:{line}"
    (row,) = [row for row in ircache.report().to_dict()["caches"] if row["name"] == "erased"]
    assert place in cached.cache_explain(1).detail and place in row["advice"][0]


@pytest.mark.parametrize(("keys", "calls"), [(4, 1), (100, 1), (10, 5)])
def test_scopes_that_are_too_short_are_named(module, keys, calls):
    name = f"short {keys}"
    cached = lru_cache_ir(name=name)(constant)
    for statement in range(300):
        with ir.InsertionPoint(module.body):
            for call in range(calls):
                cached((statement + call) % keys)
    with ir.InsertionPoint(module.body):
        cached(-1)
        assert "too short" in cached.cache_explain(1).detail
    (row,) = [row for row in ircache.report().to_dict()["caches"] if row["name"] == name]
    assert "too short" in row["advice"][0] and "ip=" in row["advice"][0]
    assert row["overhead_seconds"] >= 0 >= row["saved_seconds"]


def thing(**attributes):
    made = Thing()
    vars(made).update(attributes)
    return made


@pytest.mark.parametrize(
    "wrap",
    [
        lambda value: thing(value=value, dtype=thing(kind=thing(name="uint"))),
        lambda value: thing(value=value, dtype=np.dtype("i4")),
        lambda value: thing(value=value, block=ir.InsertionPoint.current.block),
        lambda value: value.owner.operation.results,
    ],
)
def test_a_result_with_more_than_values_ends_only_with_its_own_op(module, wrap):
    cached = lru_cache_ir(lambda: wrap(constant(1)))
    cached(), tag(use())
    assert size(cached) == 1
    tag(ops(module, "arith.constant")[0])
    assert size(cached) == 0


@pytest.mark.parametrize("wrap", [lambda v: thing(value=v), lambda v: thing(all=[thing(value=v)])])
def test_tagging_the_op_inside_an_argument_ends_the_entry(module, wrap):
    wire, cached = constant(0), lru_cache_ir(lambda signal: constant(1))
    cached(wrap(wire))
    tag(wire.owner)
    assert size(cached) == 0


def test_an_edit_of_another_module_reaches_inside_an_argument(module):
    library, cached = ir.Module.parse("module { module @a {} }"), lru_cache_ir(lambda symbol: 0)
    cached(thing(op=library.body.operations[0]))
    ir.SymbolTable.set_symbol_name(library.body.operations[0], "b")
    assert size(cached) == 0


def test_a_builder_that_holds_its_function_and_its_newest_op_still_hits(module):
    cached = lru_cache_ir(lambda builder: constant(1))
    with function("f"):
        builder = thing(function=ir.InsertionPoint.current.block.owner)
        for _ in range(10):
            builder.last = use(cached(builder))
            tag(builder.last)
    assert counts(cached) == (9, 1, 0)


def test_a_cached_module_ends_with_its_edit(module):
    library = lru_cache_ir(lambda: ir.Module.parse("module { module @a {} }"))
    edited = library()
    edited.body.operations[0].erase()
    assert len(library().body.operations) == 1


def test_tagging_a_symbol_does_not_define_it_again(module):
    declared = lru_cache_ir(scope="module")(declare)
    is_tagged = lru_cache_ir(scope="module")(lambda op: "test.name" in op.attributes)
    assert not is_tagged(declared("puts"))
    tag(declared("puts"))
    assert is_tagged(declared("puts")) and len(ops(module, "func.func")) == 1


@pytest.mark.parametrize("where", ["caller", "callee"])
def test_an_erase_ends_an_outlined_entry_only_inside_its_function(module, where):
    double = ircache.outline(lambda x: (constant(7), add(x, x))[1])
    with function("f", i32()) as (x,):
        double(x)
        (constant(1).owner if where == "caller" else ops(module, "arith.constant")[0]).erase()
        double(x)
    assert double.cache_info().hits == (where == "caller")


def test_a_wrapped_symbol_of_another_module_is_refused(module):
    other = ir.Module.create()

    @lru_cache_ir(scope="module")
    def wrapped():
        with ir.InsertionPoint(other.body):
            return (declare("f"),)

    with pytest.raises(TypeError, match="cannot hold"):
        wrapped()


def test_a_wrapped_symbol_hits_whether_it_was_made_or_found(module):
    older = declare("older")

    @lru_cache_ir(scope="module")
    def wrapped(name):
        holder = Thing()
        holder.op = older if name == "older" else declare(name)
        return holder

    assert all(wrapped(name) is wrapped(name) for name in ("new", "older"))
