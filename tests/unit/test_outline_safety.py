"""What may not pass into or out of an outlined function, and what must pass unchanged."""

import dataclasses
import functools
import gc

import pytest
from support import Thing, add, constant, counts, function, i32, ir, mul, ops, use

from ircache import outline

ALIASES = ["uint"]


@dataclasses.dataclass
class Tensor:
    value: object
    owner: object = None


@pytest.fixture
def x(module):
    with function("main", i32()) as (argument,):
        yield argument


def emit(name, result, *operands):
    op = ir.Operation.create(name, [ir.Type.parse(result)] if result else [], list(operands))
    return ir.Value(op.result) if result else None


def stack_slot():
    return emit("test.alloca", "memref<i32>")


def yielded():
    op = ir.Operation.create("test.if", [ir.Type.parse("memref<i32>")], regions=2)
    slot = stack_slot()
    with ir.InsertionPoint(op.regions[0].blocks.append()):
        emit("test.yield", None, slot)
    return ir.Value(op.result)


@pytest.mark.parametrize(
    "body",
    [
        stack_slot,
        yielded,
        lambda: Tensor(emit("test.view", "memref<1xi32>", stack_slot())),
        lambda: add(emit("test.ptrtoint", "i32", stack_slot()), constant(4)),
    ],
)
def test_stack_memory_may_not_leave(module, x, body):
    with pytest.raises(ValueError, match=r"its own test\.alloca"):
        outline(body)()
    assert len(ops(module, "func.func")) == 1


def test_what_is_loaded_from_it_may(module, x):
    outline(lambda x: add(emit("test.load", "i32", stack_slot()), x))(x)
    assert len(ops(module, "func.call")) == 1


def test_an_invalid_op_is_an_error_that_names_the_function(module, x):
    @outline
    def broken(x):
        return emit("arith.cmpi", "i1", x, x)

    with pytest.raises(ValueError, match="the outlined function broken made invalid IR"):
        broken(x)
    assert len(ops(module, "func.func")) == 1


def test_static_objects_come_back_as_they_are(x):
    record = dataclasses.make_dataclass("DType", ["aliases"], eq=False)
    attach = outline(lambda t: (Tensor(add(t.value, t.value), t.owner), ALIASES))
    for owner in (record([1]), record([1]), [1], [1], Thing()):
        for _ in range(2):
            result, aliases = attach(Tensor(x, owner))
            assert result.owner is owner and aliases is ALIASES


def test_a_result_may_point_back_at_its_builder(module, x):
    builder = Thing()
    builder.module, builder.emitted = module, [use(x)]
    double = outline(lambda builder, x: Tensor(add(x, x), builder))
    assert double(builder, x).owner is double(builder, x).owner is builder
    assert counts(double) == (1, 1, 0)


@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_cached_property(x, is_frozen):
    @dataclasses.dataclass(frozen=is_frozen)
    class Shaped:
        value: object
        square = functools.cached_property(lambda self: mul(self.value, self.value))

    class Builder:
        one = functools.cached_property(lambda self: constant(1))

    body, builder = outline(lambda builder, t: add(t.square, builder.one)), Builder()
    body(builder, Shaped(x)), body(builder, Shaped(x))
    assert counts(body) == (1, 1, 0) and not vars(builder)


def test_bodies_that_differ_only_in_distinct_attributes_stay_apart(module, x):
    scopes = [ir.Attribute.parse("distinct[0]<unit>") for _ in range(2)]

    @outline
    def access(scope, unused):
        ir.Operation.create("test.access", attributes={"scope": scope})

    access(scopes[0], 0), access(scopes[1], 0), access(scopes[0], 1)
    assert [op.attributes["scope"] for op in ops(module, "test.access")] == scopes


def test_key_stands_in_for_all_but_the_types(module, x):
    scale = outline(key=lambda x, by, note: by)(lambda x, by, note: mul(x, x))
    scale(x, 2, "a"), scale(x, 2, "b"), scale(x, 3, "a"), scale(emit("test.op", "i64"), 2, "a")
    assert counts(scale) == (1, 3, 0) and len(ops(module, "func.func")) == 3


def through_a_copy(target):
    holder = stack_slot()
    emit("affine.store", None, stack_slot(), holder)
    emit("memref.copy", None, holder, target)


@pytest.mark.parametrize(
    "body", [through_a_copy, lambda x: emit("bufferization.to_tensor", "tensor<i32>", stack_slot())]
)
def test_stack_memory_does_not_leave_by_a_copy_or_as_a_tensor(x, body):
    with pytest.raises(ValueError, match="lets the memory of its own"):
        outline(body)(x)


def test_what_is_loaded_from_stack_memory_may_leave(x):
    assert (
        str(outline(lambda: emit("test.load", "tuple<i32>", stack_slot()))().type) == "tuple<i32>"
    )


@pytest.mark.parametrize("uses_its_argument", [True, False])
def test_a_body_may_not_build_at_its_callers_insertion_point(module, x, uses_its_argument):
    caller = ir.InsertionPoint.current
    with pytest.raises(ValueError, match="built outside its body"):
        outline(lambda x: [use(*[x][:uses_its_argument], ip=caller)].clear())(x)
    gc.collect()
    assert len(ops(module, "func.func")) == 1 and "UNKNOWN" not in str(module)
