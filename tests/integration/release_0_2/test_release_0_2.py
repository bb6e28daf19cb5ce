"""Programs that follow 0.2.0's docs print what they printed then.

record.sh took the examples in pages/ from those docs, and 0.2.0 itself made the samples.
"""

import json
from pathlib import Path

import pytest
from support import BINDING, python, run_page

HERE = Path(__file__).parent


def sample(name):
    return (HERE / "samples" / name).read_text()


def assert_has_fields(new, old):
    """JSON output may gain fields. It keeps the old ones, with their types."""
    assert type(new) is type(old)
    if isinstance(old, dict):
        for field, value in old.items():
            assert_has_fields(new[field], value)
    elif isinstance(old, list) and old:
        assert_has_fields(new[0], old[0])


def counts(report):
    fields = "calls", "hits", "misses", "bypasses"
    return {row["name"]: [row[field] for field in fields] for row in report["caches"]}


@pytest.mark.parametrize("page", sorted(HERE.glob("pages/*.md")), ids=lambda page: page.stem)
def test_a_pages_examples(page, tmp_path, pytestconfig):
    applies = {"cute": BINDING == "cute", "numba": pytestconfig.option.numba}
    if not applies.get(page.stem, BINDING == "iree"):
        pytest.skip("it runs with the binding or the integration that it uses")
    run_page(page, tmp_path)


@pytest.mark.skipif(BINDING != "iree", reason="the program uses IREE")
def test_a_program_prints_reports_and_lists_the_same(tmp_path):
    command = ["run", "--json", tmp_path / "out", HERE / "programs/persistent.py"]
    assert python("-m", "ircache", *command).stdout == sample("persistent.txt")
    report, old_report = map(json.loads, [(tmp_path / "out").read_text(), sample("report.json")])
    assert counts(report) == counts(old_report)
    assert_has_fields(report, old_report)

    listing = python("-m", "ircache", "cache", "list", "--json").stdout
    new, old = map(json.loads, [listing, sample("list.json")])
    assert_has_fields(new, old)
    assert len(new["entries"]) == len(old["entries"])
