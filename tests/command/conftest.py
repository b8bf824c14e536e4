"""Fixtures for the sinks of the `walfeed` command."""

import pytest

pytest.register_assert_rewrite("command.apply.applying", "command.loads.copies")


@pytest.fixture
def path(tmp_path):
    """A name for --file."""
    return tmp_path / "events.jsonl"
