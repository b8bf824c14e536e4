"""Databases that are not UTF8 still give valid JSON, in pure ASCII."""

import base64

import pytest

from support import ReplicationReader, SqlReader, parse_event, pg_recvlogical, raises_sqlstate


def ascii_events(reader, **options):
    lines = reader.lines(transactions=False, **options)
    assert all(line.isascii() for line in lines), lines
    return list(map(parse_event, lines))


@pytest.mark.parametrize("reader_class", [SqlReader, ReplicationReader])
@pytest.mark.parametrize(
    ("encoding", "word"),
    [("LATIN1", "café\x85ÿ"), ("WIN1252", "€œ"), ("EUC_JP", "日本語"), ("SQL_ASCII", "é\u2028😀")],
)
def test_every_kind_of_text_is_converted(make_db, reader_class, encoding, word):
    db = make_db(encoding=encoding)
    db.run(
        f"""CREATE SCHEMA "{word}"; SET search_path = "{word}";
            CREATE TYPE label AS ENUM ('{word}'); CREATE TYPE pair AS ("{word}" text);
            CREATE TABLE "{word}" ("{word}" text, l label, a name[], p pair, j json, b jsonb,
                                   v tsvector)""",
        f"""INSERT INTO "{word}" VALUES ('{word}"', '{word}', ARRAY['{word}'], ROW('{word}'),
                '{{"{word}": "{word}"}}', '{{"{word}": "{word}"}}',
                array_to_tsvector('{{{word}}}'))""",
        f"SELECT pg_logical_emit_message(true, '{word}', '{word}')",
        f"SELECT pg_logical_emit_message(false, '{word}', '{word}')",
        f"""SELECT pg_logical_emit_message(false, 'doc', '[ "{word}" ]')""",
    )
    reader = reader_class(db)
    as_text = ascii_events(reader, peek=True, values="text", messages="")[0]["new"]
    assert (as_text["l"], as_text["b"]) == (word, f'{{"{word}": "{word}"}}')
    assert len(ascii_events(reader, peek=True, messages=word)) == 3

    relation, insert, inside, outside, doc = ascii_events(
        reader, relations=True, json_messages="doc"
    )
    assert insert["schema"] == insert["table"] == relation["columns"][0]["name"] == word
    assert relation["columns"][1]["type"] == f'"{word}".label'
    assert insert["new"] == db.value(f'SELECT to_json(t) FROM "{word}" t')
    assert inside["prefix"] == inside["text"] == outside["prefix"] == outside["text"] == word
    assert doc["json"] == [word]


@pytest.mark.database(encoding="LATIN1")
def test_pg_recvlogical_prints_what_sql_returns(db, sql_reader):
    db.run("CREATE TABLE t (s text)", "INSERT INTO t VALUES ('caf' || chr(233))")
    lines = sql_reader.lines(peek=True)
    assert parse_event(lines[1])["new"] == {"s": "café"}
    assert pg_recvlogical(db) == lines


@pytest.mark.database(encoding="SQL_ASCII")
def test_invalid_bytes_are_an_error_until_the_real_encoding_is_given(db, reader):
    db.run("CREATE TABLE legacy (remark text)", r"INSERT INTO legacy VALUES (E'caf\xe9 \xff')")
    with raises_sqlstate("22") as error:
        reader.frames()
    assert "legacy" in error.text
    assert "remark" in error.text
    assert ascii_events(reader, encoding="latin1")[0]["new"] == {"remark": "café ÿ"}


@pytest.mark.database(encoding="SQL_ASCII")
def test_names_in_the_real_encoding(db, reader):
    db.run(
        r"""DO $$ BEGIN
                EXECUTE format('CREATE TABLE %I (%1$I int)', E'caf\xe9');
                EXECUTE format('INSERT INTO %I VALUES (1)', E'caf\xe9');
            END $$"""
    )
    with raises_sqlstate("22"):
        reader.frames()
    [insert] = ascii_events(reader, encoding="LATIN1")
    assert (insert["table"], insert["new"]) == ("café", {"café": 1})


