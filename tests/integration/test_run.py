"""`ircache run` behaves like `python`, and then reports."""

import json
import os
import py_compile
import signal
import subprocess
import sys
import textwrap
import time
import zipfile

import pytest
from support import python

import ircache
from ircache._memory.accelerator import IS_ACCELERATED

PROGRAM = """
import sys, ircache
helps = ircache.lru_cache_ir(name="helps")(abs)
thrashes = ircache.lru_cache_ir(2, name="thrashes")(abs)
class Shape:
    pass
for n in range(100):
    helps(n % 4), thrashes(n % 3)
"""
NO_CALLS = "No cache has been called.\n"


@pytest.fixture
def run(tmp_path):
    def run(*args, ending=""):
        (tmp_path / "program.py").write_text(PROGRAM + textwrap.dedent(ending))
        return python("-m", "ircache", *args, check=False, cwd=tmp_path)

    return run


@pytest.mark.parametrize("target", [["program.py"], ["-m", "program"], ["--", "program.py"]])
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
        import atexit, concurrent.futures, pickle, threading
        pool = concurrent.futures.ThreadPoolExecutor(1)
        pool.submit(int)
        threading.Timer(0.2, ircache.lru_cache_ir(name="latecomer")(abs), [1]).start()
        atexit.register(lambda: print(bool(pickle.dumps(Shape()))))
        sys.exit()
    """
    done = run("run", "program.py", ending=ending)
    assert (done.returncode, done.stdout) == (0, "True\n") and "latecomer" in done.stderr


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
    assert row.pop("body_seconds") > 0 and row.pop("saved_seconds") == -row.pop("overhead_seconds")
    assert data["version"] == 1 and set(data) == {"version", "caches", "total", "notes"}
    assert [data["total"][name] for name in ("calls", "hits", "misses")] == [200, 96, 104]
    assert row.pop("advice")[0].startswith("98 entries were evicted for room. If calls repeat")
    assert row == {
        "name": "thrashes",
        "calls": 100,
        "hits": 0,
        "misses": 100,
        "bypasses": {},
        "evictions": {"size": 98},
        "size": 2,
        "scopes": 1,
        "storage": None,
        "causes": [],
    }


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["missing.py"], "missing.py"),
        (["-m", "missing"], "missing"),
        (["-m", "missing.inner"], "missing.inner"),
        (["."], "__main__.py"),
        (["sh"], "ircache run -- sh"),
        (["--"], "give a script"),
        (["--persistent", "program.py"], "needs --cute"),
        ([], "give a script"),
        (["--json", "missing/out.json", "program.py"], "missing/out.json"),
        (["--json", ".", "program.py"], "directory"),
        (["--json", "program.py", "program.py"], "it is the script"),
        (["--json", "program.py", "model.mlir"], "it is a Python file"),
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
    assert ("C accelerator" in run("--version").stdout) == bool(IS_ACCELERATED)


LOOK_AROUND = """
import atexit, sys
def look():
    main = vars(sys.modules["__main__"])
    print(type(__builtins__), type(__loader__), __package__, main is globals())
    print(__spec__ and __spec__.name, sys.argv, sys.path)
print(__file__, sorted(globals()))
look()
atexit.register(look)
def fail():
    raise {error}
