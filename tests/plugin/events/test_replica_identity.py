"""`key` and `old` under each replica identity."""

import pytest

PRIMARY = "ALTER TABLE t ADD PRIMARY KEY (id)"
DEFERRABLE = f"{PRIMARY} DEFERRABLE"
FULL = "ALTER TABLE t REPLICA IDENTITY FULL"
INDEX = "CREATE UNIQUE INDEX i ON t (code); ALTER TABLE t REPLICA IDENTITY USING INDEX i"

# The statements that set the identity up, the key's columns, and whether `old` is sent.
IDENTITIES = {
    "primary key": ([PRIMARY], ["id"], False),
    "two columns": (["ALTER TABLE t ADD PRIMARY KEY (code, id)"], ["id", "code"], False),
    "included column": ([f"{PRIMARY} INCLUDE (note)"], ["id"], False),
    "index": ([PRIMARY, INDEX], ["code"], False),
    "dropped index": ([PRIMARY, INDEX, "DROP INDEX i"], None, False),
    "no key": ([], None, False),
    "only unique": (["ALTER TABLE t ADD UNIQUE (id)"], None, False),
    "deferrable": ([DEFERRABLE], None, False),
    "nothing": ([PRIMARY, "ALTER TABLE t REPLICA IDENTITY NOTHING"], None, False),
    "full": ([PRIMARY, FULL], ["id"], True),
    "full, no key": ([FULL], None, True),
    "full, deferrable": ([DEFERRABLE, FULL], None, True),
}


@pytest.mark.parametrize("identity", IDENTITIES)
def test_each_identity_with_each_action(db, reader, identity):
    setup, key_columns, has_old = IDENTITIES[identity]
    db.run("CREATE TABLE t (id int, note text, code text NOT NULL)", *setup)
    db.run(
        "INSERT INTO t VALUES (1, NULL, 'a')",
        "UPDATE t SET note = 'n'",
        "UPDATE t SET id = 2, code = 'b'",
        "DELETE FROM t",
    )
    first = {"id": 1, "note": None, "code": "a"}
    second = {**first, "note": "n"}
    third = {**second, "id": 2, "code": "b"}

    def before(row):
        key = key_columns and {name: row[name] for name in key_columns}
        return {"key": key, "old": row} if has_old else {"key": key}

    table = {"schema": "public", "table": "t"}
    events = reader.changes()
    assert events == [
        {"op": "insert", **table, "new": first},
        {"op": "update", **table, **before(first), "new": second},
        {"op": "update", **table, **before(second), "new": third},
        {"op": "delete", **table, **before(third)},
    ]
    assert list(events[-1]["key"] or []) == (key_columns or [])


def test_the_identity_is_the_one_in_force_at_the_change(db, reader):
    update = "UPDATE t SET note = 'n'"
    db.run("CREATE TABLE t (id int, note text, code text NOT NULL)")
    db.run("INSERT INTO t VALUES (1, NULL, 'a')", update, PRIMARY, update, INDEX, update)
    db.run(FULL, update, "ALTER TABLE t DROP CONSTRAINT t_pkey", update)
    assert [(event["key"], "old" in event) for event in reader.changes()[1:]] == [
        (None, False),
        ({"id": 1}, False),
        ({"code": "a"}, False),
        ({"id": 1}, True),
        (None, True),
    ]


def test_key_and_old_follow_the_values_option(db, reader):
    db.run(
        "CREATE TABLE t (id int8 PRIMARY KEY)", FULL, "INSERT INTO t VALUES (7)", "DELETE FROM t"
    )
    delete = reader.changes(values="safe")[-1]
    assert delete["key"] == delete["old"] == {"id": "7"}
