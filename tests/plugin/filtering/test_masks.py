"""Column lists and masks, and what they mean for the key."""

import pytest

from plugin.filtering.checks import case, refused, sent
from support import ops

VALUES = {
    "text": "añoñé😀",
    "int8": "1234567890123",
    "numeric": "10.500",
    "bool": "true",
    "char(8)": "abc",
    "timestamptz": "2026-01-02 03:04:05+09",
    "bytea": r"\x00ff10",
    "jsonb": '{"b":1,  "a":[]}',
    "int[]": "{1,2,3}",
    "float8": "0.1",
    "varchar": 'ends in "\\\n\u2028',
    "name": "four",
    "bpchar": "",
}


def last4(text):
    return "****" + (text[-4:] if len(text) > 4 else "")


def test_each_mask_works_on_the_text_form(db, reader, mask_key):
    names = [f"c{number}" for number in range(len(VALUES))]
    db.run(f"CREATE TABLE t ({', '.join(map(' '.join, zip(names, VALUES, strict=True)))})")
    db.rows(f"INSERT INTO t VALUES ({', '.join(['%s'] * len(names))})", *VALUES.values())
    db.run("INSERT INTO t DEFAULT VALUES")
    texts = db.rows(f"SELECT {', '.join(f'concat({name})' for name in names)} FROM t")[0]
    reader.settings = {**mask_key.settings, "TimeZone": "Asia/Tokyo", "bytea_output": "escape"}
    for method, mask in {"hash": mask_key.hash, "last4": last4, "null": lambda _: None}.items():
        tables = f"t MASK ({', '.join(f'{name} {method}' for name in names)})"
        expected = [dict(zip(names, map(mask, texts), strict=True)), dict.fromkeys(names)]
        for values in ("json", "text"):
            with case((method, values)):
                assert reader.new_rows(peek=True, tables=tables, values=values) == expected


@pytest.mark.database(encoding="LATIN1")
def test_masks_work_on_characters_in_any_encoding(db, sql_reader, mask_key):
    db.run("CREATE TABLE t (a text, b text)", "INSERT INTO t VALUES ('añoñé', 'añoñé')")
    sql_reader.settings = mask_key.settings
    rows = sql_reader.new_rows(tables="t MASK (a hash, b last4)")
    assert rows == [{"a": mask_key.hash("añoñé"), "b": "****ñoñé"}]


def test_hash_without_a_key_is_an_error(db, reader, mask_key):
    db.run("CREATE TABLE t (a text)", "INSERT INTO t VALUES ('a')")
    tables = "t MASK (a hash)"
    refused(reader, "55000", "walfeed.mask_key_file", "not set", tables=tables)
    reader.settings = mask_key.settings
    for content, problem in [(b"", "empty"), (bytes(2**20 + 1), "longer")]:
        mask_key.path.write_bytes(content)
        refused(reader, "55000", problem, tables=tables)
    mask_key.path.unlink()
    refused(reader, "55000", "cannot be read", tables=tables)
    assert reader.new_rows(tables="t MASK (a last4)") == [{"a": "****"}]


def test_the_key_file_is_not_the_readers_choice(db, sql_reader, mask_key):
    db.run(
        "CREATE TABLE t (a text)",
        "INSERT INTO t VALUES ('a')",
        f"ALTER DATABASE {db.name} SET walfeed.mask_key_file = '{mask_key.path}'",
        f"CREATE ROLE {db.name}_reader REPLICATION",
    )
    sql_reader.connection = db.connect()
    # Before the library is loaded, the server takes any value for the setting.
    sql_reader.connection.run(f"SET ROLE {db.name}_reader", "SET walfeed.mask_key_file = 'absent'")
    rows = sql_reader.new_rows(peek=True, tables="t MASK (a hash)")
    sql_reader.settings = {"walfeed.mask_key_file": "absent"}
    refused(sql_reader, "42501", "walfeed.mask_key_file")
    assert rows == [{"a": mask_key.hash("a")}]


def test_different_masks_on_one_column_give_null(db, sql_reader):
    db.run("CREATE TABLE t (a text, b text)", "INSERT INTO t VALUES ('12345', '12345')")
    rows = sql_reader.new_rows(tables="t MASK (a last4, b last4), * MASK (a hash, b last4)")
    assert rows == [{"a": None, "b": "****2345"}]


def test_the_key_must_be_shown_or_hashed(db, reader, mask_key):
    db.run(
        "CREATE TABLE t (a text, b int, c int, PRIMARY KEY (a, b))",
        "INSERT INTO t VALUES ('a', 1, 1)",
        "UPDATE t SET a = 'z'",
        "DELETE FROM t",
    )
    for tables in ["t (a, c)", "t EXCEPT (a)", "t MASK (a null)", "t MASK (a last4)"]:
        assert "actions" in refused(reader, "42P10", "key", "public.t", tables=tables).hint
        [insert] = reader.changes(peek=True, tables=tables, actions="insert", include="key")
        assert insert["key"] is None
    reader.settings = mask_key.settings
    events = reader.changes(tables="t MASK (a hash) WHERE (a <> 'b')", include="key")
    assert [event["key"] for event in events] == [{"a": mask_key.hash(a), "b": 1} for a in "aaz"]


def test_relation_describes_what_is_sent(db, reader, mask_key):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, hidden int, card int8, born date NOT NULL)",
        "INSERT INTO t VALUES (1, 2, 3, '2000-01-01')",
    )
    reader.settings = mask_key.settings
    tables = "t EXCEPT (hidden) MASK (id hash, card last4, born null)"
    relation, _ = reader.changes(tables=tables, relations=True)
    fields = ("name", "attnum", "type", "base_type", "key", "nullable")
    assert [tuple(map(column.get, fields)) for column in relation["columns"]] == [
        ("id", 1, "text", "text", True, False),
        ("card", 3, "text", "text", False, True),
        ("born", 4, "date", "date", False, True),
    ]


def test_large_masked_values(db, reader):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, a text, b text, c text)",
        "ALTER TABLE t " + ", ".join(f"ALTER {name} SET STORAGE EXTERNAL" for name in "abc"),
        "INSERT INTO t SELECT 1, s, s, s FROM repeat('12345', 2000) s",
        "UPDATE t SET id = 1",
    )
    tables = "t EXCEPT (c) MASK (a last4, b null)"
    insert, update = reader.changes(tables=tables, max_value_bytes=100)
    assert insert["new"] == {"id": 1, "a": "****2345", "b": None}
    assert "oversize" not in insert
    assert (update["new"], update["unchanged"]) == ({"id": 1, "b": None}, ["a"])


def test_a_change_behind_a_mask_is_no_change(db, reader):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, a text, b text); ALTER TABLE t REPLICA IDENTITY FULL",
        "INSERT INTO t VALUES (1, '1-1111', NULL)",
        "UPDATE t SET a = '2-1111', b = 'b'",
        "UPDATE t SET a = '2-2222', b = 'c'",
    )
    tables = "t MASK (a last4, b null)"
    assert sent(reader, tables=tables, updates="changed")[1:] == [
        ("update", "t", {"a": "****2222"})
    ]
    assert ops(reader.changes(tables=tables)) == ["insert", "update", "update"]
