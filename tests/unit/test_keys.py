"""Two calls share an entry only if they would build the same IR."""

import collections
import contextlib
import dataclasses
import enum
import gc
import math
import struct
import weakref
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Scalar, Thing, Wrapped, constant, counts, i32, ir, ops

from ircache import lru_cache_ir, register_key, subscribe

Pair = collections.namedtuple("Pair", "x y")
Colour = enum.IntEnum("Colour", "RED")


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: object
    hidden: object = dataclasses.field(default=0, compare=False)


@dataclasses.dataclass(slots=True)
class Mutable:
    x: object


@dataclasses.dataclass(eq=False)
class Unique:
    x: object


class Plain:
    def __init__(self, x):
        self.x = x

    def __eq__(self, other):
        return self.x == other.x

    def __hash__(self):
        return hash(self.x)


class Text(str):
    pass


def shares(first, second, **options):
    cached = lru_cache_ir(**options)(lambda x: Thing())
    shared = cached(first) is cached(second)
    assert counts(cached)[2] == 0
    return shared


def text(value, **state):
    result = Text(value)
    vars(result).update(state)
    return result


NESTINGS = [
    lambda x: x,
    lambda x: ((x,),),
    lambda x: [1, {"a": x}],
    lambda x: Pair(x, 0),
    lambda x: Frozen(x),
    lambda x: Frozen(0, x),
    lambda x: Mutable(x),
    lambda x: slice(x),
    lambda x: [x, *range(600)],
]
UNLIKE = [
    (0.0, -0.0),
    (1, 1.0),
    (1, True),
    (1, Colour.RED),
    (-1, -2),
    ("a", b"a"),
    ("a", Text("a")),
    (text("a", n=1), text("a", n=2)),
    (math.nan, -math.nan),
    (math.nan, struct.pack("d", math.nan)),
    (0j, complex(0, -0.0)),
    (np.float32(0.0), np.float32(-0.0)),
    (np.float64(0.0), np.float64(-0.0)),
    (np.int8(1), np.int16(1)),
    (Decimal("1.0"), Decimal("1.00")),
    (range(0), range(2, 2)),
    ((1, 2), [1, 2]),
    ((1, 2), Pair(1, 2)),
    (((1,), 2), ((1, 2),)),
    ((4, (1,)), (4, (True,))),
    ((4, (1,)), (4, (1.0,))),
    ((4, (1, 2)), (4, Pair(1, 2))),
    ((4, (-1,)), (4, (-2,))),
    ({1: 0, 2: 0}, {2: 0, 1: 0}),
    ({1}, {True}),
    (frozenset([0.0]), frozenset([-0.0])),
    (collections.defaultdict(int), collections.defaultdict(list)),
    (Plain(0.0), Plain(-0.0)),
    (Plain(np.float64(0)), Plain(-np.float64(0))),
    (Plain(2), Plain(2.0)),
    (Plain((1, 1)), Plain((True, 1))),
    (Plain((1.0, 1)), Plain((1, 1.0))),
    (Thing(), Thing()),
    (Unique(1), Unique(1)),
]
ALIKE = [
    lambda: float("nan"),
    lambda: -float("0"),
    lambda: 10**40 + int("1"),
    lambda: "".join("ab"),
    lambda: [0],
    lambda: {"a": {1, 2}},
    lambda: bytearray(b"a"),
    lambda: np.float32("nan"),
    lambda: Fraction(1, 3),
    lambda: Plain(1),
    lambda: Plain(-0.0),
    lambda: np.dtype([("a", "f4")]),
    lambda: "a".join,
]


@pytest.mark.parametrize("nest", NESTINGS)
def test_unlike_arguments_at_any_depth(module, nest):
    for first, second in UNLIKE:
        assert not shares(nest(first), nest(second)), (first, second)


@pytest.mark.parametrize("nest", NESTINGS)
def test_alike_arguments_at_any_depth(module, nest):
    for make in ALIKE:
        assert shares(nest(make()), nest(make())), make()


