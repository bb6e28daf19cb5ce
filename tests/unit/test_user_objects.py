"""What ircache does with the objects that a program passes to it, or returns through it."""

import dataclasses
import enum
import functools
import operator

import numpy as np
import pytest
from support import Thing, constant, counts, function, i32, ir, region, use, value_of

import ircache
from ircache import lru_cache_ir


@dataclasses.dataclass
class Tensor:
    value: object
    owner: object = None


class Spec:
    def __init__(self, x):
        self.x = x

    def __eq__(self, other):
        return self.x == other.x

    def __hash__(self):
        return hash(tuple(self.x) if type(self.x) is list else self.x)


class Tile:
    def __init__(self, width):
        self.width = width

    def __hash__(self):
        return hash(self.width)


Red, Round = (enum.IntEnum(name, "ONE") for name in ("Red", "Round"))


class Bytes(int):
    pass


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (1, 1.0),
        (1, True),
        (0.0, -0.0),
        (Red.ONE, Round.ONE),
        (1, Bytes(1)),
        ((1, (2,)), (1, (2.0,))),
        ([1], [True]),
        (Spec(1), Spec(1.0)),
        (np.float32(1), np.float64(1)),
    ],
)
def test_equal_objects_that_hold_different_values_are_different_keys(first, second):
    cached = lru_cache_ir(lambda spec: Thing())
    results = [cached(Spec(x)) for x in (first, second, first, second)]
    assert results[0] is results[2] is not results[1] is results[3]


@pytest.mark.parametrize("cls", [Spec, Tile])
@pytest.mark.parametrize(("before", "after"), [(8, 16), (-1, -2), (1, 1.0)])
def test_a_changed_object_misses(cls, before, after):
    cached, argument = lru_cache_ir(lambda obj: repr(vars(obj))), cls(before)
    assert cached(argument) == cached(argument)
    vars(argument).update(dict.fromkeys(vars(argument), after))
    assert cached(argument) == repr(vars(argument)) and counts(cached) == (1, 2, 0)


def test_attributes_that_are_filled_lazily_keep_hits():
    class Shape(Spec):
        _rank = None

        @functools.cached_property
        def size(self):
            return 4

    cached, shape = lru_cache_ir(lambda shape: shape.size), Shape(1)
    cached(shape)
    shape._rank, shape.memo = 2, {"a": 1}
    cached(shape), cached(Shape(1))
    assert counts(cached) == (2, 1, 0)


def test_so_does_a_cached_property_of_a_frozen_dataclass():
    @dataclasses.dataclass(frozen=True)
    class Shape:
        extents: tuple
        rank = functools.cached_property(lambda self: len(self.extents))

    cached = lru_cache_ir(lambda shape: shape.rank)
    assert cached(Shape((1, 2))) == cached(Shape((1, 2))) == 2 and counts(cached) == (1, 1, 0)


@pytest.mark.parametrize(("answer", "hits"), [(np.True_, 1), (np.array([True]), 0), (1, 0)])
def test_another_librarys_boolean_is_an_answer(answer, hits):
    cls = type("Equal", (), {"__eq__": lambda self, other: answer, "__hash__": lambda self: 1})
    cached = lru_cache_ir(lambda obj: 0)
    cached(cls()), cached(cls())
    assert cached.cache_info().hits == hits


@pytest.mark.parametrize("other", [1, [1], np.ones(1)], ids=["flat", "list", "unkeyable"])
def test_an_argument_is_hashed_once_a_call(other):
    calls = []

    class Counted(Spec):
        def __hash__(self):
            calls.append(1)
            return 1

    cached = lru_cache_ir(lambda *args: 0)
    for number in (1, 1, 2):
        cached(Counted(number), other)
    assert len(calls) == 3


