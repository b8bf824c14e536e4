"""No example goes untested unnoticed."""

import importlib
from pathlib import Path

from docs.pages import CLAIMS, PAGES, blocks, find

# A page, a fragment of its blocks that are not run, and why.
EXEMPT = [
    ("README.md", "sudo ", "changes the machine's own cluster"),
    ("README.md", "make test", "builds, installs packages, and would run these tests"),
    ("docs/getting-started/install.md", "sudo ", "changes the machine, or its own cluster"),
    ("docs/getting-started/install.md", "cargo install", "builds, from the network"),
]


def test_every_example_is_run_or_exempt():
    for module in Path(__file__).parent.glob("test_*.py"):
        importlib.import_module(module.stem)
    covered = [find(page, fragment) for page, fragment in CLAIMS]
    for page, fragment, _ in EXEMPT:
        exempt = [block for block in blocks(page) if fragment in block.text]
        assert exempt, f"{page} no longer needs the exemption for {fragment!r}"
        covered += exempt
    left = [
        str(block)
        for page in PAGES
        for block in blocks(page)
        if not block.is_output and block not in covered
    ]
    assert not left, "run these in a test with @examples, or add them to EXEMPT"
