"""`persistent_cache_ir` in one process: results, modules, options, inspection and check mode."""

import collections
import dataclasses
import functools
import gc
import os
import pickle
import struct
import warnings
import weakref

import cloudpickle
import pytest
from builder import build, entry_files, expected, fresh
from hypothesis import given
from hypothesis import strategies as st
from support import Thing, counts, in_threads, ir, new_context, ops, run_passes, script

import ircache
from ircache import persistent_cache_ir

SOURCE = """
func.func @main() -> i32 {
  %0 = arith.constant 20 : i32
  %1 = arith.addi %0, %0 : i32 loc("kernel.py":3:1)
  return %1 : i32
}
"""
SCALE = 2

ATOMS = st.none() | st.booleans() | st.integers() | st.floats() | st.complex_numbers()
ATOMS |= st.binary() | st.text(st.characters(exclude_categories=()))
RESULTS = st.recursive(
    ATOMS,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(ATOMS, inner),
    max_leaves=12,
)


def exactly(value):
    """A form that is equal only for the same types, order and bits."""
    if type(value) in (tuple, list, dict):
        return type(value), [*map(exactly, value.items() if type(value) is dict else value)]
    if type(value) in (float, complex):
        return type(value), struct.pack("dd", value.real, value.imag)
    return type(value), value


def returning(**options):
    """A function that returns its second argument, under the key that is its first."""
    return persistent_cache_ir(lambda key, result: result, ignore=["result"], **options)


def cold_warm_and_off(call):
    results = [call(), call()]
    with ircache.disabled():
        return [*results, call()]


def parse(source=SOURCE):
    return ir.Module.parse(source, new_context())


def lower(module):
    run_passes(module, "canonicalize")
    return module


@given(result=RESULTS)
def test_results_keep_their_types_and_bits(result):
    cached, key = returning(), os.urandom(8)
    for returned in cold_warm_and_off(lambda: cached(key, result)):
        assert exactly(returned) == exactly(result)
    assert counts(cached) == (1, 1, 1)


def test_a_miss_returns_what_a_hit_would():
    inner, cached = [10**5000], returning()
    for first, second in cold_warm_and_off(lambda: cached(0, (inner, inner))):
        assert first == second == inner and first is not second and first is not inner


def test_a_result_over_a_limit_is_a_counted_bypass(store):
    cached, endless = returning(), []
    endless.append(endless)
    too_large = [bytes(2**20)] * 1025
    assert cached(0, endless) is endless and cached(1, too_large) is too_large
    assert cached.cache_stats().bypasses == {"too_large": 2} and not entry_files(store)


def test_an_exception_passes_through_and_is_not_stored(store):
    cached = fresh()
    with pytest.raises(ZeroDivisionError):
        cached(1, during=lambda: 1 / 0)
    assert not entry_files(store)
    assert cached(1) == expected(1) and counts(cached) == (0, 2, 0)


def test_a_module_is_lowered_in_a_copy_and_comes_back_in_its_context():
    module, cached = parse(), persistent_cache_ir(lower)
    before, wanted = str(module), str(lower(parse()))
    with new_context():
        results = cold_warm_and_off(lambda: cached(module))
    for result in results:
        assert type(result) is ir.Module and result.context is module.context
        assert str(result) == wanted != before == str(module)
    assert counts(cached) == (1, 1, 1)


def test_modules_in_containers_and_operations_are_copied_too():
    @persistent_cache_ir
    def mark(op, modules):
        op.attributes["marked"] = ir.UnitAttr.get(op.context)
        return str(op), {"lowered": [lower(module) for module in modules["all"]]}

    module, other = parse(), parse()
    before = str(module)
    results = cold_warm_and_off(lambda: mark(module.body.operations[0], {"all": [other]}))
    for text, result in results:
        assert "marked" in text and not ops(result["lowered"][0], "arith.addi")
    assert str(module) == str(other) == before and counts(mark) == (1, 1, 1)


