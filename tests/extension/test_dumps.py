"""pg_dump by a role that is no superuser works as before the extension, and loses no feed."""

import re
import subprocess

import pytest

from extension.calls import reads, set_feed
from scripts.scratch import CommandError
from support import raises_sqlstate

FEEDS = "SELECT * FROM walfeed.feeds ORDER BY name"
RULES = "t WHERE (id <> 4242)"


@pytest.fixture
def make_role(server, make_db):
    made = []

    def make(attributes=""):
        made.append(f"dumper_{len(made)}")
        server.psql(f"CREATE ROLE {made[-1]} LOGIN {attributes}")
        return made[-1]

    yield make
    for role in made:
        for name in server.psql("SELECT datname FROM pg_database WHERE datallowconn").split():
            server.psql(f"REASSIGN OWNED BY {role} TO postgres; DROP OWNED BY {role}", name)
        server.psql(f"DROP ROLE {role}")


@pytest.fixture
def owner(db, make_role):
    """It gets the database only after the extension was created."""
    role = make_role()
    db.run(
        f"ALTER DATABASE {db.name} OWNER TO {role}",
        f"CREATE TABLE t AS SELECT 1 AS id; ALTER TABLE t OWNER TO {role}",
    )
    set_feed(db, RULES)
    return role


def dump(db, role, *flags):
    return db.server.run("pg_dump", f"--username={role}", *flags, db.name)


def test_the_owner_dumps_what_a_superuser_does(db, owner):
    def lines(role):
        # The key after \restrict is random.
        return [line for line in dump(db, role).splitlines() if not line.startswith("\\")]

    db.run("SELECT walfeed.capture_ddl(true)")
    assert f"f\t{RULES}" in lines(owner)
    assert lines(owner) == lines("postgres")


def test_the_right_follows_the_database(db, owner, make_role):
    heir = make_role()
    db.run(f"GRANT SELECT ON t TO {heir}")
    with pytest.raises(CommandError, match="permission denied for table feeds"):
        dump(db, heir)
    db.run(f"ALTER DATABASE {db.name} OWNER TO {heir}")
    assert RULES in dump(db, heir)
    with pytest.raises(CommandError, match="permission denied for table feeds"):
        dump(db, owner)


def test_other_roles_that_make_backups(db, owner, make_role):
    granted = make_role()
    db.run(f"GRANT SELECT ON t, walfeed.feeds, walfeed.grants TO {granted}")
    for role in (granted, make_role("IN ROLE pg_read_all_data"), make_role(f"IN ROLE {owner}")):
        assert RULES in dump(db, role)


def test_the_owner_cannot_change_what_a_reader_follows(db, owner):
    db.run(f"SET ROLE {owner}")
    assert reads(db, feed="f") == [("t", {"id": 1})]
    for statement in ("UPDATE walfeed.feeds SET tables = '*'", "DELETE FROM walfeed.feeds"):
        with raises_sqlstate("42501"):
            db.run(statement)


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_owner_restores_its_dump(db, owner, make_db, server, tmp_path, jobs):
    dump(db, owner, "--format=custom", f"--file={tmp_path / 'dump'}")
    restored = make_db()
    restored.run(f"ALTER DATABASE {restored.name} OWNER TO {owner}", "CREATE EXTENSION walfeed")
    done = subprocess.run(
        [server.program("pg_restore"), f"-U{owner}", f"-j{jobs}", "-d", restored.name, "dump"],
        env=server.environment(),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert restored.rows(FEEDS) == [("f", RULES)]
    assert reads(restored, feed="f") == [("t", {"id": 1})]
    # All that fails is about the two objects that the superuser has already made.
    failed = re.findall(r"Command was: (.*)", done.stderr)
    harmless = ("CREATE SCHEMA walfeed;", "ALTER SCHEMA walfeed ", "COMMENT ON EXTENSION walfeed ")
    assert failed and all(command.startswith(harmless) for command in failed), done.stderr


def test_a_revoked_right_stays_revoked_in_a_dump(db, owner, make_db, server):
    db.run("REVOKE ALL ON walfeed.feeds FROM pg_database_owner")
    restored = make_db()
    server.psql(dump(db, "postgres"), restored.name)
    may = "SELECT has_table_privilege('pg_database_owner', 'walfeed.feeds', 'SELECT, INSERT')"
    assert not restored.value(may)


def test_default_privileges_on_the_feeds_stay_in_a_dump(db, make_role):
    role = make_role()
    db.run(
        "DROP EXTENSION walfeed",
        f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {role}",
        "CREATE EXTENSION walfeed",
    )
    assert f"GRANT SELECT ON TABLE walfeed.feeds TO {role};" in dump(db, "postgres")
