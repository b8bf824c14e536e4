"""Fixtures for `walfeed apply`."""

import os
from pathlib import Path

import pytest

from command.apply.applying import Apply, prepare_source
from scripts.scratch import Server
from support import Database


@pytest.fixture(scope="module")
def newest_server(server):
    """A second server: PostgreSQL 18 for a source on 14, and otherwise the source's version."""
    folder = Path(os.environ.get("WALFEED_POSTGRES_DIR", "/var/tmp/walfeed-postgres"))
    pg_config = folder / "18/bin/pg_config"
    settings = {"autovacuum": "off", "wal_retrieve_retry_interval": "50ms"}
    with Server(pg_config if server.major == 14 and pg_config.exists() else None, settings) as new:
        yield new


@pytest.fixture
def make_target(newest_server):
    """Makes databases there, without a slot: the plugin may be for another version."""
    made = []

    def make(**arguments):
        made.append(Database(newest_server, has_slot=False, **arguments))
        return made[-1]

    yield make
    for db in made:
        db.drop()


@pytest.fixture
def make_apply(walfeed_command, tmp_path):
    """Makes commands that copy one database to another."""
    made = []

    def make(source, target, *arguments):
        log = tmp_path / f"stderr-{len(made)}"
        made.append(Apply(walfeed_command, source, target, arguments, log))
        return made[-1]

    yield make
    for apply in made:
        apply.kill()
        apply.forget_origin()


@pytest.fixture
def source(db):
    return prepare_source(db)


@pytest.fixture
def target(make_db):
    return make_db()


@pytest.fixture
def apply(source, target, make_apply):
    """It follows DDL. Its first run creates the slot and loads the target."""
    return make_apply(source, target, "--snapshot", "-o", "ddl=on")
