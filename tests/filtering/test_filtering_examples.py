"""The worked examples of docs/filtering.md print what the page says."""

import re
import shlex

import pytest

from scripts.scratch import CHECKOUT
from support import pg_recvlogical

PAGE = (CHECKOUT / "docs" / "filtering.md").read_text()


@pytest.mark.parametrize("title", ["A regional feed", "Tenant ranges", "A masked analytics feed"])
def test_example(db, mask_key, title):
    section = PAGE.split(f"### {title}\n")[1].split("\n#")[0]
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL))
    db.run(f"ALTER DATABASE {db.name} SET walfeed.mask_key_file = '{mask_key.path}'")
    db.run(*blocks["sql"].splitlines())
    words = shlex.split(blocks["sh"])
    options = [words[place + 1].split("=", 1) for place, word in enumerate(words) if word == "-o"]
    printed = "".join(f"{line}\n" for line in pg_recvlogical(db, *options))
    assert re.sub(r'([0-9a-f]{12})[0-9a-f]{52}"', r'\1..."', printed) == blocks["json"]