def test_a_call_leaves_nothing_at_the_callers_insertion_point(module):
    cached, other = persistent_cache_ir(lower), ir.Module.parse(SOURCE)
    cold_warm_and_off(lambda: cached(other))
    assert len(module.body.operations) == 0 and counts(cached) == (1, 1, 1)


def test_a_module_keeps_its_locations():
    module, cached = parse(), persistent_cache_ir(lambda module: module)
    for result in cold_warm_and_off(lambda: cached(module)):
        assert '"kernel.py":3:1' in result.operation.get_asm(enable_debug_info=True)


@pytest.mark.parametrize(("locations", "hits"), [(True, 0), (False, 1)])
def test_locations_count_unless_they_are_left_out(locations, hits):
    cached = persistent_cache_ir(lower, locations=locations)
    cached(parse()), cached(parse(SOURCE.replace("kernel.py", "moved.py")))
    assert cached.cache_info().hits == hits


def test_without_an_argument_a_module_goes_to_the_current_context_or_a_new_one():
    cached = persistent_cache_ir(lambda: ir.Module.parse("", context), ignore=["context"])
    context = new_context()
    for _ in range(2):
        with new_context() as current:
            assert cached().context is current
    assert counts(cached) == (1, 1, 0)
    assert cached().context not in (context, current)


def test_an_entry_that_this_context_cannot_parse_is_a_miss():
    @persistent_cache_ir(ignore=["context"])
    def make(context):
        is_allowed = context.allow_unregistered_dialects
        return ir.Module.parse('"unknown.op"() : () -> ()' if is_allowed else "", context)

    assert len(make(new_context()).body.operations) == 1
    assert "cannot be rebuilt here" in make.cache_explain(ir.Context()).detail
    assert len(make(ir.Context()).body.operations) == 0


def test_no_ir_is_kept_alive():
    cached, references = persistent_cache_ir(lower), []
    for _ in range(2):
        module = parse()
        references += map(weakref.ref, (module, module.context, cached(module)))
    del module
    gc.collect()
    assert [reference() for reference in references] == [None] * 6


def test_the_way_an_argument_is_passed_does_not_count_but_its_parameter_does():
    cached = persistent_cache_ir(lambda a=0, b=0, **rest: (a, b, list(rest)))
    assert cached(1, 2) == cached(1, b=2) == cached(b=2, a=1) and counts(cached) == (2, 1, 0)
    assert cached(a=1) != cached(b=1) and cached(x=1, y=1) != cached(y=1, x=1)


def test_key_stands_in_for_the_arguments():
    cached = persistent_cache_ir(lambda thing, n: n, key=lambda thing, n: n % 2)
    assert [cached(Thing(), n) for n in (1, 2, 3)] == [1, 2, 1]


def test_depends_on_is_called_once_a_call_and_joins_the_key():
    flags = iter([0, 1, 0])
    cached = persistent_cache_ir(lambda items: len(items), depends_on=lambda: next(flags))
    assert [cached([1]) for _ in range(3)] == [1, 1, 1] and counts(cached) == (1, 2, 0)


def test_an_unkeyable_argument_is_a_bypass_with_one_warning_at_the_call(store):
    cached = persistent_cache_ir(lambda device: 1)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        assert cached(iter([])) == cached(iter([])) == 1
    (warning,) = seen
    assert warning.filename == __file__
    assert all(word in str(warning.message) for word in ("'device'", "register_key"))
    assert cached.cache_stats().bypasses == {"unkeyable": 2} and not store.exists()


@pytest.mark.filterwarnings("ignore:.*the body changed")
def test_a_body_that_changes_its_argument_is_not_stored():
    cached = persistent_cache_ir(lambda items: items.pop())
    for _ in range(2):
        items = [1, 2]
        assert cached(items) == 2 and items == [1]
    assert cached.cache_stats().bypasses == {"mutable_argument": 2}


def test_a_body_that_calls_itself_with_the_same_key_does_not_wait():
    cached = fresh()
    assert cached(1, during=lambda: (cached(1), cached(2))) == expected(1)
    assert cached.cache_stats().bypasses == {"reentrant": 1} and cached.cache_info().currsize == 2


