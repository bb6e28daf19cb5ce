"""A call misses after a variable that the body reads is rebound, or its result is changed."""

import dataclasses
import functools
import gc
import sys
import threading
import time
import weakref

import pytest
from support import Thing, add, building, constant, counts, function, ir, ops, script, value_of

import ircache
from ircache import lru_cache_ir
from ircache._memory.accelerator import IS_ACCELERATED

SCALE = 1
total = 0


def passes_on(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


class PassesOn:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self):
        return self.__wrapped__()


@pytest.mark.parametrize(
    "body",
    [
        lambda: SCALE,
        lambda: next(SCALE for _ in "a"),
        passes_on(lambda: SCALE),
        PassesOn(lambda: SCALE),
        lru_cache_ir(lambda: SCALE),
        functools.partial(lambda n: n * SCALE, 1),
    ],
)
def test_a_global(cache, monkeypatch, body):
    cached = cache()(body)
    assert (cached(), cached()) == (1, 1)
    monkeypatch.setitem(globals(), "SCALE", 2)
    assert "a new value of 'SCALE'" in cached.cache_explain().detail
    assert (cached(), cached(), counts(cached)) == (2, 2, (2, 2, 0))


def test_a_closure_variable_whose_address_is_reused(cache):
    cached = cache()(lambda: repr(scale))
    for n in range(20):
        scale = None
        scale = [n] if n % 2 else n + 0.5
        assert cached() == repr(scale)


def test_equal_plain_data_is_no_change(cache):
    cached = cache()(lambda: repr(scale))
    for text in ["(0.0, 1000)", "(0.0, 1000)", "(-0.0, 1000)", "(-0.0, 1000.0)"]:
        scale = eval(text)
        assert cached() == text
    assert counts(cached) == (1, 3, 0)


@pytest.mark.parametrize("slots", [(), ("__dict__",), ("scale", "other")])
def test_an_attribute_of_self(cache, slots):
    body = cache()(lambda self: self.scale)
    namespace = {"__slots__": slots, "factor": body} | ({} if "scale" in slots else {"scale": 1})
    builder = type("Builder", (), namespace)()
    owner = builder if slots else type(builder)
    for scale in (2, 3):
        owner.scale = scale
        assert builder.factor() == scale
        owner.other = scale
        assert builder.factor() == scale
    assert counts(body) == (2, 2, 0)


def test_class_methods_bound_methods_and_an_ignored_self():
    class Builder:
        scale = 1

        def read(self):
            return self.scale

        of_class = classmethod(lru_cache_ir(lambda cls: cls.scale))
        ignoring = lru_cache_ir(read, ignore=["self"])

    builder = Builder()
    readers = [Builder.of_class, lru_cache_ir(builder.read), builder.ignoring]
    for Builder.scale in (1, 2):
        assert [read() for read in readers * 2] == [Builder.scale] * 6


def test_each_instance_has_its_own_attributes():
    cached = lru_cache_ir(lambda self, n: self.scale * n)
    first, second = Thing(), Thing()
    first.scale = second.scale = 2
    cached(first, 1), cached(second, 1), cached(second, 2)
    first.scale = 3
    assert [cached(first, 1), cached(second, 1), counts(cached)] == [3, 2, (1, 4, 0)]


def test_names_that_the_body_assigns_do_not_count():
    runs = 0

    class Builder:
        count = 0

        @lru_cache_ir
        def fresh(self, n):
            global total
            nonlocal runs
            self.count += 1
            total, runs = total + 1, runs + 1
            return self.count

    builder = Builder()
    assert [builder.fresh(n) for n in (0, 1, 0, 1)] == [1, 2, 1, 2]


def test_assigning_another_objects_attribute_hides_nothing():
    builder, other = Thing(), Thing()
    other.count = 0

    @lru_cache_ir
    def read(self):
        other.count += 1
        return self.count

    assert [read(builder) for builder.count in (1, 1, 2)] == [1, 1, 2] and other.count == 2


def test_a_cached_property_may_be_filled_but_not_rebound():
    class Builder:
        width = functools.cached_property(lambda self: 8)
        read = lru_cache_ir(lambda self: self.width)

    first, second = Builder(), Builder()
    first.read(), first.read(), second.read()
    second.width = 16
    assert second.read() == 16 and counts(Builder.read) == (1, 3, 0)


def test_an_equal_record_hits():
    @dataclasses.dataclass(frozen=True)
    class Layout:
        shape: list
        rank = lru_cache_ir(lambda self: len(self.shape))

    assert Layout([1]).rank() == Layout([1]).rank() and counts(Layout.rank) == (1, 1, 0)


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"frozen": True, "slots": True}])
def test_a_class_attribute_of_a_record(cache, options):
    @dataclasses.dataclass(**options)
    class Layout:
        shape: list
        scales = None
        size = cache()(lambda self: self.shape[0] * self.scales[0])

    layouts = [Layout([2]), Layout([2]), Layout([2])]
    for Layout.scales in ([1], [3]):
        assert [layout.size() for layout in layouts] == [2 * Layout.scales[0]] * 3
    assert counts(Layout.size) == (4, 2, 0)


def test_a_class_attribute_of_a_wrapper_and_of_an_outlined_record(module):
    class Scalar(ir.Value):
        scale = 1
        factor = lru_cache_ir(lambda self: self.scale)

    @dataclasses.dataclass
    class Tensor:
        value: object
        scale = 1
        factor = ircache.outline(lambda self: add(self.value, constant(self.scale)))

    with function("f"):
        scalar = Scalar(constant(0))
        for Scalar.scale in (1, 1, 2):
            assert scalar.factor() == Scalar.scale
        for Tensor.scale in (1, 1, 2):
            Tensor(constant(0)).factor()
    assert counts(Scalar.factor) == counts(Tensor.factor) == (1, 2, 0)


