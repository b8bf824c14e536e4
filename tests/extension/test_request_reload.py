"""`walfeed.request_reload`, and the option `reload-requests`."""

import pytest

from support import raises_sqlstate, without_framing

ON = {"reload_requests": "on"}


@pytest.fixture(autouse=True)
def _tables(db):
    db.run(
        "CREATE EXTENSION IF NOT EXISTS walfeed",
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id)",
        "CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1)",
        "CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2)",
    )


def requested(reader, **options):
    events = without_framing(reader.events(**options))
    assert all((each["op"], each["reason"]) == ("resync", "request") for each in events)
    return [each["table"] for each in events]


def test_it_reaches_the_readers_that_ask_and_select_the_table(db, reader):
    for options, expected in [
        (ON, ["t"]),
        (ON | {"partitions": "leaf"}, ["t1", "t2"]),
        (ON | {"exclude_tables": "t"}, []),
        ({"ddl": "on", "messages": "*"}, []),
    ]:
        db.run("SELECT walfeed.request_reload('t')")
        assert requested(reader, **options) == expected


def test_it_can_be_for_one_slot_and_is_transactional(db, reader):
    db.run("SELECT walfeed.request_reload('t', 'another')")
    db.run("BEGIN", "SELECT walfeed.request_reload('t')", "ROLLBACK")
    db.rows("SELECT walfeed.request_reload('t1', %s)", db.slot)
    assert requested(reader, **ON) == ["t"]


def test_it_needs_the_owner_and_cannot_be_forged(db, reader, plain_role):
    db.run(f"ALTER TABLE t1 OWNER TO {plain_role}", f"SET ROLE {plain_role}")
    with raises_sqlstate("42501", "must be owner"):
        db.run("SELECT walfeed.request_reload('t')")
    forged = b"\x01" + bytes(32) + bytes(5) + b"\x01\x00\x01\x00"
    db.rows("SELECT pg_logical_emit_message(true, 'walfeed.ddl', %s::bytea)", forged)
    db.run("SELECT walfeed.request_reload('t1')", "RESET ROLE")
    assert requested(reader, **ON, partitions="leaf") == ["t1"]


def test_what_no_reader_is_sent_is_refused(db):
    db.run("CREATE VIEW v AS TABLE t", "CREATE UNLOGGED TABLE u ()")
    for table, sqlstate in [("v", "42809"), ("u", "42809"), (None, "42P01"), ("1", "42P01")]:
        with raises_sqlstate(sqlstate):
            db.rows("SELECT walfeed.request_reload(%s)", table)
