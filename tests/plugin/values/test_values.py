"""Where values depart from to_json, and the corners that random values do not reach."""

import json
import shutil
import subprocess
import tempfile
from decimal import Decimal
from pathlib import Path

import pytest

from scripts.scratch import Server
from support import parse_exact


def test_non_finite_numbers_negative_zero_and_null_stay_distinct(db, reader):
    db.run(
        "CREATE TABLE t (n numeric, f float8)",
        "INSERT INTO t VALUES ('NaN', 'Infinity'), ('-Infinity', '-0'), (NULL, NULL)",
    )
    assert [line.partition('"new":')[2] for line in reader.lines(transactions=False)] == [
        '{"n":"NaN","f":"Infinity"}}',
        '{"n":"-Infinity","f":-0}}',
        '{"n":null,"f":null}}',
    ]


def test_money_is_an_exact_number(db, reader):
    db.run(
        "CREATE TABLE t (m money, list money[])",
        """INSERT INTO t SELECT m, ARRAY[m] FROM unnest(
               '{1234.5,0,-0.07,-92233720368547758.08,92233720368547758.07}'::money[]) m""",
    )
    amounts = db.column("SELECT m::numeric::text FROM t")
    as_json = reader.new_rows(peek=True)
    assert as_json == [{"m": Decimal(m), "list": [Decimal(m)]} for m in amounts]
    assert [str(row["m"]) for row in as_json] == amounts
    assert reader.new_rows(peek=True, values="safe") == [{"m": m, "list": [m]} for m in amounts]
    assert [row["m"] for row in reader.new_rows(values="text")] == db.column("SELECT m FROM t")


def test_an_array_with_another_lower_bound_is_its_literal(db, reader):
    db.run(
        "CREATE TYPE holder AS (days date[]); CREATE TABLE t (a int[], h holder)",
        """INSERT INTO t VALUES ('[0:1]={7,8}', ROW('[2:2]={2031-02-03}')),
               ('[1:1][-1:0]={{1,2}}', NULL), ('[1:2]={7,8}', ROW('{}'))""",
    )
    reader.settings = {"DateStyle": "German"}
    assert reader.new_rows() == [
        {"a": "[0:1]={7,8}", "h": {"days": "[2:2]={2031-02-03}"}},
        {"a": "[1:1][-1:0]={{1,2}}", "h": None},
        {"a": [7, 8], "h": {"days": []}},
    ]


def test_a_document_loses_only_its_whitespace(db, reader):
    db.run("CREATE TABLE t (j json)")
    db.rows(
        "INSERT INTO t VALUES (%s)", ' {"a" :\n1.10E+2,\t"a": " x\\u0041\\/\\\\" , "b":[ ]}\r\n'
    )
    [line] = reader.lines(transactions=False)
    assert line.endswith('"new":{"j":{"a":1.10E+2,"a":" x\\u0041\\/\\\\","b":[]}}}')


def test_text_mode_tells_json_null_from_sql_null(db, reader):
    db.run("CREATE TABLE t (j jsonb)", "INSERT INTO t VALUES ('null'), (NULL)")
    assert reader.new_rows(values="text") == [{"j": "null"}, {"j": None}]


def test_a_users_cast_to_json_is_not_run(db, reader):
    db.run(
        """CREATE EXTENSION hstore;
           CREATE TYPE mood AS ENUM ('calm');
           CREATE FUNCTION explode(mood) RETURNS json LANGUAGE plpgsql
               AS $$ BEGIN RAISE 'the cast ran'; END $$;
           CREATE CAST (mood AS json) WITH FUNCTION explode(mood);
           CREATE TABLE t (h hstore, hs hstore[], m mood)""",
        "INSERT INTO t VALUES ('a=>1', ARRAY['b=>NULL'::hstore], 'calm')",
    )
    assert reader.new_rows() == [{"h": '"a"=>"1"', "hs": ['"b"=>NULL'], "m": "calm"}]


