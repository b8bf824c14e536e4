"""Serving the name wal2json through dynamic_library_path."""

import json

from plugin.wal2json.twins import records, values
from support import raises_sqlstate

TAKEOVER = "dynamic_library_path = '$libdir/walfeed_takeover:$libdir'"


def test_a_slot_is_taken_over_and_handed_back(real_wal2json, db, reader):
    slot = db.create_slot(f"{db.name}_theirs", "wal2json")
    db.run("CREATE TABLE t (n int)")

    def read(**options):
        found = records(type(reader)(db, slot), **options)
        return [values(record["columns"])["n"] for record in found]

    db.run("INSERT INTO t VALUES (1)")
    assert read() == [1]

    db.run("INSERT INTO t VALUES (2), (-2)", f"ALTER DATABASE {db.name} SET {TAKEOVER}")
    assert read(tables="t WHERE (n > 0)") == [2]

    db.run("INSERT INTO t VALUES (3)", f"ALTER DATABASE {db.name} RESET dynamic_library_path")
    with raises_sqlstate("22023", 'option "tables"'):
        read(tables="t")
    assert read() == [3]


def test_one_backend_serves_every_name(db):
    db.run(f"SET {TAKEOVER}")
    slots = [db.create_slot(f"{db.name}_{name}", name) for name in ("wal2json", "walfeed_wal2json")]
    db.run("CREATE TABLE t AS SELECT 1 AS n")

    def first_member(slot):
        query = "SELECT data FROM pg_logical_slot_get_changes(%s, NULL, NULL) LIMIT 1"
        return next(iter(json.loads(db.value(query, slot))))

    assert [first_member(slot) for slot in [*slots, db.slot]] == ["change", "change", "op"]
