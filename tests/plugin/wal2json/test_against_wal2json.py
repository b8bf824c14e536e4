"""The same bytes, positions, warnings and errors as wal2json 2.6 itself."""

import pytest

from plugin.wal2json.random_history import SWITCHES, History
from plugin.wal2json.twins import Twins
from support import SqlReader
from support.samples import seeded


@pytest.mark.parametrize("round_number", range(2))
def test_random_histories_under_random_options(real_wal2json, db, reader, round_number):
    history = History(db, seeded(f"wal2json/{type(reader).__name__}/{round_number}"))
    twins = Twins(reader)
    for _ in range(40):
        history.transaction()
    everything = [(name, "on") for name in SWITCHES]
    for version in "12":
        assert len(twins.agree(("format-version", version), *everything)) > 100
    for _ in range(30 if isinstance(reader, SqlReader) else 10):
        twins.agree(*history.options(), settings=history.settings())
    history.close()


TABLE_LISTS = ["", " ", "t", "*", "public.t,", ",public.t", "public .t", r"public\.t", "public."]
TABLE_LISTS += ["public.a b", r"public.a\ b", "public.a.b", r"pub\lic.\t", r"public.\*", "*.t*"]
TABLE_LISTS += ["PUBLIC.t", '"public"."t"', "public.t\n,\tpublic.a.b", "public.t,,public.t"]
PREFIX_LISTS = ["", "p q", r"p\ q", " p , * ", "p,", r"a\b", r"a\\b", r"a\,b"]
SPELLINGS = {
    "add-tables": TABLE_LISTS,
    "filter-tables": TABLE_LISTS,
    "add-msg-prefixes": PREFIX_LISTS,
    "filter-msg-prefixes": PREFIX_LISTS,
    "actions": ["", "INSERT", "insert,merge", " insert , delete", "insert,", "a b"],
    "format-version": ["0", "-1", "3", "x", "", " 2 ", "1.6", "0x2", "99999999999"],
    "include-xids": ["", " on", "ON", "o", "of", "tR", "y", "2", "01"],
    "include-unchanged-toast": ["0"],
    "Include-Xids": ["1"],
    "include_xids": ["1"],
    "streaming": ["on"],
}


def write_a_little(db):
    for table in ("t", '"a b"', '"a.b"', '"*"'):
        db.run(f"CREATE TABLE {table} (a int PRIMARY KEY); INSERT INTO {table} VALUES (1)")
    for prefix in ("p", "p q", "*", "a\\b"):
        db.rows("SELECT pg_logical_emit_message(true, %s, 'x')", prefix)


def test_odd_and_wrong_options(real_wal2json, db, sql_reader):
    twins = Twins(sql_reader)
    write_a_little(db)
    for name, spellings in SPELLINGS.items():
        for value in spellings:
            assert twins.agree((name, value))


def test_bare_options(real_wal2json, db, walsender):
    twins = Twins(walsender)
    write_a_little(db)
    assert twins.agree(*((name, None) for name in [*SWITCHES, "format-version"]))
    assert twins.agree(("nonsense", None))
    for name, value in [("add-tables", "*.t"), ("filter-tables", "*.t"), ("actions", "delete")]:
        assert twins.agree((name, value), (name, None))
    for name in ("add-msg-prefixes", "filter-msg-prefixes"):
        assert twins.agree((name, "p"), (name, None))


def test_spellings_of_an_origin(real_wal2json, db, sql_reader):
    twins = Twins(sql_reader)
    origin = db.value("SELECT pg_replication_origin_create(%s)", db.name)
    db.rows("SELECT pg_replication_origin_session_setup(%s)", db.name)
    write_a_little(db)
    db.run("SELECT pg_replication_origin_session_reset()", "DELETE FROM t")
    db.rows("SELECT pg_replication_origin_drop(%s)", db.name)
    for spelling in ["{}", "0", ",", ",,{} ,", "{}x", "+0{}", "-{}", "x", "9 {}", "{}.9"]:
        assert twins.agree(("filter-origins", spelling.format(origin)))


