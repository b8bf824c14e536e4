"""Options mean the same in streamed and prepared transactions. The oracle is a plain reading."""

import pytest

from plugin.streaming.consumer import committed
from plugin.streaming.steps import LARGE, emit, fill, only
from support import ops

OPTIONS = [
    {},
    {"tables": "t (a, s) WHERE (a % 3 = 0), parted", "messages": "p"},
    {"tables": "t MASK (s last4), parted", "values": "text"},
    {"tables": "* EXCEPT (s)", "actions": "update, delete, truncate"},
    {"updates": "changed", "max_value_bytes": 100, "include": "xid, key"},
    {"partitions": "leaf", "exclude_tables": "t", "batch_bytes": "1kB"},
    {"publications": "some"},
]


@pytest.mark.parametrize("ending", ["stream_commit", "prepare", "stream_prepare"])
def test_the_same_changes_come_early(db, reader, ending):
    db.run(
        """CREATE TABLE t (a int PRIMARY KEY, s text DEFAULT 'a secret', n numeric DEFAULT 1.50);
           ALTER TABLE t REPLICA IDENTITY FULL, ALTER s SET STORAGE EXTERNAL;
           CREATE TABLE parted (a int PRIMARY KEY) PARTITION BY LIST (a);
           CREATE TABLE leaf PARTITION OF parted DEFAULT;
           CREATE PUBLICATION "some" FOR TABLE t WITH (publish = 'update')"""
    )
    slots = [
        db.create_slot(f"early_{n}", two_phase="prepare" in ending) for n in range(len(OPTIONS))
    ]
    db.run("BEGIN", fill(count=600), fill("parted", count=3), emit("m"), "SAVEPOINT s")
    db.run("UPDATE t SET s = repeat('long', 1000) WHERE a = 3", "TRUNCATE leaf", "RELEASE s")
    db.run("UPDATE t SET a = a + 1000, n = 2 WHERE a < 10", "DELETE FROM t WHERE a < 20")
    db.run("TRUNCATE parted", "PREPARE TRANSACTION 'g'", "COMMIT PREPARED 'g'")
    for slot, options in zip(slots, OPTIONS, strict=True):
        plain = committed(reader.events(peek=True, **options))
        early = type(reader)(db, slot)
        # Or too little would be left to stream.
        options = {**options, "early_drop": "exclude_tables" not in options}
        events = early.events(streaming="stream" in ending, relations=True, **options)
        assert plain and ending in ops(events)
        assert committed(events, relations="updates" not in options) == plain, options


def test_a_resync_names_its_subtransaction(db, reader):
    db.run("CREATE TABLE t (a int) PARTITION BY LIST (a); CREATE TABLE leaf PARTITION OF t DEFAULT")
    db.run("BEGIN", "SAVEPOINT s", "TRUNCATE leaf", fill(count=LARGE), "COMMIT")
    resync, row, *_ = only(reader.events(streaming=True), "resync", "insert")
    assert resync == {
        "op": "resync",
        "xid": row["xid"],
        "subxid": row["subxid"],
        "schema": "public",
        "table": "t",
        "reason": "truncate",
    }
