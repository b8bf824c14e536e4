import pytest

pytest.register_assert_rewrite("extension.readers.granting")

from extension.readers.granting import PEOPLE, Analyst  # noqa: E402


@pytest.fixture
def analyst(db, plain_role):
    """A role without any privilege, and a slot that it has yet to be granted."""
    db.run(PEOPLE)
    return Analyst(db, plain_role)
