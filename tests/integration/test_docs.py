"""The examples in the docs run. Those of an integration run with its tests."""

import importlib
import inspect
import os
import re
import sys
import time

import pytest
import transcripts
from docstrings import MODULES, documented
from support import ROOT, run_page

import ircache

PAGES = [
    page for folder in (".", "docs", "benchmarks") for page in sorted((ROOT / folder).glob("*.md"))
]
RUN_OTHERWISE = ("cute", "numba", "tutorial")


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if "```python" in p.read_text() and p.stem not in RUN_OTHERWISE],
    ids=lambda page: page.name,
)
def test_examples(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_commands(page, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    transcripts.check(page, tmp_path)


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
        if file.startswith("https://"):
            continue
        target = page.parent / file if file else page
        assert target.exists(), f"{page.name}: {file}"
        assert not anchor or anchor in anchors(target), f"{page.name}: {file}#{anchor}"


def test_every_public_name_is_in_the_api_page():
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    assert set(ircache.__all__) - words == set()


def parameters(signature):
    return [(p.name, p.kind, p.default) for p in signature.parameters.values() if p.name != "self"]


@pytest.mark.parametrize("module", MODULES)
def test_the_api_page_gives_each_signature_as_it_is(module):
    section = (ROOT / "docs/api.md").read_text().split("\n## ")[1]
    # A signature fills a code span, or starts a line of the block.
    written = re.findall(r"(?:^|`)([\w.]+)\(((?:[^()]|\(\))*)\)", section, re.MULTILINE)
    for name, obj in documented(importlib.import_module(module)):
        is_record = hasattr(obj, "__match_args__")
        if inspect.isfunction(obj) or is_record:
            name = f"{module}.{name}".removeprefix("ircache.")
            texts = {text for each, text in written if each == name}
            assert len(texts) == 1, name
            stand_in = eval(f"(lambda {texts.pop()}: None)", {"time": time})
            shown, real = (parameters(inspect.signature(each)) for each in (stand_in, obj))
            assert shown == real, name
