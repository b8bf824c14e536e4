"""Fixtures for `walfeed apply`."""

import pytest

from command.apply.applying import Apply, prepare_source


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
