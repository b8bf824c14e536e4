"""A value arrives as it is, or the command stops."""

import pytest

from command.apply.applying import assert_verified, contents, follow_hint

# The source's type, the target's, a value that fits, and one that would change.
NARROWER = {
    "scale": ("numeric(10, 4)", "numeric(10, 2)", "1.25", "0.1234"),
    "seconds": ("timestamp", "timestamp(0)", "2026-01-01 10:00", "2026-01-01 10:00:00.5"),
    "date": ("timestamp", "date", "2026-01-01", "2026-01-01 10:00"),
    "float4": ("float8", "float4", "1.5", "0.123456789012"),
    "float8": ("numeric", "float8", "1.5", "0.12345678901234567890123"),
    "interval": ("interval", "interval day", "2 days", "2 days 3 hours"),
    "char": ("text", "char(5)", "abcde", "ab "),
    "varchar": ("text", "varchar(3)", "abc", "abc  "),
    "name": ("text", "name", "x" * 63, "x" * 64),
    "scale array": ("numeric(10, 4)[]", "numeric(10, 2)[]", "{1.25,NULL}", "{1.25,0.1234}"),
    "varchar array": ("text[]", "varchar(3)[]", "{abc}", '{a,"abc  "}'),
    "float4 array": ("float8[]", "float4[]", "{1.5}", "{{1.5},{0.123456789012}}"),
    "domain": ("price", "price", "1.25", "0.1234"),
}

WIDER = [
    ("int", "bigint", "-2147483648"),
    ("int", "numeric", "2147483647"),
    ("numeric(10, 2)", "numeric(14, 4)", "1.25"),
    ("char(3)", "char(5)", "ab"),
    ("json", "jsonb", '{"b":  1, "a": [2]}'),
    ("date", "timestamp", "2024-02-29"),
    ("int[]", "bigint[]", "{1,NULL}"),
    ("numeric", "text", "1.250"),
    ("float8", "text", "0.1"),
    ("bool", "text", "true"),
    ("timestamp", "text", "2026-01-01 10:00:00.5"),
    ("uuid", "text", "0101f3a2-9c4e-4b7d-8a11-5e6f7a8b9c0d"),
    ("int[]", "text", "{1,NULL}"),
]

# For each type, ordinary values and odd ones.
EDGES = {
    "int2": (["0", "-1"], ["-32768", "32767"]),
    "int4": (["0", "-1"], ["-2147483648", "2147483647"]),
    "int8": (["0", "-1"], ["-9223372036854775808", "9223372036854775807"]),
    "bool": (["t", "f"], []),
    "float4": (["0.1", "-1.5"], ["NaN", "-Infinity", "-0", "1e-45", "3.4028235e38"]),
    "float8": (["0.1", "-1e100"], ["NaN", "Infinity", "-Infinity", "-0", "1e-320"]),
    "numeric": (
        ["0", "0.00", "1.50", "-12345.678", "10000", "0.0001", "-0.00001230", "100000000.00000001"],
        ["NaN", "Infinity", "-Infinity", "9" * 300 + "." + "1" * 301, "1e-200", "-1e200"],
    ),
    "date": (
        ["2024-02-29", "2000-02-29", "1900-03-01", "1999-12-31", "0001-01-01", "9999-12-31"],
        ["0044-03-15 BC", "0001-02-29 BC", "123456-01-01", "infinity", "-infinity"],
    ),
    "timestamp": (
        ["2024-02-29 23:59:59.999999", "1999-12-31 23:59:59.5", "0001-01-01 00:00:00.000001"],
        ["0044-03-15 12:00 BC", "294276-12-31 23:59:59", "infinity", "-infinity"],
    ),
    "timestamptz": (
        ["2024-02-29 23:59:59.05+05:30", "1800-01-01 00:00:00-00:25:21"],
        ["0044-03-15 12:00+00 BC", "123456-01-01 00:00+00", "infinity", "-infinity"],
    ),
    "time": (["00:00", "12:34:56.007"], ["24:00"]),
    "interval": (["1 day"], ["-1 mon 2 days -00:00:00.000001"]),
    "text": (["a", ""], ["é日本😀", '\\N\t"\r\n\\.\n', "NULL"]),
    "bytea": (["\\x01ff"], ["\\x", "\\x005c00"]),
    "jsonb": (['{"a": [1, null]}'], ["null", '"é\\n\\""', "1.000"]),
    "uuid": (
        ["0101f3a2-9c4e-4b7d-8a11-5e6f7a8b9c0d"],
        ["00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"],
    ),
    "int[]": (["{1,-2}"], ["{}", "{NULL,1}", "{{1,2},{3,4}}", "[0:1]={1,2}", "{-2147483648}"]),
    "text[]": (
        ["{a,b}"],
        ["{}", '{NULL,"NULL",""}', r'{"a,b","\"\\"," {é} "}', "{{a},{b}}", "[-1:0]={a,b}"],
    ),
}


def assert_equal(apply):
    query = "SELECT id, v::text FROM t"
    assert contents(apply.target, query) == contents(apply.source, query)
    assert_verified(apply)


