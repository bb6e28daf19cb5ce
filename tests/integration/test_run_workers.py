"""`ircache run` reaches every Python process below it, and adds up their counts."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import venv

import pytest
from support import ROOT, python

CACHES = """
import multiprocessing, os, signal, subprocess, sys, ircache
@ircache.lru_cache_ir(2)
def square(n):
    return n * n if type(n) is int else 0
@ircache.persistent_cache_ir
def build(target):
    return target.upper()
def work(*_):
    square(2), square(2), build("cpu")
"""


@pytest.fixture
def run(tmp_path):
    """Write `job.py`, run a command, and give what it printed with the report's rows by name."""

    def run(source, *command, **options):
        (tmp_path / "job.py").write_text(textwrap.dedent(source))
        command = ["-m", "ircache", "run", "--json", "out.json", *(command or ["job.py"])]
        done = python(*command, cwd=tmp_path, **options)
        caches = json.loads((tmp_path / "out.json").read_text())["caches"]
        return done, {row["name"].rpartition(".")[2]: row for row in caches}

    return run


def calls(row):
    return row["hits"], row["misses"]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pools_workers_are_added_to_their_parent(run, method):
    main = f"""if __name__ == "__main__":
        square(3), square(3), build("cpu")
        with multiprocessing.get_context({method!r}).Pool(2, maxtasksperchild=1) as pool:
            pool.map(work, range(3), 1)
        print(*square.cache_info()[:2])
    """
    done, rows = run(CACHES + main)
    assert done.stdout == "1 1\n" and done.stderr.count("hit rate") == 1
    assert (calls(rows["square"]), calls(rows["build"])) == ((4, 4), (3, 1))
    assert rows["build"]["storage"]["disk_hits"] == 3 and rows["build"]["size"] == 1
    assert "left out" not in done.stderr


def test_a_forked_child_goes_on_from_its_parents_counts(run):
    main = """if True:
        work()
        if not os.fork():
            work(), print(*square.cache_info()[:2]), sys.exit()
        os.wait()
        print(*square.cache_info()[:2])
    """
    done, rows = run(CACHES + main)
    assert done.stdout == "3 1\n1 1\n" and calls(rows["square"]) == (3, 1)


@pytest.mark.parametrize("end", ["os.kill(os.getpid(), signal.SIGKILL)", "os._exit(3)"])
def test_a_process_that_is_killed_loses_no_count(run, end):
    main = f"""if True:
        work(), square(3), square(4), square(memoryview(bytearray(1))), build("gpu")
        for _ in range(3):
            ircache.lru_cache_ir(name="dropped")(abs)(1)
        {end}
    """
    _, rows = run(CACHES + main, "--", "sh", "-c", f"{sys.executable} job.py; true")
    square, build = rows["square"], rows["build"]
    assert (calls(square), calls(build), calls(rows["dropped"])) == ((1, 3), (0, 2), (0, 3))
    assert (square["bypasses"], square["evictions"]) == ({"unkeyable": 1}, {"size": 1})
    assert "parameter 'n' raised ValueError" in square["advice"][0]
    assert build["causes"][1]["detail"] == "the nearest entry differs in parameter 'target'"


def test_processes_that_come_and_go_reuse_their_files(run):
    main = """if True:
        for _ in range(20):
            if not os.fork():
                work(), os._exit(0)
            os.wait()
        print(*sorted(os.listdir(os.environ["IRCACHE_RUN_COUNTS"])))
    """
    done, rows = run(CACHES + main)
    assert done.stdout == "ircache-counts-0 ircache-counts-1 log\n"
    assert (calls(rows["square"]), calls(rows["build"])) == ((20, 20), (19, 1))


def test_a_process_works_on_once_the_run_has_ended(run, tmp_path):
    done, _ = run("import json, os; print(json.dumps(dict(os.environ)))")
    late = python("-c", CACHES + "work(); print(*square.cache_info())", env=json.loads(done.stdout))
    assert (late.stdout, late.stderr) == ("1 1 2 1\n", "")


