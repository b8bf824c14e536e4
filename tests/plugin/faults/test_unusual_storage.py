"""Values that are stored as no built-in type's are."""

import json

import pytest

# A base type that is stored as a C string, without any header.
LIKE_CSTRING = """
    CREATE TYPE word;
    CREATE FUNCTION word_in(cstring) RETURNS word IMMUTABLE STRICT LANGUAGE internal
        AS 'cstring_in';
    CREATE FUNCTION word_out(word) RETURNS cstring IMMUTABLE STRICT LANGUAGE internal
        AS 'cstring_out';
    CREATE TYPE word (INPUT = word_in, OUTPUT = word_out, LIKE = cstring);
    CREATE TYPE pair AS (w word, n int8)"""


@pytest.mark.parametrize("values", ["json", "text"])
def test_a_type_that_ends_in_a_nul_has_no_header(db, reader, values):
    words = ["", "a", "\x01\x01abcdefgh", "\x01\x12" + "x" * 20, "\x02long" * 40]
    db.run("CREATE EXTENSION walfeed", LIKE_CSTRING)
    db.run("CREATE TABLE t (w word, after int8, list word[], p pair)")
    db.run("ALTER TABLE t REPLICA IDENTITY FULL")
    for word in words:
        db.rows(
            "INSERT INTO t SELECT w, 7, ARRAY[w, w], (w, 8)::pair FROM CAST(%s AS word) w", word
        )
    db.run("ALTER TABLE t ADD late word DEFAULT e'\\x01\\x01late'")
    as_text = "SELECT w::text, after::text, list::text, p::text, late::text FROM t"
    query = f"SELECT to_json(t) FROM {'t' if values == 'json' else f'({as_text}) t'}"
    expected = db.column(query)
    options = ("values", values, "max-value-bytes", "1MB")
    loaded = map(json.loads, db.column("SELECT walfeed.snapshot(%s, %s, %s, %s)", *options))
    assert [event["new"] for event in loaded if "new" in event] == expected
    db.run("DELETE FROM t")
    events = reader.changes(values=values, max_value_bytes="1MB")
    assert [event["old"] for event in events if "old" in event] == expected