def test_a_two_phase_slot_gets_a_transaction_at_its_commit(real_wal2json, db, reader):
    twins = Twins(reader, two_phase=True)
    db.run("CREATE TABLE t (a int)", "BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'w'")
    before = twins.agree()
    db.run("COMMIT PREPARED 'w'")
    assert len(twins.agree()) == len(before) + 1


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL", "NOTHING", "USING INDEX other"])
def test_the_primary_key_is_sent_under_any_replica_identity(db, twins, identity):
    db.run(
        f"""CREATE TABLE t (id int PRIMARY KEY, other int NOT NULL CONSTRAINT other UNIQUE);
            ALTER TABLE t REPLICA IDENTITY {identity}""",
        "INSERT INTO t VALUES (1, 1); UPDATE t SET other = 2; DELETE FROM t",
    )
    sent = repr(twins.agree(("include-pk", "1")))
    assert sent.count('"pk":{"pknames":["id"]') == (1 if identity == "NOTHING" else 3)


def test_a_deferrable_primary_key_is_sent_from_18_on(db, twins):
    db.run("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE)", "INSERT INTO t VALUES (1)")
    for version, key in [("1", '"pknames":["id"]'), ("2", '"pk":[{"name":"id"')]:
        sent = repr(twins.agree(("format-version", version), ("include-pk", "1")))
        assert (key in sent) == (db.server.major >= 18)


def test_a_lone_message_after_a_transaction_of_several_changes(db, twins):
    db.run("CREATE TABLE t (a int)", "INSERT INTO t VALUES (1), (2)")
    db.run("SELECT pg_logical_emit_message(false, 'p', 'x')")
    assert '{"change":[{"kind":"message"' in repr(twins.agree())


def test_numbers_as_strings(db, twins):
    db.run(
        "CREATE TABLE t (a int2, b int4, c int8, d oid, e float4, f float8, g numeric, h bool)",
        "INSERT INTO t VALUES (1, 2, 3, 4, 'NaN', '-Infinity', 1.50, true)",
    )
    option = ("numeric-data-types-as-string", "1")
    assert '["1","2","3","4","NaN","-Infinity","1.50",true]' in repr(twins.agree(option))
    assert '"value":"NaN"' in repr(twins.agree(option, ("format-version", "2")))


def test_refreshes_rewrites_and_empty_rows(db, twins):
    db.run(
        "CREATE TABLE t (a int); CREATE TABLE bare (); ALTER TABLE bare REPLICA IDENTITY FULL",
        "CREATE MATERIALIZED VIEW v AS SELECT * FROM t; CREATE UNIQUE INDEX ON v (a)",
        "INSERT INTO t VALUES (1); INSERT INTO bare DEFAULT VALUES; DELETE FROM bare",
        "REFRESH MATERIALIZED VIEW CONCURRENTLY v",
        "REFRESH MATERIALIZED VIEW v",
        "DROP MATERIALIZED VIEW v; ALTER TABLE t ALTER a TYPE bigint",
    )
    for version in "12":
        messages = twins.agree(("format-version", version))
        assert sum(b'"table":"v"' in payload for _, payload in messages) == 1


def test_a_rename_shows_in_the_types_and_defaults_of_other_tables(db, twins):
    db.run(
        "CREATE TYPE mood AS ENUM ('up'); CREATE TABLE t (id serial, m mood DEFAULT 'up')",
        "INSERT INTO t DEFAULT VALUES",
        "ALTER SEQUENCE t_id_seq RENAME TO renamed; INSERT INTO t DEFAULT VALUES",
        "ALTER TYPE mood RENAME VALUE 'up' TO 'down'; INSERT INTO t DEFAULT VALUES",
        "ALTER TYPE mood RENAME TO temper; INSERT INTO t DEFAULT VALUES",
    )
    *_, (_, last) = twins.agree(("include-default", "1"))
    assert b"renamed" in last and b"'down'::temper" in last


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_text_stays_in_the_encoding_of_the_database(real_wal2json, make_db, encoding):
    db = make_db(encoding=encoding)
    twins = Twins(SqlReader(db))
    db.run(
        r"""DO $$ BEGIN EXECUTE E'CREATE TABLE "t\xe9" ("c\xe9" text, j jsonb, a text[])';
        EXECUTE E'INSERT INTO "t\xe9" VALUES (''\xe9\x85'', ''["\xe9"]'', ''{\xe9}'')'; END $$""",
        r"SELECT pg_logical_emit_message(true, 'p', '\xe9'::bytea)",
    )
    peek = "SELECT data FROM pg_logical_slot_peek_binary_changes(%s, NULL, NULL)"
    theirs, ours = (b"".join(db.column(peek, side.slot)) for side in (twins.theirs, twins.ours))
    assert ours == theirs
    assert ours.count(b"\xe9") == 6