@pytest.mark.parametrize("nest", NESTINGS)
def test_untyped_merges_equal_numbers_but_not_the_zeros(nest):
    for one in (1.0, True, 1 + 0j, np.int8(1), np.float32(1), Fraction(1), Decimal(1)):
        assert shares(nest(1), nest(one), typed=False), one
    assert shares(nest(0), nest(0.0), typed=False)
    for first, second in [
        (0, -0.0),
        (0.0, -0.0),
        (0, np.float32(-0.0)),
        (0, Decimal("-0")),
        (0.1, Fraction(1, 10)),
        (0.1, np.float32(0.1)),
        (2**53, np.int64(2**53 + 1)),
        (1, np.timedelta64(1, "s")),
        (1, "1"),
    ]:
        assert not shares(nest(first), nest(second), typed=False), (first, second)


def exactly(x):
    """An independent statement of what makes two arguments the same."""
    if isinstance(x, float):
        return "float", struct.pack("d", x)
    if isinstance(x, dict):
        return "dict", [exactly(item) for item in x.items()]
    if isinstance(x, Frozen):
        return "Frozen", exactly(x.x)
    if isinstance(x, tuple | list | frozenset):
        return type(x).__name__, [exactly(item) for item in x]
    return type(x).__name__, x


atoms = st.sampled_from([0, 1, -1, -2, True, False, None, 0.0, -0.0, 1.0, math.nan, "", "a", b"a"])
arguments = st.recursive(
    atoms,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.lists(inner, max_size=2).map(tuple)
        | st.dictionaries(atoms, inner, max_size=2)
        | st.frozensets(atoms, max_size=2)
        | st.builds(Pair, inner, inner)
        | st.builds(Frozen, inner)
    ),
    max_leaves=3,
)
arguments |= arguments.map(lambda item: [item] * 300)  # Long enough to be spelled out apart.
calls = st.tuples(
    st.lists(arguments, max_size=2), st.dictionaries(st.sampled_from("ab"), arguments, max_size=2)
)


@settings(max_examples=150)
@given(st.lists(calls, min_size=2, max_size=12))
def test_calls_share_an_entry_exactly_when_they_are_alike(calls):
    cached, seen = lru_cache_ir(None)(lambda *args, **kwargs: Thing()), {}
    for index, (args, kwargs) in enumerate(calls * 3):
        # A listener turns the accelerator off, so each implementation meets the other's keys.
        with subscribe(id) if index % 3 == 1 else contextlib.nullcontext():
            result = cached(*args, **kwargs)
        assert seen.setdefault(repr(exactly([args, kwargs])), result) is result
    assert len(set(seen.values())) == len(seen)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: [0], lambda x: x.append(1)),
        (lambda: ({"a": []},), lambda x: x[0]["a"].append(1)),
        (lambda: Mutable(0), lambda x: setattr(x, "x", 1)),
        (
            lambda: Wrapped(ir.InsertionPoint.current.block.operations[0].result),
            lambda x: setattr(x, "signed", False),
        ),
    ],
)
def test_a_body_that_changes_its_argument_runs_each_time(module, cache, make, change):
    constant(0)
    cached = cache()(change)
    cached(make()), cached(make())
    assert cached.cache_stats().bypasses == {"mutable_argument": 2}


def test_the_key_is_a_snapshot():
    cached, items, record = lru_cache_ir(repr), [1], Unique(1)
    cached(items), cached(record)
    items.append(2)
    record.x = 2
    assert (cached(items), cached([1]), cached(record)) == ("[1, 2]", "[1]", "Unique(x=2)")


def holding(value):
    thing = Thing()
    thing.value = value
    return thing


@pytest.mark.parametrize("wrap", [lambda x: (x,), holding, lambda x: holding(holding(x))])
def test_a_result_that_holds_a_mutable_argument_is_not_kept(module, wrap):
    class Array:
        __hash__ = None

    register_key(Array, lambda array: 0)
    cached = lru_cache_ir(wrap)
    cached([1]), cached(Mutable(1)), cached(Array())
    assert cached.cache_stats().bypasses == {"mutable_argument": 3}


