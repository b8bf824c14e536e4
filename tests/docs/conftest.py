"""Fixtures for the tests that run the examples of README.md and docs/, from the pages' own text.

@examples("docs/guides/feeds.md", create="INSERT INTO walfeed.feeds")  # A fragment finds the block.
def test_a_feed(user, example):
    user.sql(example.create)
"""

from types import SimpleNamespace

import pytest

pytest.register_assert_rewrite("docs.pages", "docs.user")

from docs.pages import find  # noqa: E402
from docs.user import User  # noqa: E402


@pytest.fixture
def user(server, walfeed_command, tmp_path):
    """Starts with an empty database `shop`."""
    user = User(server, walfeed_command, tmp_path)
    yield user
    user.clean_up()


@pytest.fixture
def example(request):
    """The blocks that the test's `@examples` names."""
    page, fragments = request.param
    return SimpleNamespace(**{name: find(page, part) for name, part in fragments.items()})


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    for block in vars(item.funcargs.get("example", SimpleNamespace())).values():
        assert block.was_used, f"the test asks for {block}, but does not use it"
    return result
