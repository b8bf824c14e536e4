"""Every relative link in the Markdown files leads somewhere, and every page can be found."""

import re

import pytest

from docs.pages import FENCED, PAGES
from scripts.scratch import CHECKOUT

FILES = sorted({*PAGES, *(path.name for path in CHECKOUT.glob("*.md"))})
INDEX = "docs/README.md"


def prose(path):
    return FENCED.sub("", path.read_text())


def links(path):
    """The file and the anchor, which may be empty, of each link that is not a URL."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(path)):
        if not re.match(r"\w+:", target):
            name, _, anchor = target.partition("#")
            yield (path.parent / name).resolve() if name else path, anchor


def anchors(path):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)$", prose(path), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", FILES)
def test_every_link_resolves(name):
    for target, anchor in links(CHECKOUT / name):
        assert target.exists(), f"{name} links to {target}"
        if anchor:
            assert anchors(target).count(anchor) == 1, f"{name} links to {target}#{anchor}"


@pytest.mark.parametrize("index", [INDEX, "README.md"])
def test_every_page_is_listed(index):
    listed = {target for target, _ in links(CHECKOUT / index)}
    pages = [page for page in PAGES if page not in (index, "README.md")]
    assert pages and [page for page in pages if CHECKOUT / page not in listed] == []
