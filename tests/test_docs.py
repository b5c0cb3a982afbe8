import re
from pathlib import Path

import pytest

from experiments import tables

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda path: path.name)
def test_the_tables_are_the_recorded_results(page):
    text = page.read_text("utf-8")
    assert "<!-- end -->" in text
    assert tables.filled(text) == text


def test_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / name if name else page
            assert target.is_file(), (page.name, name)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
                slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in slugs, page.name
