"""Updates and deletes under a row filter, and updates=changed."""

import pytest

from plugin.filtering.checks import case, ids, refused, sent
from support import ops

TABLE = {"schema": "public", "table": "t"}
LONG = "long" * 2000


def create(db, identity):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, org int NOT NULL, note text)",
        "CREATE UNIQUE INDEX by_org ON t (org, id)",
        f"ALTER TABLE t REPLICA IDENTITY {identity}, ALTER note SET STORAGE EXTERNAL",
    )


@pytest.mark.parametrize("identity", ["FULL", "USING INDEX by_org"])
def test_an_update_that_crosses_the_filter(db, reader, identity):
    create(db, identity)
    db.run(
        "INSERT INTO t VALUES (1, 7), (2, 8)",
        "UPDATE t SET note = 'n'",
        "UPDATE t SET org = 15 - org",
        "DELETE FROM t",
    )
    key = {} if identity == "FULL" else {"org": 7}
    for mode in ("exact", "upsert"):
        assert sent(reader, tables="t WHERE (org = 7)", filter_mode=mode) == [
            ("insert", "t", {"id": 1, "org": 7, "note": None}),
            ("update", "t", {"id": 1, "org": 7, "note": "n"}),
            ("delete", "t", {"id": 1, **key}),
            ("insert", "t", {"id": 2, "org": 7, "note": "n"}),
            ("delete", "t", {"id": 2, **key}),
        ]


@pytest.mark.parametrize("change", ["UPDATE t SET org = 8", "DELETE FROM t"])
def test_a_filter_outside_the_identity_never_loses_a_delete(db, reader, change):
    create(db, "DEFAULT")
    db.run("INSERT INTO t VALUES (1, 7), (2, 9)", change)
    tables = "t WHERE (org = 7)"
    error = refused(reader, "42P10", "public.t", "org = 7", tables=tables)
    assert "REPLICA IDENTITY FULL" in error.hint
    assert "filter-mode=upsert" in error.hint
    assert ids(reader, tables=tables, actions="insert") == [1]
    assert reader.changes(tables=tables, filter_mode="upsert")[1:] == [
        {"op": "delete", **TABLE, "key": {"id": 1}},
        {"op": "delete", **TABLE, "key": {"id": 2}},
    ]


def test_without_an_identity_the_key_is_null(db, reader):
    create(db, "NOTHING")
    db.run("INSERT INTO t VALUES (1, 7)", "UPDATE t SET id = 2", "DELETE FROM t")
    refused(reader, "42P10", "replica identity", tables="t WHERE (id = 1)")
    events = sent(reader, tables="t WHERE (id = 1)", filter_mode="upsert")
    assert events[1:] == [("delete", "t", None)] * 2
    assert ops(reader.changes(tables="t WHERE (true)")) == ["insert", "update", "delete"]


def test_a_wide_row_that_enters_the_filter(db, reader):
    create(db, "DEFAULT")
    db.rows("INSERT INTO t VALUES (1, 7, %s), (2, 7, %s)", LONG, LONG)
    db.run("UPDATE t SET id = 11 WHERE id = 1", "ALTER TABLE t REPLICA IDENTITY FULL")
    db.run("UPDATE t SET id = 12 WHERE id = 2")
    assert reader.changes(tables="t WHERE (id > 10)") == [
        {"op": "insert", **TABLE, "new": {"id": 11, "org": 7}, "unchanged": ["note"]},
        {"op": "insert", **TABLE, "new": {"id": 12, "org": 7, "note": LONG}},
    ]


def test_a_filter_on_a_large_value_that_is_not_in_the_log(db, reader):
    create(db, "DEFAULT")
    db.rows("INSERT INTO t VALUES (1, 7, %s)", LONG)
    db.run("UPDATE t SET org = 8")
    tables = "t (id) WHERE (note LIKE 'long%')"
    refused(reader, "42P10", "public.t", tables=tables)
    refused(reader, "42P10", "public.t", "not in the log", tables=tables, filter_mode="upsert")


def test_a_filter_reads_values_however_they_are_stored(db, sql_reader):
    db.run(
        "CREATE TABLE t (id int, flag bool, note text, numbers numeric[], doc jsonb, n numeric)",
        "ALTER TABLE t REPLICA IDENTITY FULL",
    )
    forms = [("EXTENDED", 1), ("EXTENDED", 500), ("EXTENDED", 40_000), ("EXTERNAL", 900)]
    for number, (storage, size) in enumerate(forms):
        db.run(
            "ALTER TABLE t "
            + ", ".join(f"ALTER {c} SET STORAGE {storage}" for c in ("note", "numbers", "doc")),
            f"INSERT INTO t SELECT {number}, true, s, array_fill(1.5, '{{{size}}}'),"
            f" jsonb_build_object('k', s), 2.5 FROM concat(repeat('abcde', {size}), '!') s",
        )
    db.run("UPDATE t SET flag = false", "DELETE FROM t")
    for where in ["right(note, 2) = 'e!'", "1.5 = ALL (numbers)", "doc ->> 'k' = note", "n = 2.5"]:
        with case(where):
            events = sql_reader.changes(peek=True, tables=f"t (id) WHERE ({where})")
            assert ops(events) == ["insert"] * 4 + ["update"] * 4 + ["delete"] * 4


def test_a_filter_sees_the_default_of_a_column_newer_than_the_row(db, reader):
    create(db, "FULL")
    db.run("INSERT INTO t VALUES (1, 7)")
    reader.events()
    db.run("ALTER TABLE t ADD region text DEFAULT 'east'", "DELETE FROM t")
    assert sent(reader, tables="t WHERE (region = 'east')") == [("delete", "t", {"id": 1})]


def test_changed_sends_only_the_selected_columns_that_changed(db, reader):
    create(db, "FULL")
    db.rows("INSERT INTO t VALUES (1, 7, %s)", LONG)
    reader.events()
    db.run(
        "UPDATE t SET org = 8",
        "UPDATE t SET org = org, note = note || ''",
        "UPDATE t SET note = NULL",
        "UPDATE t SET id = 2",
    )

    def update(old, new):
        return {"op": "update", **TABLE, "key": {"id": 1}, "old": old, "new": new}

    org, key = update({"org": 7}, {"org": 8}), update({"id": 1}, {"id": 2})
    note = update({"note": LONG}, {"note": None})
    assert reader.changes(peek=True, updates="changed") == [org, note, key]
    assert reader.changes(peek=True, updates="changed", tables="t EXCEPT (note)") == [org, key]
    assert reader.events(peek=True, updates="changed", tables="t (id) WHERE (id = 1)")[1:-1] == [
        {"op": "delete", **TABLE, "key": {"id": 1}, "old": {"id": 1}}
    ]
    entering = sent(reader, updates="changed", tables="t WHERE (org = 8)")[0]
    assert entering == ("insert", "t", {"id": 1, "org": 8, "note": LONG})


def test_changed_needs_the_old_row(db, reader):
    create(db, "DEFAULT")
    db.run("INSERT INTO t VALUES (1, 7)", "UPDATE t SET org = org", "UPDATE t SET id = 2")
    events = reader.changes(peek=True, updates="changed")
    assert ops(events) == ["insert", "update", "update"]
    assert events == reader.changes()
