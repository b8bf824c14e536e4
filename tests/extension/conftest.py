"""Fixtures for the tests of the SQL extension."""

import pytest


@pytest.fixture
def db(db):
    db.run("CREATE EXTENSION walfeed")
    return db


@pytest.fixture
def capture(db):
    db.run("SELECT walfeed.capture_ddl(true)")


@pytest.fixture
def user(db):
    """A connection as the ordinary role `user.name`, which may create tables."""
    connection = db.connect()
    connection.name = f"{db.name}_user"
    db.run(
        f"CREATE ROLE {connection.name}",
        f"GRANT CREATE ON SCHEMA public TO {connection.name}",
        f"GRANT CREATE ON DATABASE {db.name} TO {connection.name}",
    )
    connection.run(f"SET SESSION AUTHORIZATION {connection.name}")
    return connection


@pytest.fixture
def key_file(server):
    """The path of a key for the mask `hash`."""
    path = server.folder / "extension.key"
    path.write_bytes(b"a key of more than sixteen bytes")
    path.chmod(0o644)
    yield str(path)
    path.unlink()
