"""The same log under the same options gives a release's events. Fields may be added."""

import pytest

from releases.shop import EAST, peek, write
from support import ReplicationReader, parse_exact
from support.samples import ENUM_LABELS, SAMPLES

NATIVE = [
    {},
    {"values": "safe", "include": "xid,commit_lsn,time,seq,key"},
    {"values": "text", "relations": "on", "transactions": "off"},
    {"updates": "changed", "max-value-bytes": "100", "json-messages": "j"},
    {"ddl": "on", "partitions": "leaf"},
    {"ddl": "on", "feed": "f"},
    {"tables": "t (id, region) WHERE (amount > 0), parted", "messages": "j"},
    {"tables": "people EXCEPT (note) MASK (card last4, email hash)"},
    {"exclude-tables": "t", "actions": "insert,truncate"},
    {"publications": "p", "filter-mode": "upsert"},
    {"origins": "none"},
    {"streaming": "on"},
]
WAL2JSON = [
    {},
    {"format-version": "1", "pretty-print": "on", "include-xids": "on", "include-lsn": "on"},
    {
        "format-version": "2",
        "include-pk": "on",
        "include-timestamp": "on",
        "add-tables": "public.*",
    },
]
# What these hold is the user's data, to which nothing may be added.
DATA = {"new", "old", "key", "json", "backfill"}


def words(options):
    return [word for pair in options.items() for word in pair]


def without_additions(new, old):
    """`new` without the fields that `old` lacks. Both are from `parse_exact`."""
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return [without_additions(*pair) for pair in zip(new, old, strict=True)]
    if isinstance(new, tuple) and isinstance(old, tuple):
        known = dict(old)
        return tuple(
            (name, value if name in DATA else without_additions(value, known[name]))
            for name, value in new
            if name in known
        )
    return new


def assert_extends(new, old, what):
    new, old = ([parse_exact(line) for line in text.splitlines()] for text in (new, old))
    assert old and without_additions(new, old) == old, what


@pytest.fixture
def history(db, server):
    """A log with every kind of event, and a session that can stream and hash."""
    key = server.folder / "key"
    key.write_bytes(bytes(range(64, 128)))
    key.chmod(0o644)
    db.run(f"ALTER DATABASE {db.name} SET walfeed.mask_key_file = '{key}'")
    db.run(f"ALTER DATABASE {db.name} SET logical_decoding_work_mem = '64kB'")
    db.close()
    db.reconnect()
    db.rows("CREATE TYPE label AS ENUM %s", tuple(ENUM_LABELS))
    db.run(
        "CREATE TABLE people (id int PRIMARY KEY, email text, card text, note text)",
        "ALTER TABLE people ALTER note SET STORAGE EXTERNAL",
        "CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10000)",
        "CREATE PUBLICATION p FOR TABLE t, people",
    )
    db.rows("INSERT INTO walfeed.feeds VALUES ('f', %s)", f"{EAST}, parted")
    db.create_slot("native")
    db.create_slot("two_phase", two_phase=True)
    db.create_slot("theirs", plugin="walfeed_wal2json")

    write(db)
    for number, (kind, samples) in enumerate(SAMPLES.items()):
        db.run(f"CREATE TABLE values_{number} (v {kind})")
        db.rows(f"INSERT INTO values_{number} SELECT unnest(%s::text[])::{kind}", samples.edges)
    db.run(
        "INSERT INTO people VALUES (1, 'a@b.c', '4000123412341111', repeat('é', 5000))",
        "UPDATE people SET card = NULL",
        "UPDATE people SET id = 2",
        "BEGIN; INSERT INTO parted SELECT generate_series(1, 1000); COMMIT",
        "TRUNCATE low",
        "TRUNCATE parted",
        """SELECT pg_logical_emit_message(true, 'j', '{"a": 1.50}')""",
        r"SELECT pg_logical_emit_message(false, 'b', '\xff00'::bytea)",
        "ALTER TABLE t ADD note text DEFAULT 'n'",
        "ALTER TABLE t ALTER amount TYPE numeric USING amount / 4.0",
        "UPDATE walfeed.feeds SET tables = replace(tables, 'east', 'west')",
        "ALTER TABLE low RENAME TO lower",
        "DROP TABLE values_0",
    )
    for outcome in ("COMMIT", "ROLLBACK"):
        db.run("BEGIN; UPDATE t SET amount = 9; PREPARE TRANSACTION 'g'", f"{outcome} PREPARED 'g'")
    origin = f"'{db.name}'"
    db.run(f"SELECT pg_replication_origin_create({origin})")
    db.run(f"SELECT pg_replication_origin_session_setup({origin})")
    write(db)
    db.run("SELECT pg_replication_origin_session_reset()")
    return db


def test_the_events(history, upgrade):
    db = history

    def read():
        found = {f"stream {options}": peek(db, "native", *words(options)) for options in NATIVE}
        found["two-phase"] = peek(db, "two_phase")
        found["walsender"] = "\n".join(ReplicationReader(db, "native").lines(peek=True))
        for options in ({}, {"values": "safe", "relations": "on", "feed": "f"}):
            rows = db.column("SELECT walfeed.snapshot(VARIADIC %s::text[])", words(options))
            found[f"snapshot {options}"] = "\n".join(rows)
        return found

    def read_theirs():
        """Format 1 has an entry for every transaction, so for the upgrade's too."""
        query = (
            "SELECT data FROM pg_logical_slot_peek_changes('theirs', %s, NULL, VARIADIC %s::text[])"
        )
        return [db.column(query, end, words(options)) for options in WAL2JSON]

    end = db.value("SELECT pg_current_wal_flush_lsn()")
    before, theirs = read(), read_theirs()
    upgrade()
    for what, events in read().items():
        assert_extends(events, before[what], what)
    assert all(theirs) and read_theirs() == theirs


def test_the_comparison_allows_only_new_fields():
    old = '{"op":"insert","tables":[{"a":1}],"new":{"n":1.0}}'
    assert_extends('{"op":"insert","x":1,"tables":[{"a":1,"b":2}],"new":{"n":1.0}}', old, "added")
    for changed in (
        old.replace("1.0", "1.00"),
        old.replace("1.0", '1.0,"m":2'),
        old.replace('"a":1', ""),
        old.replace('{"a":1}', '{"a":1},{"a":1}'),
        f"{old}\n{old}",
    ):
        with pytest.raises(AssertionError):
            assert_extends(changed, old, "changed")
