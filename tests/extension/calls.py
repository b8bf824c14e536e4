"""Helpers that call the extension, and summarise events for comparison."""

from contextlib import closing, contextmanager

import psycopg2
from psycopg2.extras import LogicalReplicationConnection

from support import parse_event, wait_until

PARTITIONED = (
    "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);"
    "CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (10);"
    "CREATE TABLE t2 PARTITION OF t FOR VALUES FROM (10) TO (20)"
)


def words(options):
    return [word for name, value in options.items() for word in (name, str(value))]


def snapshot_lines(connection, **options):
    return connection.column("SELECT walfeed.snapshot(VARIADIC %s::text[])", words(options))


def snapshot(connection, **options):
    return [parse_event(line) for line in snapshot_lines(connection, **options)]


def reads(connection, **options):
    """(table, row) for each row of a snapshot."""
    events = snapshot(connection, **options)
    return [(event["table"], event["new"]) for event in events if event["op"] == "read"]


@contextmanager
def at_new_slot(db, slot="load"):
    """Creates a slot, and yields a connection that has imported its snapshot."""
    creator = psycopg2.connect(db.dsn, connection_factory=LogicalReplicationConnection)
    with closing(creator), closing(db.connect()) as connection:
        cursor = creator.cursor()
        cursor.execute(f"CREATE_REPLICATION_SLOT {slot} LOGICAL walfeed EXPORT_SNAPSHOT")
        connection.run(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            f"SET TRANSACTION SNAPSHOT '{cursor.fetchone()[2]}'",
        )
        yield connection


def wait_for_lock(db, connection):
    pid = connection.raw.get_backend_pid()
    wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", pid), "it waits for a lock")


def skip_ahead(db):
    """Moves the slot past everything so far."""
    db.flush_wal()
    db.rows("SELECT pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())", db.slot)


def set_feed(connection, rules, name="f"):
    if not connection.rows(
        "UPDATE walfeed.feeds SET tables = %s WHERE name = %s RETURNING 1", rules, name
    ):
        connection.rows("INSERT INTO walfeed.feeds VALUES (%s, %s)", name, rules)


def outline(events):
    """A line for each event other than framing, such as "ALTER TABLE: u(id) was t"."""
    return [line for event in events if (line := _line(event))]


def _line(event):
    if event["op"] == "ddl":
        return f"{event['tag']}: {', '.join(sorted(map(_table, event['tables'])))}"
    if event["op"] == "resync":
        return f"resync {_name(event)}: {event['reason']}"
    if event["op"] in ("insert", "update", "delete"):
        row = event["new"] if "new" in event else event["key"]
        return f"{event['op']} {_name(event)}: {' '.join(map(str, row.values()))}"
    return event["op"] if event["op"] in ("truncate", "message") else None


def _table(table):
    if table.get("dropped"):
        state = " dropped"
    elif table.get("selected") is False:
        assert table["columns"] == []
        state = " left"
    else:
        state = f"({' '.join(column['name'] for column in table['columns'])})"
    previous = f" was {_name(table['previous'])}" if "previous" in table else ""
    return _name(table) + state + previous


def _name(table):
    return f"{table['schema']}.{table['table']}".removeprefix("public.")