@pytest.mark.parametrize("ignore", [(), ("self",)])
def test_a_tuple_of_another_instance_that_has_the_same_key(ignore):
    class Builder:
        def __eq__(self, other):
            return True

        def __hash__(self):
            return 0

        @lru_cache_ir(ignore=ignore)
        def rows(self):
            return self.layout[0][0]

    first, second = Builder(), Builder()
    first.layout, second.layout = ((2,), []), ((2,), [])
    assert (first.rows(), second.rows(), counts(Builder.rows)) == (2, 2, (1, 1, 0))
    second.layout = ((3,), [])
    assert second.rows() == 3


def test_a_thread_local_self(cache):
    class Builder(threading.local):
        scale = 1
        factor = cache()(lambda self: self.scale)

    builder = Builder()
    assert builder.factor() == builder.factor() == 1
    assert [builder.factor() for builder.scale in (2, 2, 3)] == [2, 2, 3]
    assert counts(Builder.factor) == (2, 3, 0)


def test_a_nested_functions_local_hides_no_closure_variable():
    @lru_cache_ir
    def read():
        def nested():
            scale = 0
            return lambda: scale

        return scale + nested()()

    scale = 1
    assert read() == 1
    scale = 2
    assert read() == 2


def test_outline_sees_globals_and_attributes(module, monkeypatch):
    builder, emit = Thing(), ircache.outline(lambda self: constant(self.scale * SCALE))
    with function("f"):
        for builder.scale, scale in [(1, 1), (1, 1), (2, 1), (2, 3)]:
            monkeypatch.setitem(globals(), "SCALE", scale)
            emit(builder)
    assert [value_of(op.result) for op in ops(module, "arith.constant")] == [1, 2, 6]
    assert counts(emit) == (1, 3, 0)


@pytest.mark.parametrize("hold", [lambda module: module, lambda module: [module]])
def test_an_old_value_is_not_kept_alive(hold):
    cached = lru_cache_ir(lambda: held is None)
    with building() as module:
        held, reference = hold(module), weakref.ref(module)
    cached()
    gc.collect()
    cached()
    held = module = None
    gc.collect()
    assert reference() is None and cached() is True and counts(cached) == (1, 2, 0)


def test_an_attribute_does_not_keep_a_weak_self_alive():
    cached, builder = ircache.weak_cache_ir(lambda self: len(self.children)), Thing()
    builder.children = [builder]
    cached(builder)
    gc.collect()
    cached(builder)
    del builder
    gc.collect()
    assert cached.cache_info()[::3] == (1, 0)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: [1], lambda result: result.append(2)),
        (lambda: [1], lambda result: result.__setitem__(0, 1.0)),
        (lambda: {"a": 1}, lambda result: result.update(a=2)),
        (lambda: {1}, lambda result: result.add(2)),
        (lambda: ([1], 2), lambda result: result[0].clear()),
        (lambda: {"a": [1]}, lambda result: result["a"].pop()),
    ],
)
def test_a_changed_result(cache, make, change):
    cached = cache()(make)
    result = cached()
    assert cached() is result
    change(result)
    assert repr(cached()) == repr(make()) and counts(cached) == (1, 2, 0)


def test_a_ttl_needs_no_policy():
    cached = ircache.ttl_cache_ir(2, ttl=0.3)(lambda n: [n])
    first = cached(1)
    assert cached(1) is first and cached(2)
    time.sleep(0.35)
    assert cached(1) is not first and cached.cache_stats().evictions == {"expired": 2}


@pytest.mark.skipif(not IS_ACCELERATED, reason="only the accelerator adds no frame")
@pytest.mark.parametrize("name", ["lru_cache_ir", "ttl_cache_ir", "weak_cache_ir"])
def test_recursion_goes_as_deep_as_in_functools(name):
    source = f"""
        import ircache
        depth = ircache.{name}(lambda n: n and 1 + depth(n - 1))
        print(depth(900))
    """
    assert script(source) == "900"


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    shape: tuple


@pytest.mark.skipif(not IS_ACCELERATED, reason="it is about the accelerator")
@pytest.mark.parametrize(
    "decorate",
    [
        lru_cache_ir,
        ircache.ttl_cache_ir,
        ircache.weak_cache_ir,
        lru_cache_ir(depends_on=int, on_evict=id),
        lru_cache_ir(key=lambda x, ip=None: x),
    ],
)
def test_common_hits_run_no_python_code(module, decorate):
    cached, ip = decorate(lambda x, ip=None: [SCALE]), ir.InsertionPoint(module.body)
    arguments = [*map(ir.IntegerType.get_signless, range(1, 33)), Thing(), Slotted((1, 2))]
    frames = []
    for profile in (None, None, lambda frame, event, _: event == "call" and frames.append(frame)):
        gc.collect(0)  # A collection among the calls would run ircache's callback.
        frames.clear()
        sys.setprofile(profile)
        for argument in arguments:
            cached(argument)
            cached(argument, ip=ip)
        sys.setprofile(None)
    modules = {frame.f_globals["__name__"] for frame in frames}
    assert not [name for name in modules if name.startswith("ircache")]


def test_an_outlined_method_takes_the_values_of_self_as_parameters(module):
    class Tensor:
        def __init__(self, value):
            self.value = value

        def __extract_mlir_values__(self):
            return [self.value]

        @ircache.outline
        def doubled(self):
            return add(self.value, self.value)

    with function("f"):
        for n in (1, 2):
            Tensor(constant(n)).doubled()
    assert counts(Tensor.doubled) == (1, 1, 0)
