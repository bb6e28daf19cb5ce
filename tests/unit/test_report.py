"""The report, and the command that prints it."""

import json
import textwrap

import pytest
from support import python, script

import ircache

PROGRAM = """
import sys, ircache
helps = ircache.lru_cache_ir(name="helps")(abs)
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
    heading, helps, thrashes, never = lines[:4]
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


@pytest.fixture
def run(tmp_path):
    def run(*args, ending=""):
        (tmp_path / "program.py").write_text(PROGRAM + textwrap.dedent(ending))
        return python("-m", "ircache", *args, check=False, cwd=tmp_path)

    return run


@pytest.mark.parametrize("target", [["program.py"], ["-m", "program"]])
def test_run_passes_arguments_on(run, target):
    done = run("run", *target, "--json", "-m", "--help", ending="print(__name__, sys.argv[1:])")
    assert (done.returncode, done.stdout) == (0, "__main__ ['--json', '-m', '--help']\n")
    assert "thrashes" in done.stderr


@pytest.mark.parametrize(
    ("ending", "status", "message"),
    [
        ("sys.exit(3)", 3, ""),
        ("sys.exit('words')", 1, "words"),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("raise KeyboardInterrupt", -2, "KeyboardInterrupt"),
    ],
)
def test_run_keeps_the_status_and_still_reports(run, ending, status, message):
    done = run("run", "program.py", ending=ending)
    assert done.returncode == status and message in done.stderr and "thrashes" in done.stderr


def test_run_ends_as_python_does(run):
    ending = """
        import atexit, concurrent.futures, os, pickle, threading
        pool = concurrent.futures.ThreadPoolExecutor(1)
        pool.submit(int)
        threading.Timer(0.2, ircache.lru_cache_ir(name="latecomer")(abs), [1]).start()
        atexit.register(lambda: print(bool(pickle.dumps(Shape())), os.path.isabs(__file__)))
        sys.exit()
    """
    done = run("run", "program.py", ending=ending)
    assert (done.returncode, done.stdout) == (0, "True True\n") and "latecomer" in done.stderr


def test_a_script_finds_its_neighbours(run, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/neighbour.py").write_text("print('found')")
    (tmp_path / "folder/main.py").write_text("import neighbour")
    done = run("run", "folder/main.py")
    assert (done.stdout, done.stderr) == ("found\n", "No cache has been called.\n")


def test_the_json_format(run, tmp_path):
    run("run", "--json", "out.json", "program.py", ending="import os; os.chdir('/')")
    data = json.loads((tmp_path / "out.json").read_text())
    row = data["caches"][1]
    assert row.pop("body_seconds") > row.pop("saved_seconds") == 0
    assert data["version"] == 1 and set(data) == {"version", "caches"}
    assert row == {
        "name": "thrashes",
        "calls": 100,
        "hits": 0,
        "misses": 100,
        "bypasses": {},
        "evictions": {"size": 98},
        "size": 2,
        "scopes": 1,
        "advice": ["98 entries were evicted for room. If calls repeat, maxsize is too small."],
    }


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["missing.py"], "missing.py"),
        (["-m", "missing"], "missing"),
        (["-m", "missing.inner"], "missing.inner"),
        (["."], "__main__.py"),
        ([], "give a script"),
        (["--json", "missing/out.json", "program.py"], "missing/out.json"),
        (["--json", ".", "program.py"], "directory"),
        (["--json", "program.py", "program.py"], "it is the script"),
    ],
)
def test_errors_come_before_the_program_starts(run, args, message):
    done = run("run", *args, ending="print('started')")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and "Traceback" not in done.stderr


def test_help_and_version(run):
    assert "--json" in run("run", "--help").stdout and "run" in run("--help").stdout
    pure = python("-m", "ircache", "--version", env={"IRCACHE_PURE_PYTHON": "1"})
    assert pure.stdout == f"ircache {ircache.__version__} (pure Python)\n"
    assert ("C accelerator" in run("--version").stdout) == bool(ircache._base.speedups)
