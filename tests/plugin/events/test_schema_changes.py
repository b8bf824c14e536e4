"""Rows are described as their table was at the time, so cached plans must follow DDL."""

import pytest

from support import ops

SCHEMA = """
    CREATE SCHEMA s;
    CREATE TYPE s.mood AS ENUM ('calm');
    CREATE TYPE s.leaf AS (x int);
    CREATE TYPE s.branch AS (leaves s.leaf[]);
    CREATE TABLE s.t (a int DEFAULT 1, m s.mood DEFAULT 'calm', b s.branch);
"""
INSERT = """INSERT INTO {} (b) VALUES (json_populate_record(NULL::{}.branch,
                '{{"leaves": [{{"x": 1, "y": 2}}]}}'))"""

# Each change, with the table's schema and name after it.
CHANGES = {
    "ALTER TABLE s.t RENAME TO u": ("s", "u"),
    "ALTER TABLE s.t SET SCHEMA public": ("public", "t"),
    "ALTER SCHEMA s RENAME TO z": ("z", "t"),
    "ALTER TABLE s.t RENAME a TO renamed": ("s", "t"),
    "ALTER TABLE s.t ADD extra text DEFAULT 'e'": ("s", "t"),
    "ALTER TABLE s.t DROP a": ("s", "t"),
    "ALTER TABLE s.t ALTER a TYPE text": ("s", "t"),
    "ALTER TYPE s.mood RENAME VALUE 'calm' TO 'still'": ("s", "t"),
    "ALTER TYPE s.leaf ADD ATTRIBUTE y int": ("s", "t"),
    "ALTER TYPE s.leaf RENAME ATTRIBUTE x TO y": ("s", "t"),
    "ALTER TYPE s.leaf DROP ATTRIBUTE x": ("s", "t"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_two_inserts_of_one_transaction(db, reader, change):
    def insert(schema, table):
        statement = INSERT.format(f"{schema}.{table} AS r", "z" if schema == "z" else "s")
        row = db.value(f"{statement} RETURNING to_json(r)")
        return {"op": "insert", "schema": schema, "table": table, "new": row}

    db.run(SCHEMA, "BEGIN")
    before = insert("s", "t")
    db.run(change)
    after = insert(*CHANGES[change])
    db.run("COMMIT")
    assert before != after
    assert reader.changes() == [before, after]


def test_a_connected_reader_follows_changes(db, walsender):
    db.run("CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE t (m mood)")
    with walsender.stream(transactions=False) as stream:
        db.run("INSERT INTO t VALUES ('calm')")
        assert stream.events()[0]["new"] == {"m": "calm"}
        db.run("ALTER TYPE mood ADD VALUE 'glad'", "INSERT INTO t VALUES ('glad')")
        assert stream.events()[0]["new"] == {"m": "glad"}
        db.run("DROP TABLE t; CREATE TABLE t (n int)", "INSERT INTO t VALUES (1)")
        assert stream.events()[0]["new"] == {"n": 1}


def test_a_reader_that_starts_behind_sees_the_old_shape(db, reader):
    db.run("CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE t (a int, m mood)")
    assert reader.events() == []
    db.run("INSERT INTO t VALUES (1, 'calm')", "DROP TABLE t; DROP TYPE mood")
    db.run("CREATE TABLE t (other text)", "VACUUM")
    assert reader.new_rows() == [{"a": 1, "m": "calm"}]


def test_rolled_back_ddl_leaves_no_trace(db, reader):
    db.run(
        "CREATE TABLE t (a int)",
        """BEGIN; INSERT INTO t VALUES (1); SAVEPOINT s; ALTER TABLE t RENAME a TO b;
           INSERT INTO t VALUES (2); ROLLBACK TO s; INSERT INTO t VALUES (3); COMMIT""",
    )
    assert reader.new_rows() == [{"a": 1}, {"a": 3}]


def test_an_older_row_gets_the_default_of_a_column_added_since(db, reader):
    db.run(
        "CREATE TABLE t (id int, gone text); ALTER TABLE t REPLICA IDENTITY FULL",
        "INSERT INTO t VALUES (1, 'x'), (2, 'y')",
        "ALTER TABLE t DROP gone, ADD n int DEFAULT 7, ADD s text[] DEFAULT '{d}', ADD blank int",
        "ALTER TABLE t ALTER n SET DEFAULT 8",
        "UPDATE t SET id = 3 WHERE id = 1; DELETE FROM t WHERE id = 2",
    )
    *_, update, delete = reader.changes()
    added = {"n": 7, "s": ["d"], "blank": None}
    assert (update["old"], update["new"]) == ({"id": 1, **added}, {"id": 3, **added})
    assert delete["old"] == {"id": 2, **added}


def test_a_stored_generated_column_is_sent(db, reader):
    db.run("CREATE TABLE t (a int, twice int GENERATED ALWAYS AS (a * 2) STORED)")
    db.run("INSERT INTO t VALUES (4)")
    assert reader.new_rows() == [{"a": 4, "twice": 8}]


@pytest.mark.since(18)
def test_a_virtual_column_is_not_sent(db, reader):
    db.run(
        """CREATE TABLE t (a int, twice int GENERATED ALWAYS AS (a * 2) VIRTUAL, z int);
           ALTER TABLE t REPLICA IDENTITY FULL""",
        "INSERT INTO t (a, z) VALUES (4, 5); DELETE FROM t",
    )
    relation, insert, delete = reader.changes(relations=True)
    assert [column["name"] for column in relation["columns"]] == ["a", "z"]
    assert insert["new"] == delete["old"] == {"a": 4, "z": 5}


def test_rewrites_and_materialized_views_send_nothing(db, reader):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v int)", "INSERT INTO t VALUES (1, 1)")
    db.run("CREATE MATERIALIZED VIEW m AS TABLE t", "CREATE UNIQUE INDEX ON m (id)")
    db.run("REFRESH MATERIALIZED VIEW m", "INSERT INTO t VALUES (2, 2)")
    db.run("REFRESH MATERIALIZED VIEW CONCURRENTLY m", "DROP MATERIALIZED VIEW m")
    db.run("ALTER TABLE t ALTER v TYPE int8 USING v * 100", "VACUUM FULL t")
    db.run("CLUSTER t USING t_pkey", "INSERT INTO t VALUES (3, 3)")
    events = reader.events()
    assert ops(events) == ["begin", "insert", "commit"] * 3
    assert [event["new"]["id"] for event in events[1::3]] == [1, 2, 3]


def test_many_reads_on_one_connection_then_ddl(db, sql_reader):
    # The server has room for only ten invalidation callbacks in a process.
    db.run("CREATE TABLE t (a int)", "INSERT INTO t VALUES (1)")
    for _ in range(100):
        assert sql_reader.new_rows(peek=True) == [{"a": 1}]
    sql_reader.connection.run("ALTER TABLE t RENAME a TO b", "INSERT INTO t VALUES (2)")
    assert sql_reader.new_rows() == [{"a": 1}, {"b": 2}]


def test_decoding_does_not_wait_for_a_prepared_transactions_locks(db, reader):
    db.run(
        "CREATE TABLE part (x int); CREATE TABLE t (id int PRIMARY KEY, p part, ps part[])",
        "INSERT INTO t VALUES (1, ROW(2), ARRAY[ROW(3)::part]); UPDATE t SET id = 4",
        """BEGIN; ALTER TABLE part ADD y int; LOCK t; REINDEX INDEX t_pkey;
           PREPARE TRANSACTION 'holds locks'""",
    )
    reader.settings = {"lock_timeout": "5s"}
    update = reader.changes(peek=True, relations=True)[-1]
    assert (update["key"], update["new"]) == ({"id": 1}, {"id": 4, "p": {"x": 2}, "ps": [{"x": 3}]})
    assert reader.new_rows(values="text")[-1] == {"id": "4", "p": "(2)", "ps": "{(3)}"}


def test_discarding_the_caches_at_every_access_changes_nothing(db, reader):
    if db.value("SELECT max_val FROM pg_settings WHERE name = 'debug_discard_caches'") == "0":
        pytest.skip("needs a server built with assertions")
    db.run(
        """CREATE EXTENSION walfeed;
           CREATE TYPE mood AS ENUM ('calm'); CREATE TYPE pair AS (m mood, r regclass);
           CREATE TABLE t (a int PRIMARY KEY, m mood, p pair[]) PARTITION BY LIST (a);
           CREATE TABLE leaf PARTITION OF t DEFAULT; CREATE PUBLICATION p FOR TABLE t;
           INSERT INTO walfeed.feeds VALUES ('f', 't'); SELECT walfeed.capture_ddl(true)""",
        """INSERT INTO t SELECT generate_series(1, 2), 'calm', '{"(calm,t)"}'""",
        "UPDATE walfeed.feeds SET tables = 't WHERE (a > 1)'; ALTER TABLE t ADD b int DEFAULT 7",
        "UPDATE t SET a = a + 10; TRUNCATE t",
    )
    options = {"feed": "f", "publications": "p", "relations": True, "ddl": True}
    expected = reader.lines(peek=True, **options)
    assert len(expected) > 10
    reader.settings = {"debug_discard_caches": "1"}
    assert reader.lines(**options) == expected


def test_tables_of_one_shape_keep_their_own_names_types_and_backfills(db, reader):
    shapes = ["a int, b text", "a int, c text", "a date, b text", "a int", "a int", "a int, b text"]
    for number, columns in enumerate(shapes):
        db.run(f"CREATE TABLE t{number} ({columns})")
        db.run(f"ALTER TABLE t{number} REPLICA IDENTITY FULL")
        db.run(f"INSERT INTO t{number} VALUES ({'current_date' if 'date' in columns else number})")
    db.run(*(f"ALTER TABLE t{number} ADD b text DEFAULT 'old {number}'" for number in [3, 4]))
    expected = [db.value(f"SELECT to_json(t) FROM t{number} t") for number in range(len(shapes))]
    del expected[0]["a"]
    db.run(*(f"DELETE FROM t{number}" for number in range(len(shapes))))
    changes = reader.changes(tables="t*, t0 (b)")
    assert [event["old"] for event in changes if event["op"] == "delete"] == expected
