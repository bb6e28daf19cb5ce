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


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_a_file_and_a_heading():
    links = [
        (p, *link) for p in PAGES for link in re.findall(r"\]\(([^)#]*)#?([^)]*)", p.read_text())
    ]
    assert sum(bool(anchor) for _, _, anchor in links) > 20
    for page, file, anchor in links:
        target = page.parent / file if file else page
        assert target.exists(), f"{page.name}: {file}"
        assert not anchor or anchor in anchors(target), f"{page.name}: {file}#{anchor}"


def test_every_public_name_is_in_the_api_page():
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    assert set(ircache.__all__) - words == set()