def test_no_method_of_a_container_subclass_runs():
    def refuse(*args):
        raise AssertionError

    names = ("items", "keys", "values", "__iter__", "__len__", "__getitem__", "__getattr__")
    for base, content in ((dict, {"a": 1}), (list, [1]), (tuple, (1,))):
        cls = type("Loud", (base,), dict.fromkeys(names, refuse))
        cached = lru_cache_ir(lambda obj, cls=cls, content=content: cls(content))
        assert cached(cls(content)) is cached(cls(content))
        assert cached.cache_explain(cls(content)).outcome == "hit"


def test_with_caching_off_nothing_is_looked_at():
    class Opaque:
        pass

    looked = []
    ircache.register_key(Opaque, looked.append)
    cached = lru_cache_ir(depends_on=lambda: looked.append(1))(lambda obj: obj)
    plain = lru_cache_ir(lambda obj: obj)
    plain(1)
    with ircache.disabled():
        cached(Opaque()), plain((Opaque(),))
    assert not looked


@pytest.mark.parametrize(
    ("make", "is_cached"),
    [
        (lambda: list(range(1_500)), True),
        (lambda: list(range(1_501)), False),
        (lambda: tuple(range(10_000)), True),
        (lambda: tuple(range(10_001)), False),
        (lambda: Tensor(dict.fromkeys(range(10**5))), False),
    ],
)
def test_the_budget(make, is_cached):
    keyed, returned = lru_cache_ir(lambda obj: 0), lru_cache_ir(make)
    keyed(make()), keyed(make()), returned(), returned()
    assert keyed.cache_stats().bypasses == ({} if is_cached else {"unkeyable": 2})
    assert returned.cache_stats().bypasses == ({} if is_cached else {"too_large": 2})


def test_a_record_past_the_budget_is_not_keyed_by_identity():
    record = dataclasses.make_dataclass("Record", ["items"], eq=False)([0] * 5_000)
    cached = lru_cache_ir(lambda record: record.items[0])
    cached(record)
    record.items[0] = 1
    assert cached(record) == 1 and counts(cached) == (0, 0, 2)


def test_a_result_may_point_back_at_a_large_builder(module):
    builder = Thing()
    builder.emitted = [constant(0)] * 100_000
    cached = lru_cache_ir(lambda builder, n: Tensor(constant(n), builder))
    assert cached(builder, 1) is cached(builder, 1)


def entered(ip, n):
    with ip:
        return constant(n)


def inserted(ip, n):
    ip.insert((value := constant(n, ip=False)).owner)
    return value


def moved(ip, n):
    (value := constant(n)).owner.move_before(use(ip=ip))
    return value


