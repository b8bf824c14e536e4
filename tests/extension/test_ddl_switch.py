"""Switching capture on and off, and the plugin where the extension is not."""

from contextlib import closing

from extension.calls import outline, reads
from scripts.scratch import Server
from support import Connection, SqlReader, raises_sqlstate


def test_events_need_both_capture_and_the_option(db, reader):
    other = db.connect()
    other.run("CREATE TABLE before ()")
    db.run("SELECT walfeed.capture_ddl(true)", "SELECT walfeed.capture_ddl(true)")
    other.run("CREATE TABLE during ()")
    db.run("SELECT walfeed.capture_ddl(false)")
    other.run("CREATE TABLE after ()")
    assert reader.events(peek=True) == []
    assert outline(reader.events(ddl=True)) == ["CREATE TABLE: during()"]


def test_an_ordinary_role_cannot_switch_it(db, user):
    with raises_sqlstate("42501"):
        user.run("SELECT walfeed.capture_ddl(false)")
    for function in ("record_ddl", "guard_feeds"):
        with raises_sqlstate("42501"):
            user.run(f"SELECT walfeed.{function}()")
        with raises_sqlstate("0A000"):
            db.run(f"SELECT walfeed.{function}()")


def test_records_outlast_a_crash_and_the_extension(db, capture, server):
    db.run("CREATE TABLE t ()", "DROP EXTENSION walfeed", "CREATE TABLE missed ()")
    db.run("CREATE EXTENSION walfeed", "SELECT walfeed.capture_ddl(true)", "DROP TABLE t")
    assert db.raw.notices == []
    server.restart("immediate")
    db.reconnect()
    assert outline(SqlReader(db).events(ddl=True)) == ["CREATE TABLE: t()", "DROP TABLE: t dropped"]


def test_without_the_extension_a_table_of_its_name_is_data(make_db):
    db = make_db()
    db.run(
        "CREATE SCHEMA walfeed; CREATE TABLE walfeed.feeds (name text, tables text)",
        "INSERT INTO walfeed.feeds VALUES ('f', '*.*')",
    )
    reader = SqlReader(db)
    with raises_sqlstate("42704", '"f"'):
        reader.events(feed="f")
    assert outline(reader.events(ddl=True)) == ["insert walfeed.feeds: f *.*"]


def test_a_server_that_cannot_decode_records_nothing():
    with Server(settings={"wal_level": "replica"}) as server:
        with closing(Connection(server.dsn())) as connection:
            connection.run("CREATE EXTENSION walfeed", "SELECT walfeed.capture_ddl(true)")
            connection.run("CREATE TABLE t AS SELECT 1 id")
            assert reads(connection) == [("t", {"id": 1})]
        segments = (server.datadir / "pg_wal").glob("0*")
        assert not any(b"CREATE TABLE t AS" in segment.read_bytes() for segment in segments)
