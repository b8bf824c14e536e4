import pytest


@pytest.fixture
def db(make_db):
    """Without the extension, which the fixture `health` adds for the tests that want it."""
    return make_db()