def test_a_record_with_identity_hits_whatever_it_holds(module):
    record = Unique(module)
    record.other = Unique(record)
    assert shares(record, record) and not shares(record, Unique(module))


def test_handles_are_keyed_by_identity(module):
    one = constant(1)
    for make in (i32, ir.UnitAttr.get, lambda: ir.Location.name("a"), lambda: ir.Value(one)):
        assert shares(make(), make())
    assert shares(i32(), ir.Type(i32()))
    assert shares(ir.AffineMap.get_identity(2), ir.AffineMap.get_identity(2))
    assert shares(one.owner.operation, one.owner.operation)
    assert not shares(i32(), ir.IntegerType.get_signed(32))
    assert not shares(ir.Location.name("a"), ir.Location.name("b"))
    assert not shares(ir.Location.unknown(), ir.Location.unknown().attr)
    assert not shares(one, constant(1))


def test_a_wrapper_counts_by_class_and_state_and_is_never_compared(module):
    class Other(Wrapped):
        pass

    class Slotted(ir.Value):
        __slots__ = ("signed",)

    def slotted(signed):
        result = Slotted(one)
        result.signed = signed
        return result

    one = constant(1)
    assert shares(Wrapped(one), Wrapped(one)) and shares(slotted(1), slotted(1))
    assert not shares(Wrapped(one), Wrapped(one, signed=False))
    assert not shares(slotted(1), slotted(0))
    assert not shares(Wrapped(one), Other(one))
    assert not shares(Wrapped(one), one)
    assert not ops(module, "test.cmp")


def test_a_scalar_that_holds_a_value_emits_nothing(module):
    one, two = constant(1), constant(2)
    assert shares((Scalar(one), 4), (Scalar(one), 4))
    assert not shares((Scalar(one), 4), (Scalar(two), 4))
    assert len(ops(module)) == 3


@pytest.mark.parametrize("kind", ["plain", "slots", "nested", "hash"])
def test_what_an_eq_or_a_hash_emits_is_thrown_away(module, kind):
    class Lazy(Scalar):
        __slots__ = ("value",) if kind == "slots" else ()

        def __hash__(self):
            return hash(self.ir_value()) if kind == "hash" else 7

    class Outer(Plain):
        pass

    scalars = [Lazy(n) for n in (1, 1, 1, 2)]
    arguments = list(map(Outer, scalars)) if kind == "nested" else scalars
    cached = lru_cache_ir(lambda x: Thing())
    for _ in range(3):  # Once a class is known to emit, it is keyed by its attributes.
        results = list(map(cached, arguments))
    assert len(ops(module)) == 1 and [scalar.value for scalar in scalars] == [1, 1, 1, 2]
    assert cached(arguments[1]) is results[2] is not results[3]


def test_attributes_never_stand_for_a_native_object(module):
    class Queue(collections.deque):
        pass

    first, second = Queue([1]), Queue([2])
    first.value = second.value = constant(1)
    cached = lru_cache_ir(sum)
    assert (cached(first), cached(second)) == (1, 2)


def test_a_class_need_not_be_hashable(module):
    class Meta(type):
        __eq__ = lambda cls, other: 1 / 0  # noqa: E731

    cls = Meta("Odd", (), {})
    cached = lru_cache_ir(lambda x: cls())
    assert cached(cls) is cached(cls) and cached(one := cls()) is cached(one)


def test_a_disowned_handle_is_no_error(module):
    cached, op = lru_cache_ir(lambda x: 1), constant(1).owner.operation
    cached(op)
    op.erase()
    assert cached(0) == cached(op) == 1


def test_a_bypass_makes_no_cycle():
    cached, thing = lru_cache_ir(lambda *args: 0), Thing()
    reference = weakref.ref(thing)
    gc.disable()
    try:
        cached(thing, np.zeros(1))
        del thing
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("answer", [lambda: 1, lambda: np.array([1, 1]), lambda: 1 / 0])
def test_only_a_real_true_is_equal(module, answer):
    class Odd:
        __hash__ = lambda self: 0  # noqa: E731
        __eq__ = lambda self, other: answer()  # noqa: E731

    one = Odd()
    assert shares(one, one) and not shares(one, Odd())


