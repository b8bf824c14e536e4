"""Fixtures for the `walfeed` command."""

import pytest

pytest.register_assert_rewrite("tailing", "kafka_cluster")

from kafka_cluster import open_cluster  # noqa: E402
from tailing import Tail  # noqa: E402


@pytest.fixture
def tail(walfeed_command, db, tmp_path):
    """Runs `walfeed tail` on the slot of `db`, which has a table `t`."""
    db.run("CREATE TABLE t (id int PRIMARY KEY, note text)")
    tail = Tail(walfeed_command, db.dsn, db.slot, tmp_path)
    yield tail
    tail.kill_all()


@pytest.fixture
def path(tmp_path):
    """A name for --file."""
    return tmp_path / "events.jsonl"


@pytest.fixture
def kafka():
    with open_cluster() as cluster:
        yield cluster
