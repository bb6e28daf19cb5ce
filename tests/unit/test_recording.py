"""Recording in one process: what is explained, repeated and left as it was."""

import builtins
import cProfile
import os
import pstats
import re
import sys
import warnings

import pytest
from builder import entry_files
from support import building, counts, in_threads, ir, new_context, python, records, script

from ircache import persistent_cache_ir
from ircache._persistent.reads import recording


def helper():
    return 1


def test_two_values_of_a_variable_keep_an_entry_each(monkeypatch, store):
    cached = persistent_cache_ir(lambda: len(os.environ["TOKEN"]))
    for value in ["confidential", "unmentionable"] * 2:
        monkeypatch.setenv("TOKEN", value)
        assert cached() == len(value)
    assert counts(cached) == (2, 2, 0)
    data = b"".join(path.read_bytes() for path in store.rglob("*") if path.is_file())
    assert b"TOKEN" in data and b"confidential" not in data and b"unmentionable" not in data


def test_a_miss_is_explained_by_the_variable_file_or_function(monkeypatch, tmp_path):
    path = tmp_path / "kernel.mlir"
    path.write_text("one")
    cached = persistent_cache_ir(lambda: (os.getenv("ARCH"), path.read_text(), helper()))
    cached()
    with monkeypatch.context() as patch:
        patch.setenv("ARCH", "sm_90")
        assert cached.cache_explain().detail.endswith("differs in variable ARCH")
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "helper", lambda: 2)
        assert cached.cache_explain().detail.endswith("differs in global helper")
    assert cached.cache_explain().outcome == "hit"
    path.write_text("two")
    assert cached.cache_explain().detail.endswith(f"differs in file {path}")


@pytest.mark.parametrize("spoil", [os.remove, lambda path: path.write_text("other")])
def test_an_output_that_is_gone_or_changed_is_made_again(spoil, tmp_path, store):
    cached, path = persistent_cache_ir(lambda path: path.write_text("binary")), tmp_path / "a.out"
    cached(path), cached(path), spoil(path), cached(path)
    assert path.read_text() == "binary" and counts(cached) == (1, 2, 0)
    assert len(entry_files(store)) == 1


def test_a_file_that_is_appended_to_is_an_output_if_the_result_names_it(tmp_path):
    @persistent_cache_ir
    def build(name):
        with open(f"{tmp_path}/{name}", "a") as file:
            file.write("binary")
        return file.name

    os.remove(build("a.out"))
    assert os.path.exists(build("a.out")) and build("a.out") and counts(build) == (1, 2, 0)


def test_a_part_that_differs_in_every_process_gets_a_warning():
    source = """
        import os, sys, ircache
        sys.stderr, STARTED = sys.stdout, os.urandom(8)
        ircache.persistent_cache_ir(lambda: len(STARTED))()
    """
    *early, last = (script(source) for _ in range(4))
    assert early == [""] * 3 and "global STARTED was different in each" in last


def test_a_hit_repeats_the_warnings_and_no_print(capsys):
    @persistent_cache_ir
    def build():
        print("compiling")
        warnings.warn("spills registers", ResourceWarning, stacklevel=1)
        with warnings.catch_warnings(action="ignore"):
            warnings.warn("hidden by the body", stacklevel=1)

    with warnings.catch_warnings(action="ignore"):
        build()
    with pytest.warns(ResourceWarning, match="spills registers") as seen:
        build()
    assert [each.filename for each in seen] == [__file__]
    assert capsys.readouterr().out == "compiling\n" and counts(build) == (1, 1, 0)


def test_a_warning_of_another_thread_keeps_its_place_during_a_miss():
    source = """
        import threading, warnings, ircache

        def other():
            started.wait()
            warnings.warn("from another thread")
            warned.set()

        @ircache.persistent_cache_ir(ignore=["started", "warned"])
        def build():
            started.set()
            warned.wait()

        started, warned = threading.Event(), threading.Event()
        warnings.showwarning = lambda text, kind, file, *_: print(text, "in", file)
        threading.Thread(target=other).start()
        build()
        warnings.warn("from another thread")
    """
    during, *_, after = script(source).splitlines()
    assert during == after and after.startswith("from another thread in")


def test_a_run_with_an_error_diagnostic_is_not_stored(store):
    @persistent_cache_ir
    def export():
        with building():
            ir.Location.current.emit_error("unsupported op")
        return ""

    with pytest.warns(RuntimeWarning, match="unsupported op"):
        assert export() == ""
    assert export.cache_stats().bypasses == {"unverifiable": 1} and not entry_files(store)


def test_the_current_location_and_context_count():
    @persistent_cache_ir
    def ambient():
        return str(ir.Location.current), ir.Context.current.allow_unregistered_dialects

    for name, make in [("a", new_context), ("b", new_context), ("b", ir.Context)] * 2:
        with make(), ir.Location.name(name):
            assert ambient() == ambient.__wrapped__()
    assert counts(ambient) == (3, 3, 0)