def test_ignore(module, cache):
    cached = cache(ignore=("loc",))(lambda n, loc=None, m=0: constant(n + m, loc=loc))
    first = cached(1, ir.Location.name("a"))
    assert first is cached(1, loc=ir.Location.name("b")) is cached(1)
    assert cached(1, None, 2) is cached(1, ir.Location.name("c"), 2) is not first


def test_an_exception_under_three_layers_runs_the_body_once(module):
    @lru_cache_ir
    def inner():
        constant(1)
        raise TypeError("mine")

    outer = lru_cache_ir(lambda: lru_cache_ir(lambda: inner())())
    with pytest.raises(TypeError, match="mine"):
        outer()
    assert len(ops(module, "arith.constant")) == 1


def test_register_key():
    class Shape:
        __hash__ = None

        def __init__(self, *dims):
            self.dims = list(dims)

    class Tile(Shape):
        pass

    cached = lru_cache_ir(lambda shape: Thing())
    assert cached(Tile(1)) is not cached(Tile(1))
    register_key(Shape, lambda shape: shape.dims)
    assert cached(Tile(1)) is cached(Tile(1))
    assert len({cached(Tile(1)), cached(Shape(1)), cached(Tile(1.0)), cached([1])}) == 4
    register_key(Tile, lambda tile: tile)
    assert "contains itself" in str(cached.cache_explain(Tile()))


@pytest.mark.parametrize("args", [(1, id), (Thing, 1), (float, id), (object, id)])
def test_register_key_refuses(args):
    with pytest.raises((TypeError, ValueError)):
        register_key(*args)


def nested(depth):
    item = 0
    for _ in range(depth):
        item = (item,)
    return item


def test_what_cannot_be_keyed_skips_the_cache(module):
    class Broken:
        __eq__ = object.__eq__

        def __hash__(self):
            raise RuntimeError

    loop = [1]
    loop += [loop, loop]
    unkeyable = [np.zeros(2), loop, nested(65), nested(5000), Broken(), module, module.body]
    cached = lru_cache_ir(lambda x: 1)
    assert [cached(x) for x in unkeyable] == [1] * 7
    assert cached.cache_stats().bypasses == {"unkeyable": 7}
    assert shares(nested(64), nested(64))


def test_shared_substructure_is_not_exponential(module):
    def tower(leaf):
        for _ in range(60):
            leaf = (leaf, leaf)
        return leaf

    one = constant(1)
    assert shares(tower((one, 0.0)), tower((ir.Value(one), 0.0)))
    assert not shares(tower((one, 0.0)), tower((one, -0.0)))
    assert not shares(tower(one), tower(constant(1)))
    assert lru_cache_ir(lambda: tower(1))()


@pytest.mark.parametrize("size", range(28, 36))
def test_shapes_on_either_side_of_the_size_of_a_token(size):
    def shape(last):
        return (0, (*range(size), (last,)))

    cached = lru_cache_ir(lambda x: Thing())
    first = cached(shape(1))
    assert cached(shape(1)) is first and cached.cache_explain(shape(1)).outcome == "hit"
    assert cached(shape(True)) is not first
    assert shares(shape(1), shape(1.0), typed=False)


def test_a_shape_is_described_as_written():
    cached = lru_cache_ir(lambda x: 0)
    cached((4, (), (10**5000,)))
    assert [entry.key for entry in cached.cache_entries()] == ["((4, (), (<16,610-bit int>,)))"]


def test_how_a_structure_is_shared_does_not_count():
    thing = Thing()
    big = (thing, *range(600))
    assert shares((big, big), (big, (thing, *range(600))))


def test_a_key_keeps_no_class_alive_and_a_new_class_is_new():
    cached = lru_cache_ir(lambda record: record._fields)
    for n in range(30):
        cls = collections.namedtuple("Record", f"field{n}")
        assert cached(cls(0)) == (f"field{n}",)
        reference = weakref.ref(cls)
        del cls
        gc.collect(1)
    gc.collect()
    assert reference() is None
