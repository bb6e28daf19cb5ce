"""Runs state_machine.py, with freed memory overwritten."""

import re

import pytest
from support import ROOT, python

MACHINE = ROOT / "tests/differential/state_machine.py"
pytestmark = pytest.mark.slow


def test_random_programs_agree_with_no_cache_and_across_implementations():
    here = python(MACHINE).stdout
    assert int(here.split()[0]) >= 2000
    assert python(MACHINE, env={"IRCACHE_PURE_PYTHON": "1"}).stdout == here


def test_random_programs_with_collections_at_random_moments():
    assert int(python(MACHINE, "--collect", "--steps", 500).stdout.split()[0]) >= 500


@pytest.mark.parametrize(
    "part",
    ["key", "invalidation", "dependents", "other-modules", "placement", "effects", "rebinding"],
)
def test_it_notices_a_missing_rule(part):
    done = python(MACHINE, "--sabotage", part, check=False)
    assert done.returncode == 1, "a crash shows nothing, since it may have any cause"
    assert "Falsifying example" in done.stderr or "Failing test case" in done.stderr
    # An assertion or MLIR's verifier must object, and not a stand-in that no longer fits.
    assert re.search(r"\b(AssertionError|MLIRError)\b", done.stderr), done.stderr