def test_one_thread_runs_the_body_and_the_others_get_its_result():
    cached, results = fresh(), []
    in_threads(lambda _: results.extend(map(cached, range(5))), 6)
    assert sorted(results) == sorted(6 * [*map(expected, range(5))])
    assert counts(cached) == (25, 5, 0)


@dataclasses.dataclass
class Target:
    width: int

    @persistent_cache_ir
    def method(self, n):
        return self.width * n

    @classmethod
    @persistent_cache_ir
    def named(cls, n):
        return f"{cls.__name__} {n}"

    @persistent_cache_ir
    @staticmethod
    def static(n):
        return -n


def test_methods():
    assert [Target(width).method(3) for width in (2, 4, 2)] == [6, 12, 6]
    assert Target.named(1) == Target(2).named(1) == "Target 1"
    assert Target.static(1) == Target(2).static(1) == -1
    assert [f.cache_info().hits for f in (Target.method, Target.named, Target.static)] == [1, 1, 1]


def test_partials_differ_by_their_arguments():
    square, cube = (persistent_cache_ir(functools.partial(pow, exp=n)) for n in (2, 3))
    assert (square(2), cube(2), square(2)) == (4, 8, 4) and counts(square) == (1, 1, 0)


def test_it_pickles_by_name_or_with_its_options(tmp_path, store):
    assert pickle.loads(pickle.dumps(build)) is build
    cached = persistent_cache_ir(lambda n, log: n * 2, directory=tmp_path, ignore=["log"])
    cached(2, None)
    sent = f"import pickle; f = pickle.loads({cloudpickle.dumps(cached)!r})"
    assert script(f"{sent}; print(f(3, object()), f.cache_info().misses)") == "6 1"
    assert len(entry_files(tmp_path)) == 2 and not store.exists()


@pytest.mark.parametrize(
    ("option", "value", "error"),
    [
        ("directory", 1, TypeError),
        ("directory", " ", ValueError),
        ("remote", 6379, TypeError),
        ("remote", "cache-host", ValueError),
        ("locations", "no", TypeError),
        ("host", None, TypeError),
        ("depends_on", "FLAG", TypeError),
        ("ignore", "log", TypeError),
        ("maxsize", 1, TypeError),
    ],
)
def test_a_bad_option_is_an_error_that_names_it(option, value, error):
    with pytest.raises(error, match=option):
        persistent_cache_ir(**{option: value})


def test_explain_names_what_differs_and_changes_nothing(monkeypatch, store):
    cached = persistent_cache_ir(lambda n, text: SCALE * n)
    assert "has no entries" in cached.cache_explain(1, "confidential").detail
    cached(1, "confidential"), cached(2, "other")
    before = [(path.read_bytes(), path.stat().st_mtime_ns) for path in entry_files(store)]
    assert cached.cache_explain(1, "confidential").outcome == "hit"
    assert cached.cache_explain(3, "other").detail.endswith("differs in parameter 'n'")
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert cached.cache_explain(2, "other").detail.endswith("differs in global SCALE")
    assert cached.cache_explain(iter([]), "").reason == "unkeyable"
    assert before == [(path.read_bytes(), path.stat().st_mtime_ns) for path in entry_files(store)]
    assert counts(cached) == (0, 2, 0) and not any(b"confidential" in data for data, _ in before)


def test_only_cache_clear_removes_entries_and_only_its_functions():
    evicted, other = [], returning()
    cached = fresh(on_evict=evicted.append)
    cached(1), cached(2), cached(1), other(1, 1)
    ircache.clear_all(), ircache.invalidate()
    entries = cached.cache_entries()
    assert [(entry.scope, entry.hits) for entry in entries] == [("disk", 0), ("disk", 1)]
    assert cached.cache_info() == (1, 2, None, 2)
    cached.cache_clear()
    assert [(event.cause, event.key) for event in evicted] == [("cleared", e.key) for e in entries]
    assert cached.cache_info() == (0, 0, None, 0) and other.cache_info().currsize == 1


