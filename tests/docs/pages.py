"""The fenced blocks of README.md and docs/, and which tests run them."""

import re
import textwrap
from dataclasses import dataclass

import pytest

from scripts.scratch import CHECKOUT

PAGES = [
    "README.md",
    *sorted(str(path.relative_to(CHECKOUT)) for path in CHECKOUT.glob("docs/**/*.md")),
]

# The page and the fragment of every block that an imported test has asked for.
CLAIMS = []

FENCED = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)

# What differs from run to run. Of a hash, the pages show the start.
_VARYING = [
    (r'"(xid|subxid|table_id)":\d+', r'"\1":0'),
    (r"\b[0-9A-F]+/[0-9A-F]+\b", "LSN"),
    (r'time":"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}\+00:00"', 'time":"TIME"'),
    (r'"([0-9a-f]{64}|[0-9a-f]{12}\.\.\.)"', '"HASH"'),
]


@dataclass
class Block:
    page: str
    line: int
    language: str
    text: str
    was_used: bool = False

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def is_output(self):
        return self.language in ("", "json")

    def use(self, replacements=None):
        """The text, with the test's own values for those that only stand for a reader's."""
        self.was_used = True
        text = self.text
        for old, new in (replacements or {}).items():
            assert old in text, f"{self} no longer has {old!r}"
            text = text.replace(old, str(new))
        return text

    def assert_shows(self, printed):
        assert normalised(printed) == normalised(self.use()), f"{self} shows something else"


def normalised(text):
    for pattern, replacement in _VARYING:
        text = re.sub(pattern, replacement, text)
    return [line.rstrip() for line in text.rstrip().splitlines()]


def blocks(page):
    text = (CHECKOUT / page).read_text()
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, found[2], textwrap.dedent(found[3]))
        for found in FENCED.finditer(text)
    ]


def find(page, fragment):
    found = [block for block in blocks(page) if fragment in block.text]
    assert len(found) == 1, f"{page} has {len(found)} blocks with {fragment!r}"
    return found[0]


def examples(page, **fragments):
    """Gives a test, as `example.NAME`, the one block of the page that holds each fragment."""
    CLAIMS.extend((page, fragment) for fragment in fragments.values())
    return pytest.mark.parametrize("example", [(page, fragments)], indirect=True, ids=[page])
