"""The report: its table, its advice and its estimate of the time saved."""

import json
import time

import pytest
from support import building, constant, ir, script

import ircache
from ircache._persistent.reads.recording import Recording

PROGRAM = """
import time, ircache
helps = ircache.lru_cache_ir(name="helps")(lambda n: time.sleep(0.01))
thrashes = ircache.lru_cache_ir(2, name="thrashes")(abs)
never = ircache.lru_cache_ir(name="<b>\\x1b[2J\\n" + "long." * 30)(lambda shape: 0)
unused = ircache.lru_cache_ir(abs)
class Shape:
    __hash__ = None
for n in range(100):
    helps(n % 4), thrashes(n % 3)
never(Shape())
"""


@pytest.fixture(scope="module")
def shown():
    show = "import json; r = ircache.report(); print(json.dumps([str(r), r._repr_html_()]))"
    return json.loads(script(PROGRAM + show, env={"COLUMNS": "80"}))


def test_the_table_is_aligned_and_fits(shown):
    lines = shown[0].splitlines()
    heading, helps, thrashes, never, total = lines[:5]
    assert total.split()[:5] == ["total", "201", "####....", "48%", "1"]
    assert max(map(len, lines)) <= 80 and "\x1b" not in shown[0]
    assert helps.split()[:5] == ["helps", "100", "########", "96%", "0"]
    assert thrashes.endswith("size 98") and never.startswith("...")
    assert {line.index("%") for line in (helps, thrashes, never)} == {heading.index("rate") + 3}


def test_advice(shown):
    text = " ".join(shown[0].split())
    assert "thrashes: 98 entries were evicted for room" in text and "maxsize is too small" in text
    assert "parameter 'shape' holds a Shape, which cannot be keyed" in text
    assert "helps:" not in text


def test_html_escapes_names(shown):
    assert "<b>" not in shown[1] and "&lt;b&gt;" in shown[1] and '<meter value="0.960">' in shown[1]


def test_a_collected_function_is_still_reported():
    for _ in range(3):
        ircache.lru_cache_ir(name="short-lived")(abs)(1)
    (row,) = [row for row in ircache.report().to_dict()["caches"] if row["name"] == "short-lived"]
    assert (row["misses"], row["evictions"], row["size"]) == (3, {"collected": 3}, 0)


def row_of(name):
    (row,) = [row for row in ircache.report().to_dict()["caches"] if row["name"] == name]
    return row


def test_names_that_would_look_alike_stay_whole(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    names = [f"{package}.lowering.{'builders.' * 8}constant" for package in ("left", "right")]
    for name in names:
        ircache.lru_cache_ir(name=name)(abs)(1)
    lines = str(ircache.report()).splitlines()
    for name in names:
        assert lines[lines.index(name) + 1].split()[:3] == ["1", "........", "0%"]


@pytest.mark.parametrize("repeats", [False, True])
def test_scopes_that_close_get_advice_only_if_calls_repeat_after_them(repeats):
    cached = ircache.lru_cache_ir(name=f"closes {repeats}")(constant)
    with building() as module:
        for number in range(30):
            with ir.InsertionPoint(module.body):
                cached(0 if repeats else number)
    row = row_of(f"closes {repeats}")
    assert row["evictions"] == {"scope_closed": 30}
    assert any("scopes are too short" in text for text in row["advice"]) == repeats
    assert "scope_closed" not in str(ircache.report())


def test_a_hit_avoids_the_time_of_its_own_entry():
    nap = ircache.lru_cache_ir(name="naps")(time.sleep)
    nap(0.05), nap(0.06), [nap(0) for _ in range(1000)], nap(0.06)
    (row,) = [row for row in ircache.report().to_dict()["caches"] if row["name"] == "naps"]
    quick = row["body_seconds"] - 0.11  # The run of `nap(0)` took no longer than this.
    assert 0.06 <= row["saved_seconds"] + row["overhead_seconds"] <= 0.06 + 1000 * quick


def test_it_says_when_caching_is_off():
    cached = ircache.lru_cache_ir(name="turned off")(abs)
    with ircache.disabled():
        list(map(cached, range(5000)))
    (advice,) = row_of("turned off")["advice"]
    assert "caching is turned off" in advice and "IRCACHE_DISABLE" in advice


def avoided_by(name):
    row = row_of(name)
    return row["saved_seconds"] + row["overhead_seconds"]


@pytest.mark.parametrize("slow", [0, 1, 2])
def test_one_slow_run_is_not_multiplied_by_its_hits(slow):
    """The sleep stands for an import, or for a busy machine."""
    cached = ircache.lru_cache_ir(name=f"slow {slow}")(lambda n: n == slow and time.sleep(0.1))
    list(map(cached, [0, 1, 2] * 300))
    assert 0 < avoided_by(f"slow {slow}") < 2 * cached.cache_stats().body_seconds


def test_a_single_run_counts_for_one_hit_and_the_report_says_so():
    cached = ircache.lru_cache_ir(name="one run")(time.sleep)
    list(map(cached, [0.02] * 100))
    assert avoided_by("one run") == pytest.approx(cached.cache_stats().body_seconds)
    assert "may have saved more" in row_of("one run")["advice"][0]


def test_caches_of_both_kinds_may_share_a_name(tmp_path):
    in_memory = ircache.lru_cache_ir(name="both")(time.sleep)
    list(map(in_memory, [0.02, 0.021] * 51))
    ircache.persistent_cache_ir(directory=tmp_path, name="both")(lambda: 1)()
    row = row_of("both")
    assert row["saved_seconds"] + row["overhead_seconds"] >= 2


def test_a_persistent_hit_does_not_claim_the_time_of_the_recording(monkeypatch):
    monkeypatch.setattr(Recording, "_ran", lambda *_: time.sleep(0.1))
    cached = ircache.persistent_cache_ir(name="recorded")(lambda: time.sleep(0.02))
    start = time.perf_counter()
    cached()
    cold = time.perf_counter() - start
    cached()
    storage = cached.cache_stats().storage
    assert 0.015 < storage.saved_seconds <= cold - 0.1 and storage.key_seconds >= 0.1
