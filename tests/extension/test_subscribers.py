"""A publication FOR ALL TABLES includes walfeed.feeds. A real subscription follows the advice."""

import json
import re
from contextlib import closing

import pytest

from extension.calls import set_feed
from scripts.scratch import Server
from scripts.scratch.commands import run
from support import Connection, raises_sqlstate, wait_until

FEEDS = "SELECT * FROM walfeed.feeds ORDER BY name"
TABLE = "CREATE TABLE t (id int PRIMARY KEY, note text)"
PUBLISH = 'CREATE PUBLICATION "all of %s" FOR ALL TABLES'
REFRESH = "ALTER SUBSCRIPTION s REFRESH PUBLICATION"
MEND = r"CREATE SCHEMA .*? NOT NULL\);"
SILENCE = r"ALTER DATABASE .*? = off;"


@pytest.fixture
def db(make_db):
    """Without the extension."""
    return make_db()


@pytest.fixture
def subscriber(db):
    """A connection to another server, which subscribes as a role that can read only `t`."""
    role = f"{db.name}_subscriber"
    db.run(TABLE, PUBLISH, f"CREATE ROLE {role} LOGIN REPLICATION", f"GRANT SELECT ON t TO {role}")
    with (
        Server(settings={"wal_retrieve_retry_interval": "50ms"}) as server,
        closing(Connection(server.dsn())) as there,
    ):
        there.server, there.role = server, role
        source = f"CONNECTION '{db.dsn} user={role}' PUBLICATION \"all of %s\""
        there.run(TABLE, f"CREATE SUBSCRIPTION s {source}")
        wait_until_copied(there)
        yield there
    db.run(f"DROP OWNED BY {role}", f"DROP ROLE {role}")


def wait_until_copied(subscriber):
    copying = "SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r'"
    wait_until(lambda: not subscriber.rows(copying), "the tables are copied")


def assert_follows(db, subscriber):
    db.run("INSERT INTO t SELECT count(*) FROM t")
    rows = "SELECT id FROM t ORDER BY id"
    wait_until(lambda: subscriber.rows(rows) == db.rows(rows), "the subscriber has the rows")


def warnings(connection, *statements):
    del connection.raw.notices[:]
    connection.run(*statements)
    return [notice for notice in connection.raw.notices if notice.startswith("WARNING")]


def test_the_hint_mends_a_stopped_subscription(db, subscriber):
    [at_creation] = warnings(db, "CREATE EXTENSION walfeed")
    assert '"all of %s"' in at_creation
    with raises_sqlstate("", "walfeed"):
        subscriber.run(REFRESH)

    [at_write] = warnings(db, "INSERT INTO walfeed.feeds VALUES ('f', 't'), ('g', 't (id)')")
    assert at_write == at_creation
    db.run("INSERT INTO t VALUES (-1)")
    stopped = re.compile("ERROR: .*walfeed.* does not exist")
    wait_until(lambda: stopped.search(subscriber.server.log()), "the subscription stops")
    assert subscriber.rows("TABLE t") == []

    mend = re.search(MEND, at_write)[0]
    subscriber.run(mend)
    assert_follows(db, subscriber)
    assert subscriber.rows(FEEDS) == []

    db.run(f"GRANT SELECT ON walfeed.feeds, walfeed.grants TO {subscriber.role}")
    subscriber.run(REFRESH)
    wait_until_copied(subscriber)
    db.run("UPDATE walfeed.feeds SET tables = 't (id, note)' WHERE name = 'f'")
    db.run("DELETE FROM walfeed.feeds WHERE name = 'g'")
    assert_follows(db, subscriber)
    subscriber.run(mend)  # A second time does no harm.
    assert subscriber.rows(FEEDS) == db.rows(FEEDS) == [("f", "t (id, note)")]


def test_a_refresh_that_copies_nothing_needs_no_grant(db, subscriber):
    [warning] = warnings(db, "CREATE EXTENSION walfeed")
    set_feed(db, "t")
    subscriber.run(re.search(MEND, warning)[0], f"{REFRESH} WITH (copy_data = false)")
    set_feed(db, "t (id)")
    db.run("DELETE FROM walfeed.feeds")
    assert_follows(db, subscriber)


def test_a_subscriber_with_the_extension_takes_a_feed_that_does_not_fit_it(db, subscriber):
    db.run(
        "CREATE EXTENSION walfeed",
        f"GRANT SELECT ON walfeed.feeds, walfeed.grants TO {subscriber.role}",
    )
    db.run("CREATE TABLE only_here (id int)")
    set_feed(db, "*, only_here (id)", "copied")
    db.run("DROP TABLE only_here")
    subscriber.run("CREATE EXTENSION walfeed", REFRESH)
    wait_until_copied(subscriber)

    db.run("CREATE TABLE only_here (id int)")
    set_feed(db, "*, only_here (id)", "streamed")
    assert_follows(db, subscriber)
    assert subscriber.rows(FEEDS) == db.rows(FEEDS)
    with raises_sqlstate("42P01"):
        set_feed(subscriber, "*, only_here (id)", "its own")


def test_the_finding_lasts_until_the_user_says_that_it_is_mended(db, walfeed_command):
    def findings():
        query = "SELECT remedy FROM walfeed.diagnose('0') WHERE code = 'feeds_published'"
        return db.connect().column(query)

    def doctors():
        script = '"$0" doctor --json --watch=0 -d "$1" || true'
        found = json.loads(run("sh", "-c", script, walfeed_command, db.dsn))["findings"]
        return [finding["remedy"] for finding in found if finding["code"] == "feeds_published"]

    db.create_slot("subscriber", plugin="pgoutput")
    db.run(TABLE, PUBLISH)
    assert doctors() == []
    [warning] = warnings(db, "CREATE EXTENSION walfeed")
    [remedy] = findings()
    assert doctors() == [remedy] and remedy in warning

    db.drop_slot("subscriber")
    assert findings() == []
    db.create_slot("subscriber", plugin="pgoutput")
    db.run(re.search(SILENCE, remedy)[0])
    assert findings() == doctors() == []
    assert warnings(db.connect(), "INSERT INTO walfeed.feeds VALUES ('f', 't')") == []


def test_each_kind_of_write_warns_and_only_of_such_a_publication(db):
    writes = [
        "INSERT INTO walfeed.feeds VALUES ('f', 't')",
        "UPDATE walfeed.feeds SET tables = 't (id)'",
        "DELETE FROM walfeed.feeds",
    ]
    db.run(TABLE, "CREATE PUBLICATION listed FOR TABLE t")
    assert warnings(db, "CREATE EXTENSION walfeed", *writes) == []
    db.run(PUBLISH)
    assert len(warnings(db, *writes)) == len(writes)


def test_the_update_warns(db):
    db.run(PUBLISH, "CREATE EXTENSION walfeed VERSION '1.0.0'")
    [warning] = warnings(db, "ALTER EXTENSION walfeed UPDATE")
    assert re.search(MEND, warning)