fail()
"""


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("app/__main__.py", "ValueError"),
        ("./app/__main__.py", "KeyboardInterrupt"),
        ("app/__main__.py", "("),
        ("app", "ValueError"),
        ("app.zip", "ValueError"),
        ("app.pyc", "ValueError"),
        ("-m app", "ValueError"),
        ("-m app.__main__", "SystemExit(4)"),
        ("-m app.missing", "ValueError"),
    ],
)
def test_a_program_sees_and_prints_what_it_would_under_python(tmp_path, command, error):
    (tmp_path / "app").mkdir()
    source = tmp_path / "app/__main__.py"
    source.write_text(LOOK_AROUND.format(error=error))
    py_compile.compile(source, tmp_path / "app.pyc", quiet=2)
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.write(source, source.name)
    plain, wrapped = (
        python(*prefix, *command.split(), "one", cwd=tmp_path, check=False)
        for prefix in ((), ("-m", "ircache", "run"))
    )
    assert (wrapped.returncode, wrapped.stdout) == (plain.returncode, plain.stdout)
    assert plain.stderr + NO_CALLS == wrapped.stderr


@pytest.mark.parametrize("target", [["main.py"], ["-m", "main"]])
def test_the_programs_own_modules_win_over_those_that_the_command_loaded(run, tmp_path, target):
    names = ["html", "json", "argparse", "gettext"]
    for name in names:
        (tmp_path / f"{name}.py").write_text("print('own', __name__)")
    (tmp_path / "main.py").write_text(f"import ircache, {', '.join(names)}")
    done = run("run", "--json", "out.json", *target)
    assert done.stdout.splitlines() == [f"own {name}" for name in names]
    assert json.loads((tmp_path / "out.json").read_text())["version"] == 1


@pytest.mark.parametrize(
    "ending",
    [
        """
        class Tee:
            def write(self, text): return sys.__stdout__.write(text)
        sys.stdout = sys.stderr = Tee()
        """,
        "with open('log', 'w') as sys.stdout: pass",
        "sys.stderr.close(); sys.stdout.close()",
        "import io; sys.stderr = io.TextIOWrapper(sys.stderr.detach())",
        "del sys.stdout",
    ],
)
def test_the_report_survives_replaced_streams(run, tmp_path, ending):
    done = run("run", "--json", "out.json", "program.py", ending=ending)
    assert "thrashes" in done.stderr and "thrashes" in (tmp_path / "out.json").read_text()


@pytest.mark.parametrize("closed", [["stdout"], ["stdout", "stderr"]])
@pytest.mark.parametrize("action", ["SIG_IGN", "SIG_DFL"])
def test_the_report_survives_a_closed_pipe(tmp_path, closed, action):
    ending = f"import signal; signal.signal(signal.SIGPIPE, signal.{action}); print('lost')"
    (tmp_path / "program.py").write_text(PROGRAM + ending)
    reader, writer = os.pipe()
    os.close(reader)
    plain, wrapped = (
        subprocess.run(
            [sys.executable, *prefix, "program.py"],
            cwd=tmp_path,
            env={**os.environ, "PYTHONUNBUFFERED": ""},
            **{"stderr": subprocess.PIPE} | dict.fromkeys(closed, writer),
        )
        for prefix in ((), ("-m", "ircache", "run", "--json", "out.json"))
    )
    os.close(writer)
    assert wrapped.returncode == plain.returncode
    assert "thrashes" in (tmp_path / "out.json").read_text()
    assert "stderr" in closed or b"thrashes" in wrapped.stderr


def test_a_programs_flag_may_look_like_a_short_form_of_ours(run):
    assert run("run", "program.py", "--c", ending="print(sys.argv[1:])").stdout == "['--c']\n"


def test_json_on_standard_output_follows_the_programs_own(tmp_path):
    (tmp_path / "program.py").write_text("print('first')")
    command = [sys.executable, "-m", "ircache", "run", "--json", "/dev/stdout", "program.py"]
    with open(tmp_path / "out.txt", "w") as output:
        subprocess.run(command, cwd=tmp_path, stdout=output, check=True)
    assert (tmp_path / "out.txt").read_text().startswith('first\n{\n  "version": 1')


def test_a_json_path_may_start_with_a_tilde(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = ["-m", "ircache", "run", "--json=~/out.json", "program.py"]
    python(*command, cwd=tmp_path, env={"HOME": str(tmp_path)})
    assert "thrashes" in (tmp_path / "out.json").read_text()


def test_the_program_gets_the_interpreters_options(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM + "print(sys.flags.optimize, sys.flags.safe_path)")
    done = python("-OO", "-P", "-m", "ircache", "run", "program.py", cwd=tmp_path)
    assert done.stdout == "2 True\n" and "thrashes" in done.stderr


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (["sh", "-c", "exit 7"], 7, NO_CALLS),
        (["sh", "-c", "kill -KILL $$"], -9, NO_CALLS),
        (["sh", "-c", "kill -PIPE $$"], -13, NO_CALLS),
        (["missing"], 127, "ircache run: cannot run missing: No such file or directory\n"),
        (["/"], 126, "ircache run: cannot run /: Permission denied\n"),
    ],
)
def test_a_command_keeps_its_status(run, command, status, message):
    done = run("run", "--", *command)
    assert (done.returncode, done.stderr) == (status, message)


def test_a_command_may_remove_the_temporary_folder(run):
    done = run("run", "--", "sh", "-c", 'rmdir "$IRCACHE_RUN_COUNTS"; exit 3')
    assert done.returncode == 3 and "The counts are lost" in done.stderr


def test_a_command_inherits_descriptors_and_ignored_signals():
    look = "sh -c 'cat <&5; grep -E \"^Sig(Ign|Blk)\" /proc/self/status'"
    plain, wrapped = (
        subprocess.check_output(f"trap '' HUP; echo five | {prefix} {look} 5<&0", shell=True)
        for prefix in ("", f"{sys.executable} -m ircache run --")
    )
    assert plain.startswith(b"five") and wrapped == plain


ECHO_SIGNALS = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, wanted := {signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2})
print("ready", flush=True)
while True:
    print(signal.sigwait(wanted).name, flush=True)
"""


@pytest.fixture
def server(tmp_path):
    """The command, in a process group of its own, once its program waits for signals."""
    (tmp_path / "program.py").write_text(PROGRAM + ECHO_SIGNALS)
    (tmp_path / "temp").mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "ircache", "run", "--", sys.executable, tmp_path / "program.py"],
        env=os.environ | {"TMPDIR": str(tmp_path / "temp")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once_and_the_report_follows_a_fatal_one(server, send, tmp_path):
    for number in (signal.SIGINT, signal.SIGUSR1):
        send(server.pid, number)
        assert server.stdout.readline() == f"{number.name}\n"
    os.kill(server.pid, signal.SIGUSR2)  # A second copy of the others would come before it.
    assert server.stdout.readline() == "SIGUSR2\n"
    send(server.pid, signal.SIGTERM)
    output, errors = server.communicate(timeout=60)
    assert (server.returncode, output) == (-signal.SIGTERM, "") and "thrashes" in errors
    assert not os.listdir(tmp_path / "temp")


def test_the_program_and_the_counts_go_when_the_command_is_killed(server, tmp_path):
    server.kill()
    assert server.communicate(timeout=60) == ("", "")  # The program would hold the pipes open.
    deadline = time.monotonic() + 60
    while os.listdir(tmp_path / "temp"):
        assert time.monotonic() < deadline
        time.sleep(0.01)
