import pytest

from plugin.sweep.builtin_types import VALUES
from plugin.sweep.history import History
from plugin.sweep.options import cover
from plugin.sweep.scale import IS_BRIEF
from support import Database, wait_until
from support.samples import seeded

# The types are dealt into groups, each with a database of its own. In a brief sweep, there are
# about as many as a cover has combinations.
GROUPS = 22 if IS_BRIEF else 8


@pytest.fixture(scope="module", params=range(GROUPS), ids="group{}".format)
def group(request):
    return request.param


@pytest.fixture(scope="module")
def _written(server, group):
    db = Database(server)
    try:
        yield History(db, list(VALUES)[group::GROUPS], seeded(f"sweep/{group}"))
    finally:
        db.drop()


@pytest.fixture
def history(server, _written):
    """It is written once for a module's tests, and outlasts a crash in one of them."""
    wait_until(server.is_ready, "the server is up")
    _written.db.reconnect()
    return _written


@pytest.fixture
def combinations(server, group):
    """`combinations("native")` gives those of a format's cover that this group is read under."""

    def of_format(name):
        whole = cover(name, server.major)
        return (whole[group::GROUPS] or whole[:1]) if IS_BRIEF else whole

    return of_format