def test_one_distinct_attribute_is_not_two():
    cached = persistent_cache_ir(lambda first, second: first == second)
    with new_context():
        one, other, third = (ir.Attribute.parse("distinct[0]<1>") for _ in range(3))
        assert [cached(one, one), cached(one, other), cached(third, third)] == [True, False, True]
    assert counts(cached) == (1, 2, 0)


def test_an_edit_to_a_value_caster_is_seen():
    source = """
        import ircache
        from support import building, ir, native
        def caster(value): return {!r}
        with building():
            native.register_value_caster(ir.F16Type.get().typeid, replace=True)(caster)
        @ircache.persistent_cache_ir
        def build():
            with building():
                return ir.Operation.create("test.op", [ir.F16Type.get()]).result
        print(build(), build.cache_info().hits)
    """
    found = [script(source.format(name)) for name in ("mulf", "mulf", "divf")]
    assert found == ["mulf 0", "mulf 1", "divf 0"]


def test_a_closure_that_only_native_code_holds_is_a_bypass():
    source = """
        import ircache
        from support import building, ir, native
        def register(name):
            native.register_value_caster(ir.F16Type.get().typeid, replace=True)(lambda _: name)
        @ircache.persistent_cache_ir
        def build():
            with building():
                return ir.Operation.create("test.op", [ir.F16Type.get()]).result
        for name in ("mulf", "divf"):
            with building():
                register(name)
            print(build(), *build.cache_stats().bypasses)
    """
    assert script(source) == "mulf unverifiable\ndivf unverifiable"


def test_a_callback_that_is_ignored_may_be_a_closure():
    cached, steps = persistent_cache_ir(lambda report: report(), ignore=["report"]), []
    cached(lambda: steps.append(1)), cached(lambda: steps.append(2))
    assert steps == [1] and counts(cached) == (1, 1, 0)


def test_threads_that_record_at_once_keep_their_reads_apart(monkeypatch, store):
    cached = persistent_cache_ir(lambda n: [os.getenv(f"NAME_{n}") for _ in range(200)].pop())
    in_threads(cached, 4)
    assert sorted(re.findall(r"NAME_(\d)", each.manifest) for each in records(store)) == [
        [str(n)] for n in range(1, 5)
    ]
    monkeypatch.setenv("NAME_2", "set")
    assert [cached(n) for n in (1, 2)] == [None, "set"] and counts(cached) == (1, 5, 0)


@pytest.mark.parametrize("divisor", [1, 0])
def test_a_miss_leaves_the_interpreter_as_it_was(divisor):
    def state():
        tools = map(sys.monitoring.get_tool, range(6)) if hasattr(sys, "monitoring") else ()
        functions = builtins.open, os.stat, type(os.environ).__getitem__, warnings.warn
        return sys.gettrace(), sys.getprofile(), [*tools], [*map(id, functions)], [*sys.meta_path]

    cached = persistent_cache_ir(lambda n: 1 / n)
    cached(2)
    before = state()
    try:
        assert cached(divisor) == 1
    except ZeroDivisionError:
        assert not divisor
    assert state() == before


def test_a_profiler_goes_on_working(monkeypatch):
    cached = persistent_cache_ir(lambda: helper())
    with cProfile.Profile() as profile:
        assert cached() == cached() == 1
    assert "helper" in pstats.Stats(profile).get_stats_profile().func_profiles
    monkeypatch.setitem(globals(), "helper", lambda: 2)
    assert cached() == 2 and counts(cached) == (1, 2, 0)


@pytest.mark.parametrize(
    ("tool", "proof"),
    [
        (["-m", "coverage", "run", "--include=program.py"], ["-m", "coverage", "report"]),
        (["-m", "pdb", "-c", "tbreak 3", "-c", "continue", "-c", "p 'stopped'", "-c", "c"], None),
    ],
    ids=["coverage", "debugger"],
)
def test_a_tool_that_traces_goes_on_working(tool, proof, tmp_path):
    def run(level):
        (tmp_path / "program.py").write_text(
            f"import ircache\ndef level():\n    return {level}\n"
            "build = ircache.persistent_cache_ir(lambda: level())\n"
            "print('result', build(), build.cache_info().hits, flush=True)\n"
            + ("" if proof else "__import__('os')._exit(0)")
        )
        return python(*tool, "program.py", cwd=tmp_path).stdout

    cold = run(1)
    assert "100%" in python(*proof, cwd=tmp_path).stdout if proof else "'stopped'" in cold
    assert "result 1 0" in cold and "result 1 1" in run(1) and "result 2 0" in run(2)


def test_a_body_that_reads_too_much_is_a_bypass(monkeypatch, tmp_path):
    monkeypatch.setattr(recording, "MAX_READS", 100)
    cached = persistent_cache_ir(lambda n: any((tmp_path / str(i)).exists() for i in range(n)))
    with pytest.warns(RuntimeWarning, match="more than 100 things"):
        assert not cached(20) and not cached(20) and not cached(200)
    assert counts(cached) == (1, 1, 1)
