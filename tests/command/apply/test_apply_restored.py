"""A target made by `pg_dump -s` has partitions, constraints and generated columns."""

import pytest

from command.apply.applying import contents, restore_schema, table_names

RANGE = """CREATE TABLE p (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
           CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
           CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20);
           INSERT INTO p SELECT generate_series(0, 19), 0"""
DEFAULT = f"{RANGE}; CREATE TABLE rest PARTITION OF p DEFAULT; INSERT INTO p VALUES (25), (35)"
HASH = """CREATE TABLE p (id int PRIMARY KEY, n int) PARTITION BY HASH (id);
          CREATE TABLE p1 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 0);
          CREATE TABLE p2 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 1);
          INSERT INTO p SELECT generate_series(0, 19), 0"""
INHERITED = """CREATE TABLE p (id int PRIMARY KEY, n int);
               CREATE TABLE p1 (PRIMARY KEY (id)) INHERITS (p);
               INSERT INTO p VALUES (1, 0); INSERT INTO p1 VALUES (2, 0), (3, 0)"""

THIRD = "FOR VALUES FROM (20) TO (30)"
DETACH = "ALTER TABLE p DETACH PARTITION p2"

# The tables, and then a transaction for each string.
PARTITION_CHANGES = {
    "created": (RANGE, f"CREATE TABLE p3 PARTITION OF p {THIRD}", "INSERT INTO p VALUES (21)"),
    "detached while its table awaits a load": (
        RANGE,
        "ALTER TABLE p ADD v jsonb DEFAULT '{}'",
        "ALTER TABLE p ALTER v DROP DEFAULT, ALTER v TYPE text USING 'no json'",
        DETACH,
    ),
    "swapped under its old name": (
        RANGE,
        f"{DETACH}; ALTER TABLE p2 RENAME TO old",
        "CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p VALUES (11)",
    ),
    "created with partitions": (
        RANGE,
        f"CREATE TABLE p3 PARTITION OF p {THIRD} PARTITION BY LIST (id)",
        "CREATE TABLE p31 PARTITION OF p3 FOR VALUES IN (21); INSERT INTO p VALUES (21)",
    ),
    "attached": (
        RANGE,
        "CREATE TABLE p3 (LIKE p INCLUDING ALL); INSERT INTO p3 VALUES (21)",
        f"ALTER TABLE p ATTACH PARTITION p3 {THIRD}",
    ),
    "detached": (RANGE, DETACH, "UPDATE p2 SET n = 2"),
    "detached concurrently": (RANGE, f"{DETACH} CONCURRENTLY"),
    "attached with other bounds": (
        RANGE,
        f"{DETACH}; ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (10) TO (30)",
        "INSERT INTO p VALUES (21)",
    ),
    "renamed": (RANGE, "ALTER TABLE p2 RENAME TO second"),
    "dropped": (RANGE, "DROP TABLE p2"),
    "default created": (
        RANGE,
        "CREATE TABLE rest PARTITION OF p DEFAULT; INSERT INTO p VALUES (25)",
    ),
    "default split": (
        DEFAULT,
        f"""CREATE TABLE p3 (LIKE p INCLUDING ALL);
            WITH moved AS (DELETE FROM rest WHERE id < 30 RETURNING *) INSERT INTO p3 TABLE moved;
            ALTER TABLE p ATTACH PARTITION p3 {THIRD}""",
    ),
    "default detached": (DEFAULT, "ALTER TABLE p DETACH PARTITION rest"),
    "default dropped": (DEFAULT, "DROP TABLE rest"),
    "hash detached": (HASH, DETACH),
    "hash split": (
        HASH,
        f"""{DETACH}; CREATE TABLE p3 PARTITION OF p FOR VALUES WITH (MODULUS 4, REMAINDER 1);
            CREATE TABLE p4 PARTITION OF p FOR VALUES WITH (MODULUS 4, REMAINDER 3);
            INSERT INTO p TABLE p2; DROP TABLE p2""",
    ),
}

COLUMN_CHANGES = {
    "add": "ALTER TABLE p ADD note text DEFAULT 'a'",
    "drop": "ALTER TABLE p DROP n",
    "rename": "ALTER TABLE p RENAME n TO m",
    "type": "ALTER TABLE p ALTER n TYPE bigint",
    "rewrite": "ALTER TABLE p ALTER n TYPE text USING 'n' || id",
}