WRAPPERS = {
    "bare": (lambda value: value, lambda value: value),
    "op": (lambda value: value.owner, lambda op: ir.Value(op.result)),
    "tuple": (lambda value: (value, 1), operator.itemgetter(0)),
    "record": (Tensor, operator.attrgetter("value")),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("build", [entered, lambda ip, n: constant(n, ip=ip), inserted, moved])
def test_ir_that_is_built_elsewhere_is_not_stored(module, build, wrapper):
    (wrap, unwrap), builder = WRAPPERS[wrapper], Thing()
    cached = lru_cache_ir(lambda builder, n: wrap(build(builder.ip, n)))
    for _ in range(2):
        builder.ip = ir.InsertionPoint(block := region())
        value = unwrap(cached(builder, 1))
        assert ir.InsertionPoint(value.owner).block == block
    assert cached.cache_stats().bypasses == {"built_elsewhere": 2}


def test_nor_is_a_value_that_is_fetched_from_elsewhere(module):
    with ir.InsertionPoint(region()):
        value = constant(1)
    cached = lru_cache_ir(name="fetched")(lambda: value)
    cached()
    assert cached.cache_stats().bypasses == {"built_elsewhere": 1}
    assert "Pass that insertion point as ip=" in " ".join(str(ircache.report()).split())


def test_nor_is_the_hit_of_an_inner_call_at_another_insertion_point(module):
    inner, ip = lru_cache_ir(constant), ir.InsertionPoint(region())
    outer = lru_cache_ir(lambda: (inner(1, ip=ip),))
    inner(1, ip=ip), outer()
    assert outer.cache_stats().bypasses == {"built_elsewhere": 1}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_hoisted_constant_hits(module, wrapper):
    wrap, unwrap = WRAPPERS[wrapper]
    with function("f"):
        start = ir.InsertionPoint(use())
        cached = lru_cache_ir(lambda n: wrap(entered(start, n)))
        with ir.InsertionPoint(region()):
            assert cached(3) is cached(3) and value_of(unwrap(cached(3))) == 3


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_result_of_an_op_with_a_region_hits(module, wrapper):
    @lru_cache_ir(pure=True)
    def loop():
        op = ir.Operation.create("test.loop", [i32()], regions=2)
        with ir.InsertionPoint(op.regions[0].blocks.append()):
            use(constant(1))
        return WRAPPERS[wrapper][0](ir.Value(op.result))

    assert loop() is loop()


@pytest.mark.parametrize("decorate", [lru_cache_ir, ircache.ttl_cache_ir, ircache.outline])
def test_depends_on(module, decorate):
    flags, asked = {"scale": 1}, []

    def ambient():
        asked.append(1)
        return dict(flags)

    cached = decorate(depends_on=ambient)(functools.partial(scaled, Settings(flags)))
    with function("f"):
        cached(), cached()
        flags["scale"] = 2
        assert "the result of depends_on" in cached.cache_explain().detail
        cached()
    assert counts(cached) == (1, 2, 0) and len(asked) == 4
    assert "constant 2" in str(module)


class Settings:
    def __init__(self, flags):
        self.flags = flags


def scaled(settings):
    return constant(settings.flags["scale"])


def test_a_depends_on_that_fails_is_a_bypass():
    cached = lru_cache_ir(depends_on=lambda: 1 / 0)(abs)
    assert cached(-1) == 1 and "depends_on raised ZeroDivisionError" in str(cached.cache_explain(1))


@pytest.mark.parametrize("wrap", [lambda value: (value,), Tensor])
def test_a_value_that_was_only_found_is_not_served_in_another_function(module, wrap):
    builder, cached = Thing(), lru_cache_ir(lambda builder: wrap(builder.parameter))
    with function("f", i32()) as (builder.parameter,):
        assert cached(builder) is cached(builder)
    cached(builder)
    assert cached.cache_stats().bypasses == {"built_elsewhere": 1}


def test_a_change_that_only_equality_reads_is_a_miss():
    class Layout(Spec):
        def __hash__(self):
            return 0

    layout, width = Layout(16), lru_cache_ir(lambda layout: layout.x)
    width(layout)
    layout.x = 32
    assert width(Layout(32)) == width(layout) == 32 and width(Layout(16)) == 16


def test_filling_a_cached_property_is_no_change(module):
    @dataclasses.dataclass
    class Shape:
        dims: tuple
        rank = functools.cached_property(lambda self: len(self.dims))

    class Vector(ir.Value):
        rank = functools.cached_property(lambda self: 1)

    rank, value = lru_cache_ir(lambda x: x.rank), constant(1)
    assert [(rank(Shape((4, 8))), rank(Vector(value))) for _ in range(3)] == [(2, 1)] * 3
    assert counts(rank) == (4, 2, 0)


@pytest.mark.parametrize(("emit", "most"), [(use, 32), (lambda: constant(1), 256)])
def test_an_objects_list_of_ir_has_a_smaller_budget(module, emit, most):
    cached, listed = lru_cache_ir(lambda x: 0), [emit() for _ in range(most)]
    cached(Tensor(listed)), cached(Tensor(listed))
    listed.append(emit())
    cached(Tensor(listed)), cached(listed)
    assert counts(cached) == (1, 2, 1)
