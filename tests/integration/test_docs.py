"""The examples in the docs run. Those of an integration run with its tests."""

import re

import pytest
from support import ROOT, run_page

import ircache

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if "```python" in p.read_text() and p.stem not in ("cute", "numba")],
    ids=lambda page: page.name,
)
def test_examples(page, tmp_path):
    run_page(page, tmp_path)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_every_public_name_is_in_the_api_page():
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    assert set(ircache.__all__) - words == set()
