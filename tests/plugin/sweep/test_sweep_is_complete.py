"""A new type, option or mask must join the sweep."""

import re

import pytest

from plugin.sweep import options
from plugin.sweep.builtin_types import UNSTORABLE, VALUES
from plugin.sweep.cover import all_pairs, pairs_of
from scripts.scratch import CHECKOUT
from support import parse_exact, raises_sqlstate

# Every type of a new database. The sweep puts each type in arrays itself.
NOT_ARRAYS = "pg_type AS t WHERE NOT EXISTS (SELECT FROM pg_type WHERE typarray = t.oid)"
# An error whatever its value is.
REFUSED = {"include-unchanged-toast"}


def quoted_words(path, pattern):
    """The string literals in the parts of a source file that match."""
    parts = re.findall(pattern, (CHECKOUT / path).read_text(), re.DOTALL)
    return set(re.findall(r'"([a-z0-9-]+)"', " ".join(parts)))


def options_of(factors):
    return {name for name in factors if name.islower()} | {"tables"}


def test_every_type_has_values(db):
    names = db.column(f"SELECT typname::text FROM {NOT_ARRAYS} AND typtype NOT IN ('c', 'p')")
    assert set(names) == (set(VALUES) - {"label"}) | set(UNSTORABLE)


def test_no_table_holds_a_pseudo_type(db):
    names = db.column(
        f"SELECT format('pg_catalog.%I', typname) FROM {NOT_ARRAYS} AND typtype = 'p'"
    )
    assert names
    for name in names:
        with raises_sqlstate("42P16", "pseudo-type"):
            db.run(f"CREATE TABLE t (a {name})")


def test_the_row_types_of_the_catalogs(db, reader):
    """They are composites of the swept types, so one value of each will do."""
    names = db.column(
        """SELECT oid::regtype::text FROM pg_type WHERE typtype = 'c' AND NOT EXISTS (
               SELECT FROM pg_attribute WHERE attrelid = typrelid
               AND atttypid IN ('anyarray'::regtype, 'pg_statistic[]'::regtype))"""
    )
    tables = db.column("SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r'")
    columns = {f"c{index}": name for index, name in enumerate(names)}
    # A view's row is all nulls here, since some views fail on some machines.
    first_rows = (
        f"""coalesce((SELECT r FROM {name} AS r WHERE {name in tables} LIMIT 1),
                     json_populate_record(NULL::{name}, '{{}}')) AS {column}"""
        for column, name in columns.items()
    )
    db.run(f"CREATE TABLE t AS SELECT {', '.join(first_rows)}")
    [texts] = db.rows(f"SELECT {', '.join(f'{column}::text' for column in columns)} FROM t")
    [line] = reader.lines(values="text", transactions=False)
    assert dict(parse_exact(line))["new"] == tuple(zip(columns, texts, strict=True))


def test_every_native_option_is_swept():
    assert quoted_words("crates/core/src/options/names.rs", r"NAMES: .*?\];") == options_of(
        options.NATIVE
    )


def test_every_option_of_the_wal2json_formats_is_swept():
    known = quoted_words(
        "crates/core/src/options/wal2json/mod.rs", r'SELECTING: .*?\];|(?<!b)"[a-z-]+" =>'
    )
    assert known == options_of(options.WAL2JSON) | REFUSED


def test_every_mask_is_swept():
    source = (CHECKOUT / "crates/core/src/options/tables.rs").read_text()
    [variants] = re.findall(r"enum MaskMethod \{(.*?)\}", source, re.DOTALL)
    methods = {name.lower() for name in re.findall(r"^ +(\w+)", variants, re.MULTILINE)}
    assert methods == set(filter(None, options.NATIVE["MASK"]))


@pytest.mark.parametrize("name", options.FACTORS)
def test_a_cover_has_every_pair(server, name):
    met = set().union(*map(pairs_of, options.cover(name, server.major)))
    allowed = all_pairs(options.FACTORS[name], lambda some: options.is_allowed(some, server.major))
    assert met == set(allowed)