def test_the_row_can_be_rebuilt_from_new(db, reader):
    db.run(
        """CREATE TYPE place AS (city text, at point);
           CREATE TABLE t (n numeric, b bytea, z timestamptz, i interval, r tstzrange, m money,
                           shifted int[], words text[], p place, doc jsonb)""",
        r"""INSERT INTO t VALUES (1.10, '\x00ff', '2031-05-06 07:08:09.25+02', '1 mon -2 s',
               '[2031-01-01,)', 12.5, '[0:1]={7,8}', ARRAY['p,q', '', 'NULL', NULL],
               ROW('a"b', '(1,2)'), '{"k": [1.10]}')""",
    )
    [line] = reader.lines(transactions=False)
    rebuilt = db.value("SELECT jsonb_populate_record(NULL::t, %s::jsonb -> 'new')::text", line)
    assert rebuilt == db.value("SELECT t::text FROM t")


def test_nested_types_with_dropped_and_added_attributes(db, reader):
    db.run(
        """CREATE TYPE nothing AS ();
           CREATE TABLE part (a int, gone text, "b""c" int8);
           CREATE DOMAIN parts AS part[];
           CREATE TYPE whole AS (first part, rest parts, empty nothing);
           CREATE TABLE t (w whole, lists parts[])""",
        """CREATE TEMP TABLE older AS SELECT (1, 'x', 2)::part AS p;
           ALTER TABLE part DROP gone, ADD later text""",
        """INSERT INTO t SELECT (p, ARRAY[p, (3, 4, 'y')::part], ROW()::nothing)::whole,
                                ARRAY[ARRAY[p]::parts] FROM older""",
    )
    [line] = reader.lines(transactions=False)
    assert dict(parse_exact(line))["new"] == parse_exact(db.value("SELECT to_json(t)::text FROM t"))


def test_object_names_ignore_the_readers_search_path(db, reader):
    db.run(
        "CREATE SCHEMA s; CREATE TABLE s.target (); CREATE TABLE t (r regclass, y regtype)",
        "INSERT INTO t VALUES ('s.target', 's.target')",
    )
    reader.settings = {"search_path": "s", "quote_all_identifiers": "on"}
    assert reader.new_rows() == [{"r": "s.target", "y": "s.target"}]


@pytest.mark.parametrize("in_transaction", [False, True])
def test_the_readers_settings_are_intact_afterwards(db, sql_reader, in_transaction):
    db.run("CREATE TABLE t (i interval)", "INSERT INTO t VALUES ('1 day')")
    connection = sql_reader.connection
    connection.run(
        """SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'; SET bytea_output = escape;
           SET IntervalStyle = iso_8601; SET extra_float_digits = -2; SET search_path = nowhere"""
    )
    if in_transaction:
        connection.run("BEGIN; SET LOCAL TimeZone = 'Asia/Tokyo'")
    settings = "SELECT name, setting, source FROM pg_settings WHERE name NOT LIKE 'walfeed.%'"
    before = connection.rows(settings)
    assert sql_reader.new_rows() == [{"i": "1 day"}]
    assert connection.rows(settings) == before


def test_the_widest_table(db, reader):
    names = [f"c{n}" for n in range(1600)]
    db.run(
        f"CREATE TABLE t ({', '.join(f'{name} int2' for name in names)})",
        "INSERT INTO t (c0, c799, c1599) VALUES (1, 2, 3)",
    )
    [row] = reader.new_rows()
    assert list(row) == names
    assert row == db.value("SELECT to_json(t) FROM t")


def test_money_follows_the_readers_locale(monkeypatch):
    if not (shutil.which("localedef") and Path("/usr/share/i18n/locales/ja_JP").exists()):
        pytest.skip("needs localedef and its sources")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        subprocess.run(["localedef", "-i", "ja_JP", "-f", "UTF-8", f"{folder}/yen"], check=True)
        monkeypatch.setenv("LOCPATH", folder)
        with Server() as server:
            server.psql("SELECT FROM pg_create_logical_replication_slot('s', 'walfeed')")
            server.psql("CREATE TABLE t (m money); INSERT INTO t VALUES (12.34)")
            read = "SELECT data::json -> 'new' FROM pg_logical_slot_peek_changes('s', NULL, NULL)"
            assert json.loads(server.psql(read)) == {"m": 12.34}
            assert json.loads(server.psql(f"SET lc_monetary = yen; {read}")) == {"m": 1234}
