"""An error that stops a reader names the position, the table and how to get past it."""

import re

import pytest

from support import raises_sqlstate

CONTEXT = re.compile(
    r"decoding a row of table (\S+) at (\S+), in transaction (\d+), which commits .* at (\S+)"
)


def last_row(reader):
    """Its position, and the xid and the commit position of its transaction."""
    *_, row, commit = reader.frames(peek=True, encoding="LATIN1")
    [event] = commit.events()
    return f"{row.lsn >> 32:X}/{row.lsn & 0xFFFFFFFF:X}", str(event["xid"]), event["commit_lsn"]


@pytest.mark.database(encoding="SQL_ASCII")
@pytest.mark.parametrize(
    ("sqlstate", "tables", "table"),
    [
        ("22012", "s.t WHERE (1 / (id - 7) > 0)", '"s.t"'),
        ("22021", "s.t", '"s.t"'),
        # No plan could be built, so the schema is not known.
        ("42703", "s.t (id, nope)", '"t"'),
    ],
)
def test_the_row_and_its_transaction_are_named(db, reader, sqlstate, tables, table):
    db.run("CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY, note text)")
    db.run(r"INSERT INTO s.t VALUES (7, e'\xff')")
    expected = last_row(reader)
    with raises_sqlstate(sqlstate) as error:
        reader.frames(tables=tables)
    assert CONTEXT.search(error.text).groups() == (table, *expected)
    assert error.hint
    if sqlstate == "22021":
        assert 'Its key is {"id":7}' in error.detail


@pytest.mark.database(encoding="SQL_ASCII")
def test_a_key_is_named_through_its_mask(db, reader):
    key = db.server.folder / "error-key"
    key.write_bytes(b"k" * 32)
    key.chmod(0o644)
    reader.settings["walfeed.mask_key_file"] = str(key)
    db.run("CREATE TABLE t (id text PRIMARY KEY, note text)")
    db.run(r"INSERT INTO t VALUES ('private', e'\xff')")
    [row] = reader.new_rows(tables="t (id) MASK (id hash)", peek=True)
    with raises_sqlstate("22021", row["id"]) as error:
        reader.frames(tables="t MASK (id hash)")
    assert "private" not in error.text


def test_an_error_of_the_server_gets_a_way_past(db, reader):
    # The type's output function refuses every value.
    db.run(
        """CREATE TYPE mute;
           CREATE FUNCTION mute_in(cstring) RETURNS mute STRICT LANGUAGE internal AS 'int4in';
           CREATE FUNCTION mute_out(mute) RETURNS cstring STRICT LANGUAGE internal AS 'any_out';
           CREATE TYPE mute (INPUT = mute_in, OUTPUT = mute_out, LIKE = int4);
           CREATE TABLE t (id int PRIMARY KEY, m mute)""",
        "INSERT INTO t VALUES (1, '1')",
    )
    with raises_sqlstate("0A000") as error:
        reader.frames()
    assert CONTEXT.search(error.text)[1] == '"public.t"'
    assert "leave the column or the table out" in error.hint
    assert reader.new_rows(tables="t EXCEPT (m)") == [{"id": 1}]


def test_a_feeds_filter_is_got_past_with_tables(db, reader):
    db.run("CREATE EXTENSION walfeed; CREATE TABLE t (n int PRIMARY KEY)")
    db.run("INSERT INTO walfeed.feeds VALUES ('f', 't WHERE (10 / n > 1)')")
    db.run("INSERT INTO t VALUES (0), (1)")
    with raises_sqlstate("22012") as error:
        reader.frames(feed="f")
    assert 'the option "tables" in its place' in error.hint
    assert reader.new_rows(tables="t WHERE (10 / NULLIF(n, 0) > 1)") == [{"n": 1}]
