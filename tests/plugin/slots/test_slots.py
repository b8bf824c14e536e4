"""Creating slots, and the server's list of allowed plugins."""

import psycopg2
import pytest
from psycopg2.extras import LogicalReplicationConnection

from support import SqlReader, parse_event, pg_recvlogical, raises_sqlstate


def test_a_slot_made_by_pg_recvlogical(db):
    db.server.run("pg_recvlogical", "-d", db.name, "-S", "made", "--create-slot", "-P", "walfeed")
    db.wait_for_release("made")
    db.run("CREATE TABLE t (a int)", "INSERT INTO t VALUES (1)")
    assert parse_event(pg_recvlogical(db, slot="made")[1])["new"] == {"a": 1}


def test_the_exported_snapshot_meets_the_stream(db):
    db.run("CREATE TABLE t (a int)", "INSERT INTO t VALUES (1)")
    creator = psycopg2.connect(db.dsn, connection_factory=LogicalReplicationConnection)
    cursor = creator.cursor()
    cursor.execute("CREATE_REPLICATION_SLOT exported LOGICAL walfeed EXPORT_SNAPSHOT")
    snapshot = cursor.fetchone()[2]
    db.run("INSERT INTO t VALUES (2)", "BEGIN ISOLATION LEVEL REPEATABLE READ")
    db.rows("SET TRANSACTION SNAPSHOT %s", snapshot)
    copied = db.column("SELECT to_json(t) FROM t")
    db.run("COMMIT")
    creator.close()
    assert copied + SqlReader(db, "exported").new_rows() == db.column("SELECT to_json(t) FROM t")


def test_the_binary_functions_return_the_same_bytes(db, sql_reader):
    db.run("CREATE TABLE t (s text)", "INSERT INTO t VALUES ('é')")
    rows = db.column(
        "SELECT data FROM pg_logical_slot_peek_binary_changes(%s, NULL, NULL)", db.slot
    )
    assert len(rows) == 3
    assert list(map(bytes, rows)) == [frame.payload for frame in sql_reader.frames()]


def test_reading_needs_no_privilege_on_the_tables(db, sql_reader):
    db.run(
        """CREATE SCHEMA private; CREATE TYPE private.mood AS ENUM ('calm');
           CREATE TABLE private.t (m private.mood);
           ALTER TABLE private.t ENABLE ROW LEVEL SECURITY""",
        "INSERT INTO private.t VALUES ('calm')",
        f"CREATE ROLE {db.name} REPLICATION",
    )
    sql_reader.settings = {"role": db.name}
    assert sql_reader.new_rows(relations=True) == [{"m": "calm"}]


def test_an_unlisted_plugin_is_refused_until_it_is_listed(db, reader, alter_system):
    if not db.rows("SELECT FROM pg_settings WHERE name = 'output_plugin_libraries'"):
        pytest.skip("this server has no list of allowed plugins")
    db.run("CREATE TABLE t (a int)", "INSERT INTO t VALUES (1)")
    alter_system("output_plugin_libraries = pgoutput, test_decoding")
    with raises_sqlstate("42501"):
        type(reader)(db).frames()

    # The form that docs/getting-started/install.md advises.
    alter_system("output_plugin_libraries = pgoutput, test_decoding, walfeed")
    assert type(reader)(db).new_rows() == [{"a": 1}]
    db.connect().rows("SELECT pg_create_logical_replication_slot('built_in', 'pgoutput')")