PARENT = "CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1)"
ROW = "INSERT INTO t VALUES (1, 1)"

# The table, the change, and what it has made possible.
LOOSENINGS = {
    "not null": (
        "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL)",
        "ALTER TABLE t ALTER n DROP NOT NULL",
        "INSERT INTO t VALUES (2, NULL)",
    ),
    "check": (
        "CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n > 0))",
        "ALTER TABLE t DROP CONSTRAINT t_n_check",
        "UPDATE t SET n = -1",
    ),
    "unique constraint": (
        "CREATE TABLE t (id int PRIMARY KEY, n int UNIQUE)",
        "ALTER TABLE t DROP CONSTRAINT t_n_key",
        "INSERT INTO t VALUES (2, 1)",
    ),
    "unique index": (
        "CREATE TABLE t (id int PRIMARY KEY, n int); CREATE UNIQUE INDEX once ON t (n)",
        "DROP INDEX once",
        "INSERT INTO t VALUES (2, 1)",
    ),
    "domain check": (
        "CREATE DOMAIN d AS int CHECK (VALUE > 0); CREATE TABLE t (id int PRIMARY KEY, n d)",
        "ALTER DOMAIN d DROP CONSTRAINT d_check",
        "INSERT INTO t VALUES (2, -1)",
    ),
    "foreign key": (
        f"{PARENT}; CREATE TABLE t (id int PRIMARY KEY, n int REFERENCES parent)",
        "ALTER TABLE t DROP CONSTRAINT t_n_fkey",
        "INSERT INTO t VALUES (2, 7); DROP TABLE parent",
    ),
    "foreign key by cascade": (
        f"{PARENT}; CREATE TABLE t (id int PRIMARY KEY, n int REFERENCES parent)",
        "DROP TABLE parent CASCADE",
        "INSERT INTO t VALUES (2, 7)",
    ),
}


@pytest.fixture
def restore(source, target, make_apply):
    """Sets the source up, restores its schema, and returns a command that has loaded the rows."""

    def restore(*statements, partitions="root"):
        source.run(*statements)
        restore_schema(source, target)
        options = "-o", "ddl=on", "-o", f"partitions={partitions}"
        apply = make_apply(source, target, "--snapshot", *options)
        apply.run()
        return apply

    return restore


def tree(db):
    return db.rows(
        """SELECT relid::text, parentrelid::text, pg_get_expr(relpartbound, oid)
           FROM pg_partition_tree('p') JOIN pg_class ON oid = relid ORDER BY 1"""
    )


def assert_all_copied(apply):
    """Each row is also in the same partition or child."""
    tables = table_names(apply.source)
    assert table_names(apply.target) == tables
    apply.assert_copied(*tables)
    for table in tables:
        places = f"SELECT tableoid::regclass, * FROM {table}"
        assert contents(apply.target, places) == contents(apply.source, places)


def rules(db):
    """The constraints and indexes in the schema public, with its NOT NULL columns."""
    return db.column(
        """SELECT conname::text FROM pg_constraint
           WHERE connamespace = 'public'::regnamespace AND contype <> 'n'
           UNION SELECT indexname FROM pg_indexes WHERE schemaname = 'public'
           UNION SELECT table_name || '.' || column_name FROM information_schema.columns
           WHERE table_schema = 'public' AND is_nullable = 'NO' ORDER BY 1"""
    )


@pytest.mark.parametrize("partitions", ["root", "leaf"])
@pytest.mark.parametrize("change", PARTITION_CHANGES)
def test_partitions_are_followed(source, target, restore, change, partitions):
    tables, *changes = PARTITION_CHANGES[change]
    apply = restore(tables, partitions=partitions)
    source.run(*changes, "UPDATE p SET n = 1 WHERE id % 2 = 1")
    apply.run()
    assert tree(target) == tree(source)
    assert_all_copied(apply)