@pytest.mark.parametrize("reader_class", [SqlReader, ReplicationReader])
@pytest.mark.parametrize(
    ("encoding", "content"), [("SQL_ASCII", b"\xff"), ("EUC_JP", b"\xa4"), ("WIN1252", b"\x81")]
)
def test_a_message_that_cannot_be_converted_is_base64(make_db, reader_class, encoding, content):
    # Any role can emit a message, so its content must never stop the stream.
    db = make_db(encoding=encoding)
    for transactional in (True, False):
        db.rows("SELECT pg_logical_emit_message(%s, 'p', %s)", transactional, content)
    events = ascii_events(reader_class(db), json_messages="*")
    assert [base64.b64decode(event["base64"]) for event in events] == [content] * 2


@pytest.mark.database(encoding="SQL_ASCII")
def test_a_prefix_that_cannot_be_converted_does_not_stop_the_stream(db, reader):
    db.run(
        r"SELECT pg_logical_emit_message(false, E'\xff', 'odd')",
        "SELECT pg_logical_emit_message(false, 'p', 'next')",
    )
    assert ascii_events(reader)[-1]["text"] == "next"


@pytest.mark.database(encoding="SQL_ASCII")
def test_an_encoding_with_ascii_inside_its_characters_is_refused(reader):
    with raises_sqlstate("22023", "SJIS"):
        reader.events(encoding="SJIS")


WORDS = {
    "é": "LATIN1 LATIN2 LATIN3 LATIN4 LATIN5 LATIN6 LATIN7 LATIN8 LATIN9 LATIN10 "
    "WIN1250 WIN1252 WIN1254 WIN1257 WIN1258",
    "ж": "KOI8R KOI8U WIN866 WIN1251 ISO_8859_5",
    "ب": "ISO_8859_6 WIN1256",
    "λ": "ISO_8859_7 WIN1253",
    "א": "ISO_8859_8 WIN1255",
    "ก": "WIN874",
    "日": "EUC_JP EUC_JIS_2004 EUC_CN EUC_KR EUC_TW",
}


@pytest.mark.parametrize("word", WORDS)
def test_every_server_encoding_has_its_conversions(make_db, word):
    for encoding in WORDS[word].split():
        db = make_db(encoding=encoding)
        db.run(f"CREATE TABLE t (s text); INSERT INTO t VALUES ('{word}'), ('other')")
        assert SqlReader(db).new_rows(tables=f"t WHERE (s = '{word}')") == [{"s": word}], encoding
        db.drop_slot(db.slot)


@pytest.mark.database(encoding="WIN1252")
def test_a_value_that_unicode_lacks_has_a_way_past(db, reader):
    db.run(r"CREATE TABLE t (id int, odd text); INSERT INTO t VALUES (1, E'\x81')")
    with raises_sqlstate("22021", '"odd"') as error:
        reader.frames()
    assert "tables" in error.hint
    assert reader.new_rows(tables="t EXCEPT (odd)") == [{"id": 1}]


@pytest.mark.database(encoding="SQL_ASCII")
@pytest.mark.parametrize(
    "script",
    [
        "CREATE TYPE e AS ENUM (%1$L); CREATE TABLE t AS SELECT %1$L::e",
        "CREATE TYPE c AS (%1$I int); CREATE TABLE t AS SELECT ROW(1)::c",
        "CREATE TABLE t AS SELECT 1 AS %1$I",
        "CREATE SCHEMA %1$I; CREATE TABLE %1$I.t AS SELECT 1",
    ],
)
def test_an_invalid_name_stops_only_the_readers_of_its_table(db, reader, script):
    db.run(rf"DO $$ BEGIN EXECUTE format('{script}', E'caf\xe9'); END $$")
    db.run("CREATE TABLE good AS SELECT 1 AS a")
    with raises_sqlstate("22021"):
        reader.frames()
    assert reader.new_rows(tables="good", relations=True) == [{"a": 1}]
