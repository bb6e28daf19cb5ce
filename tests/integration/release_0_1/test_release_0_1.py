"""Programs written for 0.1.0 print what they printed then, and what they stored still opens.

0.1.0 itself made the samples, through record.sh.
"""

import importlib.metadata
import json
import runpy
from pathlib import Path

import pytest
from support import BINDING, ir, ops, python

PROGRAMS, SAMPLES = (Path(__file__).with_name(name) for name in ("programs", "samples"))

on_the_recorded_binding = pytest.mark.skipif(
    BINDING != "iree" or not importlib.metadata.version("iree-base-compiler").startswith("3.14."),
    reason="the samples were made with IREE 3.14",
)


def sample(name):
    return (SAMPLES / name).read_text()


def assert_same_counts(new, old):
    """Version 1 of the report may gain fields. It keeps the old ones, with their types."""
    assert new["version"] == old["version"] == 1
    for new_row, old_row in zip(new["caches"], old["caches"], strict=True):
        for field, value in old_row.items():
            assert type(new_row[field]) is type(value), field
            assert new_row[field] == value or field.endswith(("seconds", "advice")), field


@on_the_recorded_binding
@pytest.mark.parametrize("pure", ["0", "1"])
def test_a_program_prints_and_reports_the_same(tmp_path, pure):
    command = ["-m", "ircache", "run", "--json", tmp_path / "out", PROGRAMS / "decorators.py"]
    assert python(*command, env={"IRCACHE_PURE_PYTHON": pure}).stdout == sample("decorators.txt")
    reports = (tmp_path / "out").read_text(), sample("report.json")
    assert_same_counts(*map(json.loads, reports))


@on_the_recorded_binding
def test_fingerprints_short_names_and_symbols_are_the_same():
    assert python(PROGRAMS / "names.py").stdout == sample("names.mlir")


@on_the_recorded_binding
def test_outlining_into_a_stored_module_reuses_its_callees():
    emit = runpy.run_path(str(PROGRAMS / "names.py"))["emit"]
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.parse(sample("names.mlir"))
        before = len(ops(module, "func.func"))
        emit(module, "second")
        assert len(ops(module, "func.func")) == before + 1 and module.operation.verify()