def test_events_and_the_report_show_the_hits_and_the_time_saved(events):
    cached = fresh(name="reported build")
    cached(1)
    made_in = cached.cache_stats().body_seconds
    cached(1), cached(1)
    assert [(e.kind, e.source) for e in events] == [("miss", None), *[("hit", "disk")] * 2]
    report = ircache.report()
    (row,) = [row for row in report.to_dict()["caches"] if row["name"] == "reported build"]
    assert row["storage"]["disk_hits"] == 2 and row["storage"]["saved_seconds"] == 2 * made_in
    assert row["saved_seconds"] == pytest.approx(2 * made_in - row["overhead_seconds"])
    assert row["overhead_seconds"] > 0 and "2 hits on disk" in " ".join(str(report).split())


@pytest.mark.parametrize(
    ("stored", "now", "difference"),
    [
        (0.0, -0.0, "the result is now -0.0, and was 0.0"),
        (1, True, "is now a bool, and was a int"),
        ([1], [1, 2], "now has 2 items, and had 1"),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, "a key of the result is now 'b', and was 'a'"),
        ({"code": [bytes(99) + b"a"]}, {"code": [bytes(99) + b"b"]}, "['code'][0][95:119] is now"),
    ],
)
def test_check_mode_names_the_first_difference(stored, now, difference):
    cached = returning(name="impure")
    cached(7, stored)
    with ircache.checking(), pytest.raises(ircache.CacheMismatch) as error:
        cached(7, now)
    assert all(part in str(error.value) for part in ("impure(7, ", __file__, difference))
    assert exactly(cached(7, now)) == exactly(stored)


def test_check_mode_names_the_line_of_a_module_that_differs():
    cached = returning()
    with new_context():
        cached(0, parse())
        with ircache.checking(), pytest.raises(ircache.CacheMismatch, match=r"20 : i32.*21 : i32"):
            cached(0, parse(SOURCE.replace("20", "21")))


def test_check_mode_raises_no_false_alarm():
    resource = """
        module attributes {test.weights = dense_resource<blob> : tensor<1xi32>} {}
        {-# dialect_resources: {builtin: {blob: "0x0400000007000000"}} #-}
    """
    inner, runs = fresh(), []

    @persistent_cache_ir(locations=False, ignore=["runs", "inner"])
    def pure(module):
        runs.append(1)
        return module, float("nan"), inner(1)

    with ircache.checking():
        for source in (SOURCE, SOURCE.replace("kernel.py", "moved.py"), resource, resource):
            pure(parse(source))
    assert counts(pure) == (2, 2, 0) and len(runs) == 4


Job = collections.namedtuple("Job", "module passes")


@dataclasses.dataclass
class Request:
    jobs: object
    log: list


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda module: Job(module, "cse"), lambda job: job.module),
        (lambda module: Request({"a": [module]}, []), lambda request: request.jobs["a"][0]),
        (lambda module: collections.deque([module], 2), lambda queue: queue[0]),
        (lambda module: collections.defaultdict(list, a=module), lambda table: table["a"]),
        (lambda module: [*range(20_000), module], lambda items: items[-1]),
    ],
    ids=["named tuple", "dataclass", "deque", "defaultdict", "long list"],
)
def test_a_module_is_copied_in_any_container_or_record(pack, unpack):
    @ircache.persistent_cache_ir
    def lower(holder):
        run_passes(unpack(holder), "canonicalize")
        return unpack(holder)

    with new_context():
        module = parse()
        before = str(module)
        cold, warm = lower(pack(module)), lower(pack(module))
        assert str(cold) == str(warm) != before == str(module)
    assert counts(lower) == (1, 1, 0)


@pytest.mark.filterwarnings("ignore:.*the body changed")
def test_a_change_to_a_record_around_a_module_reaches_the_caller():
    @ircache.persistent_cache_ir
    def lower(request):
        request.log = [request.jobs[0]]
        request.jobs.append("done")

    with new_context():
        module = parse()
        request = Request(jobs := [module], [])
        lower(request)
        assert request.jobs is jobs and jobs[1:] == ["done"] and request.log == jobs[:1]
    assert lower.cache_stats().bypasses == {"mutable_argument": 1}
