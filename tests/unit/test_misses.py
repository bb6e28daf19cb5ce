"""`IRCACHE_ON_MISS`, and where else the reason for a miss goes."""

import logging
import os
import pickle
import sys

import pytest
from support import counts, in_threads, script

import ircache
from ircache import CacheMiss, persistent_cache_ir
from ircache._core.function import decorate
from ircache._persistent.decorator import FunctionCache
from ircache._persistent.options import PersistentOptions
from ircache._persistent.storage.disk import Disk

WIDTH = 32
BY_TARGET = "the nearest entry differs in parameter 'target'"


class Lookup(FunctionCache):
    miss_is_compile = False


@pytest.fixture
def build(request):
    """A function with one entry."""

    @persistent_cache_ir(name=request.node.name)
    def build(target):
        return f"i{WIDTH} for {target} at {os.environ.get('LEVEL')}"

    build("cpu")
    return build


@pytest.fixture
def on_miss(monkeypatch):
    return lambda value: monkeypatch.setenv("IRCACHE_ON_MISS", value)


def row_of(cached):
    rows = ircache.report().to_dict()["caches"]
    return next(row for row in rows if row["name"] == cached.cache_stats().name)


@pytest.mark.parametrize("value", ["error", " Error\r", '"ERROR"'])
def test_error_serves_a_hit_and_refuses_a_miss(build, on_miss, value):
    on_miss(value)
    seconds = build.cache_stats().body_seconds
    assert build("cpu") == "i32 for cpu at None"
    with pytest.raises(CacheMiss, match=f"missed: {BY_TARGET}$") as caught:
        build("gpu")
    assert counts(build) == (1, 2, 0) and build.cache_stats().body_seconds == seconds
    copy = pickle.loads(pickle.dumps(caught.value))
    assert type(copy) is CacheMiss and str(copy) == str(caught.value)


def test_the_error_names_what_the_body_read_and_not_its_value(build, on_miss, monkeypatch):
    on_miss("error")
    monkeypatch.setenv("LEVEL", "a secret")
    with pytest.raises(CacheMiss, match=r"differs in variable LEVEL$"):
        build("cpu")


def test_a_bad_value_is_an_error_even_on_a_hit(build, on_miss):
    on_miss("raise")
    with pytest.raises(ValueError, match="ON_MISS must be compile, explain or error, not 'raise'"):
        build("cpu")


def test_the_error_leaves_no_lease(build, on_miss):
    on_miss("error")
    with pytest.raises(CacheMiss) as kept:
        build("gpu")
    on_miss("compile")
    in_threads(lambda _: build("gpu"), 1)
    assert kept.value and build.cache_stats().storage.waits == 0


@pytest.mark.filterwarnings("ignore:ircache does not cache")
def test_a_bypass_is_refused_unless_caching_is_off(build, on_miss):
    on_miss("error")
    with pytest.raises(CacheMiss, match=r"was bypassed: .*parameter 'target'"):
        build(n for n in "ab")
    with ircache.disabled():
        assert build("gpu") == "i32 for gpu at None"
    assert build.cache_stats().bypasses == {"unkeyable": 1, "disabled": 1}


def test_explain_says_why_and_compiles(build, on_miss, capsys):
    on_miss("explain")
    assert [build("gpu"), build("gpu")] == ["i32 for gpu at None"] * 2
    assert capsys.readouterr() == ("", f"ircache: {build.cache_stats().name} missed: {BY_TARGET}\n")


def test_each_miss_of_a_run_names_the_input_that_changed(events):
    build = persistent_cache_ir(lambda kernel, target: f"{kernel} for {target}")
    for target in ("cpu", "gpu"):
        for kernel in "abcdef":
            build(kernel, target)
    assert [event.explanation for event in events[6:]] == [BY_TARGET] * 6


def test_explain_says_why_a_result_was_not_stored(on_miss, capsys):
    on_miss("explain")
    with pytest.warns(RuntimeWarning):
        persistent_cache_ir(lambda: object(), name="opaque")()
    assert "opaque stored nothing: the result holds an object" in capsys.readouterr().err


def test_the_logger_the_event_and_the_report_get_the_reason(build, caplog, events):
    with caplog.at_level(logging.INFO, "ircache"):
        build("gpu"), build("gpu")
    place, name = f"{__file__}:{sys._getframe().f_lineno - 1}", build.cache_stats().name
    assert caplog.record_tuples == [("ircache", logging.INFO, f"{name} missed: {BY_TARGET}")]
    assert [(e.kind, e.explanation) for e in events] == [("miss", BY_TARGET), ("hit", None)]
    assert row_of(build)["causes"][-1] == {"kind": "miss", "detail": BY_TARGET, "place": place}
    assert f"At {place}, {BY_TARGET}." in row_of(build)["advice"][-1]


def test_no_other_entry_is_read_until_somebody_asks(build, monkeypatch, capsys):
    read, record = [], Disk.record
    monkeypatch.setattr(Disk, "record", lambda *args: read.append(args) or record(*args))
    build("gpu"), build("tpu")
    assert not read and capsys.readouterr() == ("", "")
    first, later = (cause["detail"] for cause in row_of(build)["causes"])
    assert read and first.endswith("has no entries for this function") and later == BY_TARGET


def test_a_miss_does_not_import_logging():
    source = """
        import sys, ircache
        ircache.persistent_cache_ir(lambda: 1)()
        print("logging" in sys.modules)
    """
    assert script(source) == "False"


def test_the_report_gives_each_bypass_with_its_line(build):
    with pytest.warns(RuntimeWarning):
        for _ in range(20):
            build(n for n in "ab")
        build(sys._getframe())
    line = sys._getframe().f_lineno
    advice = row_of(build)["advice"][-1]
    assert advice.startswith("21 of 22 calls skipped the cache.") and advice.count("At ") == 2
    assert f"At {__file__}:{line - 2}, " in advice and f"At {__file__}:{line - 1}, " in advice


def test_a_miss_that_is_no_compile_is_allowed_and_explains_the_one_that_is(on_miss, monkeypatch):
    lower = persistent_cache_ir(lambda text: text.upper(), name="lower")
    trace = decorate(Lookup, PersistentOptions(name="trace"), lambda: lower(f"i{WIDTH % 64}"))
    assert trace() == "I32"
    on_miss("error")
    monkeypatch.setitem(globals(), "WIDTH", 96)
    assert trace() == "I32" and counts(trace) == (0, 2, 0)
    monkeypatch.setitem(globals(), "WIDTH", 8)
    with pytest.raises(CacheMiss, match=r"'text'\. Before that, trace missed: .* global WIDTH$"):
        trace()