def create_prices(source, target):
    source.run("CREATE DOMAIN price AS numeric(12, 4)")
    target.run("CREATE DOMAIN price AS numeric(10, 2)")


@pytest.mark.parametrize("way", ["load", "insert", "update", "backfill"])
@pytest.mark.parametrize("case", NARROWER)
def test_a_value_that_would_change_stops_it(source, target, apply, case, way):
    wide, narrow, fits, changes = NARROWER[case]
    create_prices(source, target)
    target.run(f"CREATE TABLE t (id int PRIMARY KEY, v {narrow})")
    source.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    if way != "backfill":
        source.run(f"ALTER TABLE t ADD v {wide}; UPDATE t SET v = '{fits}'")
    if way != "load":
        apply.run()
    before = target.rows("TABLE t")
    source.run(
        {
            "update": f"UPDATE t SET v = '{changes}'",
            "backfill": f"ALTER TABLE t ADD v {wide} DEFAULT '{changes}'",
        }.get(way, f"INSERT INTO t VALUES (2, '{changes}')")
    )
    error = apply.fails()
    assert "would be stored as" in error
    assert target.rows("TABLE t") == before
    assert "ALTER TABLE" in follow_hint(target, error)
    apply.run()
    assert_equal(apply)


def test_a_column_that_is_narrowed_while_it_runs_stops_it(source, target, apply):
    for db in (source, target):
        db.run("CREATE TABLE t (id int PRIMARY KEY, v numeric(10, 4))")
    apply.run()
    apply.start()
    source.run("INSERT INTO t VALUES (1, 1.25)")
    apply.wait_until_confirmed()
    target.run("ALTER TABLE t ALTER v TYPE numeric(10, 2)")
    source.run("INSERT INTO t VALUES (2, 0.1234)")
    error = apply.wait_until_failed()
    assert "would be stored as" in error
    assert target.column("SELECT id FROM t") == [1]
    follow_hint(target, error)
    apply.run()
    assert_equal(apply)


@pytest.mark.parametrize(
    "cases",
    [[case[:3] for case in NARROWER.values()], WIDER],
    ids=["values that fit", "wider types"],
)
def test_values_that_keep_their_meaning_pass(source, target, apply, cases):
    create_prices(source, target)
    for n, (theirs, ours, value) in enumerate(cases):
        target.run(f"CREATE TABLE t{n} (id int PRIMARY KEY, v {ours}, added {ours})")
        source.run(
            f"CREATE TABLE t{n} (id int PRIMARY KEY, v {theirs})",
            f"INSERT INTO t{n} VALUES (1, '{value}'), (2, NULL), (3, NULL)",
        )
    apply.run()
    for n, (theirs, _, value) in enumerate(cases):
        source.run(
            f"INSERT INTO t{n} VALUES (4, '{value}'); UPDATE t{n} SET v = '{value}' WHERE id = 2",
            f"ALTER TABLE t{n} ADD added {theirs} DEFAULT '{value}'",
        )
    apply.run()
    for n, (theirs, _, _) in enumerate(cases):
        common = "jsonb" if theirs == "json" else theirs.replace("price", "numeric(12, 4)")
        query = f"SELECT id, v::{common}, added::{common} FROM t{n}"
        assert contents(target, query) == contents(source, query), cases[n]
    assert_verified(apply)


def test_a_column_that_only_the_target_generates_stops_it(source, target, apply):
    source.run("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 7)")
    target.run("CREATE TABLE t (id int PRIMARY KEY, v int GENERATED ALWAYS AS (id * 2) STORED)")
    assert "DROP EXPRESSION" in follow_hint(target, apply.fails())
    apply.run()
    assert_equal(apply)


@pytest.mark.parametrize("padding", [0, 70_000], ids=["small batch", "large batch"])
@pytest.mark.parametrize("odd_ones", ["none", "one", "all"])
def test_edge_values_arrive_as_they_are(source, apply, odd_ones, padding):
    # One value can make its whole batch go as text, so each also gets a table to itself.
    groups = {
        "none": [(kind, plain) for kind, (plain, _) in EDGES.items()],
        "one": [(kind, [*plain, one]) for kind, (plain, odd) in EDGES.items() for one in odd],
        "all": [(kind, plain + odd) for kind, (plain, odd) in EDGES.items()],
    }[odd_ones]
    tables = {f"t{n}": group for n, group in enumerate(groups)}
    for table, (kind, _) in tables.items():
        source.run(f"CREATE TABLE {table} (id int PRIMARY KEY, v {kind}, padding text)")

    def fill(first):
        for table, (kind, values) in tables.items():
            source.rows(
                f"""INSERT INTO {table} SELECT %s + n, v::{kind}, repeat('x', %s)
                    FROM unnest(%s::text[]) WITH ORDINALITY AS given (v, n)""",
                first,
                padding // len(values),
                [*values, None],
            )

    fill(0)
    apply.run()
    fill(100)
    apply.run()
    apply.assert_copied(*tables)
    for table in tables:
        source.run(f"UPDATE {table} SET padding = upper(padding)")
    apply.run()
    apply.assert_copied(*tables)
