"""In a target made by `pg_dump -s`, the command applies whatever a subscription applies.

$WALFEED_APPLY_SEEDS, such as 5,6,7, runs other seeds.
"""

import os
from random import Random

import pytest

from command.apply.applying import contents, restore_schema
from command.apply.random_schemas import Schema, stored_tables
from support import wait_until

SEEDS = [int(seed) for seed in os.environ.get("WALFEED_APPLY_SEEDS", "1,2,3,4").split(",")]


@pytest.fixture
def subscriber(source, make_target):
    """It needs `source` so that the subscription goes first, and takes its slot with it."""
    db = make_target()
    yield db
    db.run("DROP SUBSCRIPTION IF EXISTS everything")


def subscribe(source, subscriber):
    tables = ", ".join(f"ONLY {table}" for table in stored_tables(source))
    source.run(f"CREATE PUBLICATION everything FOR TABLE {tables}")
    subscriber.run(
        f"CREATE SUBSCRIPTION everything CONNECTION '{source.dsn}' PUBLICATION everything"
    )
    loading = "SELECT FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r')"
    wait_until(lambda: not subscriber.rows(loading), "the subscription has loaded every table")


def rows(db):
    return {table: contents(db, f"SELECT * FROM ONLY {table}") for table in stored_tables(db)}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_copy_equals_that_of_a_subscription(source, subscriber, make_target, make_apply, seed):
    schema, target = Schema(source, Random(seed)), make_target()
    source.run("CREATE TABLE finished (id int PRIMARY KEY)")
    restore_schema(source, subscriber)
    restore_schema(source, target)
    subscribe(source, subscriber)
    partitions = "partitions=root" if seed % 2 else "partitions=leaf"
    apply = make_apply(source, target, "--snapshot", "-o", "ddl=on", "-o", partitions)
    apply.run()

    # First a backlog, in which many transactions share a commit, and then each as it comes.
    for _ in range(100):
        schema.transaction()
    apply.run()
    assert rows(target) == rows(source)
    apply.start()
    for _ in range(100):
        schema.transaction()
    source.run("INSERT INTO finished VALUES (1)")
    apply.wait_until(lambda: target.rows("TABLE finished"), "the command has caught up")
    apply.stop()
    apply.run()  # A reload may be left.
    wait_until(lambda: subscriber.rows("TABLE finished"), "the subscription has caught up")

    assert rows(subscriber) == rows(source)
    assert rows(target) == rows(subscriber)
    verified = apply.verify()
    assert verified.returncode == 0, verified.stdout + verified.stderr
