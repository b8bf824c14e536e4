"""Random values of each type, alone and nested, against the server's own conversions."""

import pytest

from support import parse_exact
from support.events import Number
from support.samples import ENUM_LABELS, SAMPLES, seeded

RANDOM_ROWS = 150
COLUMNS = ["id", "plain", "domain", "list", "grid", "record", "records"]
QUOTED_WHEN_SAFE = ("int8", "numeric", "numeric(12,2)")
HOSTILE_SETTINGS = {
    "DateStyle": "SQL, DMY",
    "TimeZone": "Asia/Kolkata",
    "IntervalStyle": "sql_standard",
    "extra_float_digits": "-2",
    "bytea_output": "escape",
    "search_path": "pg_temp",
    "quote_all_identifiers": "on",
}


def fill_table(db, type_name):
    edges, random_value = SAMPLES[type_name]
    rng = seeded(type_name)
    literals = [None, *edges, *(random_value(rng) for _ in range(RANDOM_ROWS) if random_value)]
    db.rows(f"CREATE TYPE label AS ENUM ({', '.join(['%s'] * len(ENUM_LABELS))})", *ENUM_LABELS)
    db.run(
        f"""CREATE DOMAIN inner_domain AS {type_name};
            CREATE DOMAIN outer_domain AS inner_domain;
            CREATE TYPE pair AS (flag bool, one {type_name}, many {type_name}[]);
            CREATE TABLE t (id int, plain {type_name}, domain outer_domain, list {type_name}[],
                            grid outer_domain[], record pair, records pair[])"""
    )
    db.rows(
        f"""INSERT INTO t
            SELECT id, v, v, ARRAY[v, NULL, w], ARRAY[[v, w], [w, v]]::outer_domain[],
                   (true, v, ARRAY[w])::pair, ARRAY[(NULL, w, '{{}}')::pair, NULL]
            FROM unnest(%s::text[], %s::text[]) WITH ORDINALITY AS given (a, b, id),
                 LATERAL (SELECT a::{type_name}, b::{type_name}) AS cast_to (v, w)""",
        literals,
        rng.sample(literals, len(literals)),
    )


def read_rows(reader, **options):
    lines = reader.lines(peek=True, transactions=False, **options)
    return [dict(parse_exact(line))["new"] for line in lines]


def quote_numbers(value):
    if isinstance(value, Number):
        return value.text
    if isinstance(value, list | tuple):
        return type(value)(map(quote_numbers, value))
    return value


def assert_same_rows(actual, expected):
    assert len(actual) == len(expected)
    for actual_row, expected_row in zip(actual, expected, strict=True):
        for actual_column, expected_column in zip(actual_row, expected_row, strict=True):
            assert actual_column == expected_column


@pytest.mark.parametrize("type_name", SAMPLES)
def test_values_match_the_server_whatever_the_readers_settings(db, reader, type_name):
    fill_table(db, type_name)
    as_json = list(map(parse_exact, db.column("SELECT to_json(t)::text FROM t ORDER BY id")))
    as_safe = as_json
    if type_name in QUOTED_WHEN_SAFE:
        as_safe = [(row[0], *quote_numbers(row[1:])) for row in as_json]
    # Unlike a cast to text, format() calls the output function.
    forms = (f"CASE num_nulls({name}) WHEN 0 THEN format('%s', {name}) END" for name in COLUMNS)
    as_text = [
        tuple(zip(COLUMNS, row, strict=True))
        for row in db.rows(f"SELECT {', '.join(forms)} FROM t ORDER BY id")
    ]

    assert_same_rows(read_rows(reader), as_json)
    reader.settings = HOSTILE_SETTINGS
    assert_same_rows(read_rows(reader), as_json)
    assert_same_rows(read_rows(reader, values="safe"), as_safe)
    assert_same_rows(read_rows(reader, values="text"), as_text)
