"""From nine items on, the server looks a value up in an IN list by its hash."""

import pytest

from plugin.filtering.checks import case, ids

LABELS = [f"'label {n}'" for n in range(30)]
WORDS = [f"'{word}{n}'" for n in range(10) for word in ("a", "A", "é")]
ODD_NUMBERS = ["'NaN'", "'Infinity'", "'-Infinity'", "'-0'", "'0'", "'0.0'", "'1.50'", "'1.5'"]
NUMBERS = [*ODD_NUMBERS, *(f"'{n}{zeros}'" for n in range(2, 12) for zeros in ("", ".00"))]
# Many values are equal to another whose bytes differ.
VALUES = {
    "int": [str(n) for n in range(-15, 15)],
    "bigint": [str(n * 2**31) for n in range(-15, 15)],
    "numeric": NUMBERS,
    "float8": NUMBERS,
    "mood": LABELS,
    "text": [*WORDS, "''", "repeat('long', 2000)"],
    'text COLLATE "POSIX"': WORDS,
    "varchar(9)": WORDS,
    "char(9)": [*WORDS, "'a0  '"],
    "interval": [
        f"'{n * factor} {unit}'" for n in range(15) for factor, unit in [(1, "d"), (24, "h")]
    ],
}


def assert_lists_agree_with_sql(db, reader, values):
    rows = (f"({id}, {value})" for id, value in enumerate([*values, "NULL"]))
    db.run(f"INSERT INTO t VALUES {', '.join(rows)}")
    listed = ", ".join(values[::3])
    matched = 0
    for items in (listed, f"{listed}, NULL"):
        for condition in (f"v IN ({items})", f"v NOT IN ({items})", f"(v IN ({items})) IS NULL"):
            with case(condition):
                expected = db.column(f"SELECT id FROM t WHERE {condition} ORDER BY id")
                assert ids(reader, tables=f"t WHERE ({condition})") == expected
                matched += len(expected)
    assert matched > len(values)


@pytest.mark.parametrize("type", VALUES)
def test_in_and_not_in_agree_with_sql(db, sql_reader, type):
    db.run(f"CREATE TYPE mood AS ENUM ({', '.join(LABELS)})", f"CREATE TABLE t (id int, v {type})")
    assert_lists_agree_with_sql(db, sql_reader, VALUES[type])


def test_under_an_icu_collation(db, sql_reader):
    if not db.rows("SELECT FROM pg_collation WHERE collname = 'und-x-icu'"):
        pytest.skip("needs a server with ICU")
    db.run('CREATE TABLE t (id int, v text COLLATE "und-x-icu")')
    assert_lists_agree_with_sql(db, sql_reader, WORDS)


def test_the_hash_table_outlives_each_row_and_transaction(db, reader):
    db.run("CREATE TABLE t (id int, v text)")
    db.run(*(f"INSERT INTO t SELECT n, n FROM generate_series({n}, 300, 10) n" for n in range(10)))
    condition = f"v IN ({', '.join(repr(str(n)) for n in range(0, 6000, 3))})"
    assert sorted(ids(reader, tables=f"t WHERE ({condition})")) == list(range(0, 301, 3))
