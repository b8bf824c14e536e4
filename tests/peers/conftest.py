"""Fixtures for the tests against Debezium, Kafka Connect, Flink, and clusters of their own."""

from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("peers.oracle", "command.kafka.consumer")

from scripts.peers import Connect  # noqa: E402
from support import Database  # noqa: E402


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def connect(brokers):
    with Connect(brokers.address, "debezium-postgres", "debezium-jdbc") as connect:
        yield connect


@pytest.fixture
def make_db(loopback_server):
    """As for other tests, on a server that Java can reach."""
    with ExitStack() as stack:

        def make():
            db = Database(loopback_server)
            stack.callback(db.drop)
            return db

        yield make
