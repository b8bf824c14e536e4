"""A reader follows its slot to a promoted standby."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import psycopg2
import pytest
from psycopg2.extras import LogicalReplicationConnection

from plugin.streaming.consumer import Consumer
from scripts.scratch import Server
from support import Connection, parse_lsn, wait_until
from support.readers import Stream

OPTIONS = [("tables", "t EXCEPT (secret) WHERE (a > 0)"), ("relations", "on")]
TABLE = "CREATE TABLE t (a int PRIMARY KEY, secret text DEFAULT 'hidden')"


@contextmanager
def standby_of(db):
    db.rows("SELECT pg_create_physical_replication_slot('standby', true)")
    settings = {
        "hot_standby_feedback": "on",
        "primary_slot_name": "standby",
        "wal_receiver_status_interval": "1s",
    }
    try:
        with Server(standby_of=db.server, settings=settings) as standby:
            # pg_basebackup's own value has no database, which syncing slots needs.
            standby.psql(f"ALTER SYSTEM SET primary_conninfo = '{db.server.dsn()}'")
            standby.restart()
            with closing(Connection(standby.dsn(db.name))) as there:
                yield standby, there
            assert "terminated by signal" not in standby.log()
    finally:
        db.drop_slot("standby")


@contextmanager
def stream_from(dsn, slot, flush_wal):
    with closing(psycopg2.connect(dsn, connection_factory=LogicalReplicationConnection)) as link:
        yield Stream(SimpleNamespace(flush_wal=flush_wal), link, slot, OPTIONS, {})


def flush_on(connection):
    return parse_lsn(connection.value("SELECT pg_logical_emit_message(true, 'flush', '')"))


def wait_for_replay(db, there):
    end = db.value("SELECT pg_current_wal_flush_lsn()")
    replayed = "SELECT pg_last_wal_replay_lsn() >= %s"
    wait_until(lambda: there.value(replayed, end), "the standby has caught up")


def sync_slots(db, there):
    wait_for_replay(db, there)
    there.run("SELECT pg_sync_replication_slots()")


def new_rows(consumer):
    return [event["new"] for event in consumer.committed]


@pytest.mark.since(16)
def test_a_walsender_on_a_standby_reads_through_ddl_and_the_promotion(db):
    db.run(TABLE)
    consumer = Consumer(relations=True)
    with standby_of(db) as (standby, there):
        with ThreadPoolExecutor() as pool:
            create = "SELECT pg_create_logical_replication_slot('s', 'walfeed')"
            created = pool.submit(there.run, create)
            nudge = "SELECT pg_log_standby_snapshot()"
            wait_until(lambda: db.value(nudge) and created.done(), "the slot is made")
            created.result()
        writer = db
        with stream_from(standby.dsn(db.name), "s", lambda: flush_on(writer)) as stream:
            db.run("INSERT INTO t VALUES (1), (-1)", "ALTER TABLE t ADD b int DEFAULT 7")
            db.run("INSERT INTO t VALUES (2)")
            consumer.take(stream.events())
            there.run("SELECT pg_promote()", "INSERT INTO t VALUES (3), (-3)")
            writer = there
            consumer.take(stream.events())
    assert new_rows(consumer) == [{"a": 1}, {"a": 2, "b": 7}, {"a": 3, "b": 7}]


@pytest.mark.since(17)
def test_a_failover_slot_resumes_on_the_promoted_standby(db, walsender):
    db.run(TABLE)
    consumer = Consumer(relations=True)
    with standby_of(db) as (standby, there):
        db.run("SELECT pg_create_logical_replication_slot('f', 'walfeed', failover => true)")

        def is_synced():
            """A standby refuses a slot that is behind its newest transaction, so start none."""
            db.run("CHECKPOINT", "SELECT pg_log_standby_snapshot()")
            db.run("SELECT pg_replication_slot_advance('f', pg_current_wal_flush_lsn())")
            sync_slots(db, there)
            return there.rows("SELECT FROM pg_replication_slots WHERE synced AND NOT temporary")

        wait_until(is_synced, "the standby has the slot")
        walsender.slot = "f"
        db.run("INSERT INTO t VALUES (1), (-1)")
        consumer.take(walsender.events(*OPTIONS))
        sync_slots(db, there)
        consumer.reconnect()
        # The standby never learns that the second row was read, and nobody reads the third.
        db.run("INSERT INTO t VALUES (2)")
        consumer.take(walsender.events(*OPTIONS))
        db.run("ALTER TABLE t ADD b int DEFAULT 7", "INSERT INTO t VALUES (3)")
        wait_for_replay(db, there)
        there.run("SELECT pg_promote()", "INSERT INTO t VALUES (4), (-4)")
        with stream_from(standby.dsn(db.name), "f", lambda: flush_on(there)) as stream:
            events = stream.events()
    assert [event["new"]["a"] for event in events if "new" in event] == [2, 3, 4]
    consumer.reconnect()
    assert new_rows(consumer.take(events)) == [
        {"a": 1},
        {"a": 2},
        {"a": 3, "b": 7},
        {"a": 4, "b": 7},
    ]