def test_pytest_xdist_in_check_mode(run):
    tests = """if True:
        import pytest
        @pytest.mark.parametrize("n", range(4))
        def test_work(n):
            runs = []
            cached = ircache.lru_cache_ir(name="checked")(lambda: runs.append(n))
            cached(), cached()
            assert len(runs) == 2
    """
    command = ["--check", "--", sys.executable, "-m", "pytest", "-n", "2", "job.py"]
    done, rows = run(CACHES + tests, *command)
    assert calls(rows["checked"]) == (4, 4) and done.stderr.count("Check mode ran") == 1


def test_an_entry_serves_a_run_without_the_command_and_the_reverse(run, tmp_path):
    source = """
        import ircache
        @ircache.persistent_cache_ir
        def build(target):
            import colorsys
            return ircache.lru_cache_ir(colorsys.rgb_to_yiq)(1, 0, target)
        build(int(__import__("sys").argv[1]))
    """
    strict = {"env": {"IRCACHE_ON_MISS": "error"}}
    run(source, "job.py", "1")
    python("job.py", "1", cwd=tmp_path, **strict)
    python("job.py", "0", cwd=tmp_path)
    assert calls(run(source, "job.py", "0", **strict)[1]["build"]) == (1, 0)


LOOK = "import sys; print(sys.path, getattr(sys.modules.get('sitecustomize'), '__file__', None))"


@pytest.mark.parametrize("own", [None, "print('mine')", "import missing"])
def test_the_users_sitecustomize_still_runs(run, tmp_path, own):
    (tmp_path / "site").mkdir()
    if own:
        (tmp_path / "site/sitecustomize.py").write_text(own)
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.getenv("PYTHONPATH")]))
    done, _ = run(LOOK, env={"PYTHONPATH": path})
    plain = python("job.py", cwd=tmp_path, env={"PYTHONPATH": path})
    # The command is a Python process too, so it runs the file once more.
    assert done.stdout == plain.stdout.count("mine") * "mine\n" + plain.stdout
    assert done.stderr == 2 * plain.stderr + "No cache has been called.\n"


def test_a_child_that_uses_no_dsl_loads_next_to_nothing(run):
    source = "import sys; print(*sys.modules)"
    wrapped = run(source, "--cute", "--iree", "--", sys.executable, "job.py")[0].stdout.split()
    added = set(wrapped) - set(python("-c", source).stdout.split())
    assert {name.partition(".")[0] for name in added} <= {"importlib", "warnings"}


@pytest.fixture
def other_python(tmp_path):
    """A Python with no package but one that has the name of CuTe DSL, and its site-packages."""
    venv.create(tmp_path / "other", symlinks=True)
    site = tmp_path / "other/lib" / os.path.basename(sysconfig.get_path("stdlib")) / "site-packages"
    (site / "cutlass.py").write_text("print('imported')")
    return tmp_path / "other/bin/python", site


@pytest.mark.parametrize("has_another_release", [False, True])
def test_a_python_without_this_ircache_runs_as_before(run, other_python, has_another_release):
    other, site = other_python
    if has_another_release:
        (site / "ircache").mkdir()
        (site / "ircache/__init__.py").write_text("raise SystemExit('it was imported')")
    only_ours = f'PYTHONPATH="$IRCACHE_RUN_STARTUP" {other} job.py'
    done, _ = run("import cutlass", "--cute", "--", "sh", "-c", only_ours)
    assert done.stdout == "imported\n" and "lacks this release" in " ".join(done.stderr.split())


def test_a_script_may_replace_pythonpath(run, other_python):
    other, site = other_python
    shutil.copy(ROOT / "src/ircache/_cli/startup/ircache.pth", site)
    path = os.pathsep.join([str(ROOT / "src"), sysconfig.get_path("platlib")])
    script = f"PYTHONPATH={path} {other} job.py"
    done, rows = run(CACHES + "work(); import cutlass", "--cute", "--", "sh", "-c", script)
    assert calls(rows["square"]) == (1, 1) and done.stdout == "imported\n"
    # The integration does not know this package, and says so only in the report.
    assert f"--cute had no effect in {other}: " in " ".join(done.stderr.split())
    assert subprocess.run([other, "-c", LOOK], capture_output=True).stderr == b""
