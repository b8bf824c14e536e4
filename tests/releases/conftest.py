"""Fixtures for the promises of docs/reference/compatibility.md.

Each test runs once for every release.
It starts on a server that has the release `old`, in a database with that release's extension.
"""

import shutil

import pytest

pytest.register_assert_rewrite("releases.builds", "releases.shop")

from releases.builds import RELEASES, Build  # noqa: E402
from releases.shop import TABLE  # noqa: E402
from scripts.scratch import CHECKOUT, Server  # noqa: E402

VERSION = "SELECT extversion FROM pg_extension WHERE extname = 'walfeed'"


@pytest.fixture(scope="session", params=RELEASES)
def old(request):
    if not (shutil.which("cargo") and (CHECKOUT / ".git").exists()):
        pytest.skip("needs cargo, and a clone")
    return Build.released(request.param)


@pytest.fixture(scope="session")
def new(walfeed_command):
    return Build.current(walfeed_command)


@pytest.fixture(scope="module")
def server(old):
    """One of its own, since the library is replaced."""
    with Server(settings={"autovacuum": "off", "log_line_prefix": "%m [%p] %e "}) as server:
        yield server


@pytest.fixture
def db(server, old, make_db):
    for file in (server.installation.sharedir / "extension").glob("walfeed*"):
        file.unlink()
    old.install(server)
    db = make_db()
    db.run("CREATE EXTENSION walfeed", "SELECT walfeed.capture_ddl(true)")
    assert db.value(VERSION) == old.version
    db.run(TABLE)
    return db


@pytest.fixture(params=["files replaced", "extension updated"])
def upgrade(request, db, old, new):
    """Follows docs/guides/upgrading.md, with or without its last step, and renews the session."""

    def upgrade():
        new.install(db.server)
        db.close()
        db.reconnect()
        updates = request.param == "extension updated"
        if updates:
            db.run("ALTER EXTENSION walfeed UPDATE")
        assert db.value(VERSION) == (new if updates else old).version

    return upgrade
