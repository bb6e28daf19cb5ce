"""`ircache run` on a CuTe DSL program that knows nothing of ircache."""

import json
import sys
from pathlib import Path

import pytest
from support import python

PROGRAM = f"""
import sys
assert "cutlass" not in sys.modules
sys.path.insert(0, {str(Path(__file__).parent)!r})
from cute_kernels import KERNELS, cute
cute.compile(*next(iter(KERNELS.values()))())
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(*flags):
        command = ["-m", "ircache", "run", "--json", "out.json", *flags, "program.py"]
        done = python(*command, cwd=tmp_path, env={"IRCACHE_DIR": str(tmp_path / "store")})
        return " ".join(done.stderr.split()), json.loads((tmp_path / "out.json").read_text())

    return run


def test_without_the_integration_the_report_says_so(run):
    text, data = run()
    assert "imported without ircache's integration" in text and "No cache has" not in text
    assert data["caches"] == [] and len(data["notes"]) == 1


def test_with_it_the_helpers_are_reported(run):
    text, data = run("--cute")
    assert data["total"]["hits"] > 0 and "without ircache's integration" not in text


def test_a_shell_scripts_processes_share_their_kernels(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    script = f"{sys.executable} program.py && IRCACHE_ON_MISS=error {sys.executable} program.py"
    flags = ["--cute", "--persistent", "--json", "out.json"]
    python("-m", "ircache", "run", *flags, "--", "sh", "-c", script, cwd=tmp_path)
    data = json.loads((tmp_path / "out.json").read_text())
    stored = [(row["hits"], row["misses"]) for row in data["caches"] if row["storage"]]
    assert stored == [(1, 1)] and len(data["caches"]) > 1 and data["notes"] == []


def test_a_forbidden_compile_is_no_internal_error_of_cutes(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = ["-m", "ircache", "run", "--cute", "--persistent", "program.py"]
    done = python(*command, cwd=tmp_path, env={"IRCACHE_ON_MISS": "error"}, check=False)
    assert done.returncode == 1 and "ICE" not in done.stderr
    assert "\nircache.CacheMiss: IRCACHE_ON_MISS=error, and cutlass.cute.compile" in done.stderr
    assert f"At {tmp_path}/program.py:6, " in " ".join(done.stderr.split())


def test_a_second_run_skips_tracing(run):
    for expected in ((0, 1), (1, 0)):
        _, data = run("--skip-tracing")
        [row] = (row for row in data["caches"] if row["name"] == "cutlass.cute.trace")
        assert (row["hits"], row["misses"]) == expected
