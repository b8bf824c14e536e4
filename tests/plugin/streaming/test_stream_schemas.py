"""A streamed transaction sees its own DDL, and others do not until it commits."""

import pytest

from plugin.streaming.consumer import committed
from plugin.streaming.steps import LARGE, fill, only
from scripts.scratch import Server
from scripts.scratch.commands import CommandError
from support import ops


@pytest.fixture(autouse=True)
def _tables(db):
    db.run("CREATE TABLE t (a int); CREATE TABLE other (a int)")


def test_each_streamed_transaction_describes_its_tables_once(db, reader):
    db.run("INSERT INTO t VALUES (0)", fill(), fill(), "INSERT INTO t VALUES (0)")
    events = reader.events(streaming=True, relations=True)
    plain, first, second, again = only(events, "relation")
    assert [first, second] == [
        {**plain, "xid": end["xid"]} for end in only(events, "stream_commit")
    ]
    assert again == plain


def test_a_table_first_used_in_an_aborted_savepoint_is_described_again(db, walsender):
    with walsender.stream(streaming=True, relations=True) as stream:
        db.run("BEGIN", "SAVEPOINT s", fill())
        _, relation, row, *_ = stream.events()
        db.run("ROLLBACK TO s", "RELEASE s", "INSERT INTO t VALUES (0)", "COMMIT")
        events = stream.events()
    assert relation.pop("subxid") == row["subxid"]
    assert ops(events[:4]) == ["stream_abort", "stream_start", "relation", "insert"]
    assert events[2] == relation


def test_streamed_ddl_is_forgotten_with_its_savepoint(db, walsender):
    with walsender.stream(streaming=True, relations=True) as stream:
        db.run("BEGIN", "INSERT INTO t VALUES (1)", "SAVEPOINT s", "ALTER TABLE t RENAME a TO b")
        db.run(fill())
        events = stream.events()
        assert "b" in only(events, "insert")[-1]["new"]
        db.run("ROLLBACK TO s", "INSERT INTO t VALUES (2)", "COMMIT", "INSERT INTO t VALUES (3)")
        events += stream.events()
    assert [row["new"] for row in committed(events, relations=True)] == [
        {"a": a} for a in (1, 2, 3)
    ]


# What exists before, the DDL in the large transaction, and the reader's options.
DDL_BETWEEN_BLOCKS = {
    "column": ("", "ALTER TABLE t ADD b int DEFAULT 7", {}),
    "column of a named table": ("", "ALTER TABLE t ADD b int DEFAULT 7", {"tables": "t, other"}),
    "renamed column": ("", "ALTER TABLE t RENAME a TO b", {"tables": "t, other"}),
    "new table": ("", "DROP TABLE t; CREATE TABLE t (b int)", {"tables": "t, other"}),
    "row type": ("ALTER TABLE other ADD r t", "ALTER TABLE t RENAME a TO b", {}),
    "enum label": (
        """CREATE TYPE mood AS ENUM ('old');
           ALTER TABLE t ADD m mood DEFAULT 'old'; ALTER TABLE other ADD m mood DEFAULT 'old'""",
        "ALTER TYPE mood RENAME VALUE 'old' TO 'new'",
        {},
    ),
}


@pytest.mark.parametrize("case", DDL_BETWEEN_BLOCKS)
def test_another_transaction_between_two_blocks_hides_no_ddl(db, reader, case):
    """Decoding the small transaction fills the caches with the catalogs as others see them."""
    before, ddl, options = DDL_BETWEEN_BLOCKS[case]
    other = db.connect()
    other.run(before or "SELECT", "INSERT INTO other VALUES (0)")
    db.run("BEGIN", ddl, fill())
    other.run("INSERT INTO other VALUES (1)")
    db.run(fill(), "COMMIT")
    events = reader.events(streaming=True, relations=True, peek=True, **options)
    assert "stream_commit" in ops(events)
    streamed, plain = committed(events, relations=True), committed(reader.events(**options))
    for early, late in zip(streamed, plain, strict=True):
        assert early == late


def test_streaming_off_gets_past_ddl_that_the_server_cannot_stream():
    """A defect of PostgreSQL. It logs an internal error, so the test has a server of its own."""
    with Server(settings={"logical_decoding_work_mem": "64kB"}) as server:
        server.psql(
            f"""CREATE TABLE t (a int);
                SELECT pg_create_logical_replication_slot(plugin, plugin)
                FROM unnest(ARRAY['walfeed', 'test_decoding']) plugin;
                BEGIN; SAVEPOINT s; ALTER TABLE t ADD b int; ROLLBACK TO s;
                CREATE TABLE unrelated ();
                {fill()}; ALTER TABLE t ADD c int; COMMIT"""
        )

        def count(slot, option, value):
            changes = f"pg_logical_slot_peek_changes('{slot}', NULL, NULL, '{option}', '{value}')"
            return int(server.psql(f"SELECT count(*) FROM {changes}"))

        try:
            count("test_decoding", "stream-changes", "on")
        except CommandError as error:
            assert "could not map" in str(error)
        else:
            pytest.skip("this server can stream it")
        with pytest.raises(CommandError, match="could not map"):
            count("walfeed", "streaming", "on")
        assert count("walfeed", "streaming", "off") == LARGE + 2
