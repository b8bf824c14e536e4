"""Fixtures for the sinks of the `walfeed` command."""

import pytest

from support.kafka_cluster import open_cluster

pytest.register_assert_rewrite("command.apply.applying", "command.loads.copies")


@pytest.fixture
def path(tmp_path):
    """A name for --file."""
    return tmp_path / "events.jsonl"


@pytest.fixture
def kafka():
    with open_cluster() as cluster:
        yield cluster