@pytest.mark.parametrize(
    ("tables", "partitions"),
    [(RANGE, "root"), (RANGE, "leaf"), (INHERITED, "root")],
    ids=["root", "leaf", "inheritance"],
)
@pytest.mark.parametrize("change", COLUMN_CHANGES)
def test_a_column_is_changed_through_its_parent(source, restore, change, tables, partitions):
    apply = restore(tables, partitions=partitions)
    source.run(COLUMN_CHANGES[change], "DELETE FROM p WHERE id = 2; INSERT INTO p1 VALUES (2)")
    apply.run()
    assert_all_copied(apply)
    apply.assert_copied("p1")


@pytest.mark.parametrize("rule", LOOSENINGS)
def test_a_rule_that_the_source_dropped_refuses_nothing(source, restore, rule):
    table, change, use = LOOSENINGS[rule]
    apply = restore(table, ROW)
    source.run(change, use)
    apply.run()
    assert_all_copied(apply)


@pytest.mark.parametrize(
    ("rule", "change"),
    [
        ("ALTER TABLE t ADD CONSTRAINT mine CHECK (n > 0)", "INSERT INTO t VALUES (2, -1)"),
        ("CREATE UNIQUE INDEX mine ON t (n)", "INSERT INTO t VALUES (2, 1)"),
        ("ALTER TABLE t ALTER n SET NOT NULL", "INSERT INTO t VALUES (2, NULL)"),
        ("ALTER DOMAIN d ADD CONSTRAINT mine CHECK (VALUE > 0)", "INSERT INTO t VALUES (2, -1)"),
        (
            "ALTER TABLE t ADD CONSTRAINT mine FOREIGN KEY (n) REFERENCES parent",
            "DROP TABLE parent",
        ),
    ],
    ids=["check", "unique index", "not null", "domain check", "foreign key"],
)
def test_a_rule_that_only_the_target_has_is_never_dropped(source, target, restore, rule, change):
    table = "CREATE TABLE t (id int PRIMARY KEY, n d CONSTRAINT theirs CHECK (n < 9))"
    apply = restore(PARENT, "CREATE DOMAIN d AS int", table, ROW)
    restored = set(rules(target))
    target.run(rule)
    [mine] = set(rules(target)) - restored
    source.run("ALTER TABLE t DROP CONSTRAINT theirs", "UPDATE t SET id = 5")
    apply.run()
    source.run(change)
    apply.fails()
    assert mine in rules(target)


def test_a_column_stops_being_generated(source, restore):
    apply = restore(
        "CREATE TABLE t (id int PRIMARY KEY, n int GENERATED ALWAYS AS (id * 2) STORED)",
        "INSERT INTO t VALUES (1), (2)",
    )
    source.run(
        "INSERT INTO t VALUES (3)",
        "ALTER TABLE t ALTER n DROP EXPRESSION",
        "UPDATE t SET n = 7 WHERE id = 1; INSERT INTO t VALUES (4, 0)",
    )
    apply.run()
    apply.assert_copied("t")


@pytest.mark.parametrize("column", ["id", "n"], ids=["key", "not the key"])
def test_an_identity_column_is_updated(source, target, restore, column):
    apply = restore(
        """CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
                           n int GENERATED ALWAYS AS IDENTITY, note text)""",
        "INSERT INTO t (note) VALUES ('a'), ('b')",
    )
    source.run(f"UPDATE t SET {column} = DEFAULT WHERE note = 'a'", "UPDATE t SET note = 'c'")
    apply.run()
    apply.assert_copied("t")
    always = (
        "SELECT count(*) FROM pg_attribute WHERE attrelid = 't'::regclass AND attidentity = 'a'"
    )
    assert target.value(always) == 2


def test_a_check_that_reads_another_table_sees_the_rows_in_order(source, restore):
    apply = restore(
        "CREATE TABLE codes (code text PRIMARY KEY); INSERT INTO codes VALUES ('old')",
        """CREATE FUNCTION is_known(text) RETURNS bool LANGUAGE sql
           AS 'SELECT EXISTS (SELECT FROM public.codes WHERE code = $1)'""",
        "CREATE TABLE items (id int PRIMARY KEY, code text CHECK (is_known(code)))",
    )
    source.run(
        """INSERT INTO items VALUES (1, 'old'); INSERT INTO codes VALUES ('new');
           INSERT INTO items VALUES (2, 'new')"""
    )
    apply.run()
    apply.assert_copied("codes", "items")
