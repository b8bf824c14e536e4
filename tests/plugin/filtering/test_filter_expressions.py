"""WHERE means what it means in a query, and accepts only what is safe to run."""

import pytest

from plugin.filtering.checks import case, ids, refused, sent

SETUP = """
    CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
    ALTER TYPE mood ADD VALUE 'calm' BEFORE 'fine';
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE DOMAIN feeling AS mood;
    CREATE TYPE pair AS (a int, b int);
    CREATE TABLE t (
        id int PRIMARY KEY, name text, amount numeric, ok bool, day date, at timestamptz,
        tags text[], doc jsonb, uid uuid, code char(4), net inet, span int4range, ratio float8,
        label name, mood mood, other mood, size positive, feeling feeling, pair pair,
        twice int GENERATED ALWAYS AS (id * 2) STORED
    )
"""
ROWS = """
    INSERT INTO t VALUES
    (1, 'Ann', 9.50, true, '2026-01-02', '2026-01-01 23:30Z', '{a,b}', '{"k": 1}', md5('a')::uuid,
     'ab', '10.1.2.3', '[1,5)', 0.5, 'one', 'sad', 'sad', 1, 'glad', (1, 2)),
    (2, 'it''s )', -1, false, '2026-02-01', '2026-01-02 00:30Z', '{}', '{"k": [2]}', md5('b')::uuid,
     'abcd', '192.168.0.1', 'empty', 'NaN', 'two', 'calm', 'glad', 20, 'sad', NULL),
    (3, 'today', 1e20, true, 'infinity', '2027-01-01Z', '{NULL,b}', 'null', NULL,
     '', '::1', '[4,9)', -0.0, '', 'glad', 'fine', 300, 'fine', NULL);
    INSERT INTO t (id) VALUES (4)
"""

ACCEPTED = [
    *["true", "false", "NULL", "ok", "NOT ok", "ok IS NOT TRUE", "'yes'", "t.id = 2", '"id" = 2'],
    *["id BETWEEN 2 AND 3", "id NOT BETWEEN SYMMETRIC 3 AND 2", "id IN (1, 4)", "twice = 4"],
    *["id NOT IN (1, NULL)", "id = ANY ('{1,3}')", "id <> ALL (ARRAY[1, 2])", "id::int8 = 3"],
    *["amount > 9.499", "amount::numeric(30, 0) = 10", "ratio > 0", "(id, amount) > (1, 9.5)"],
    *["name = 'it''s )'", "name = $$it's )$$", r"name = E'it\'s )'", "name = 'today'"],
    *["name LIKE 'A%'", "name ILIKE 'a%'", "name ~* '^t'", "name SIMILAR TO '(A|t)%'"],
    *["lower(name) = 'ann'", "pg_catalog.length(name) = 3", "name COLLATE \"C\" < 'a'"],
    *["substring(name FROM 2 FOR 1) = 'n'", "trim(name) || 'x' = 'Annx'", "name IS NULL"],
    *["name IS DISTINCT FROM 'Ann'", "NULLIF(id, 1) IS NULL", "COALESCE(ok, true)", "name = NULL"],
    *["GREATEST(id, 2) = 2", "CASE WHEN ok THEN id = 1 ELSE id = 2 END", "ROW(name, ok) IS NULL"],
    *["CASE id WHEN 1 THEN false ELSE true END", "id OPERATOR(pg_catalog.=) 1", "code = 'ab'"],
    *["day < '2026-01-15'", "day = '01/02/2026'", "extract(month FROM day) = 2", "label = 'two'"],
    *["at < '2026-01-02'", "(at AT TIME ZONE 'Asia/Tokyo')::date = '2026-01-02'"],
    *["day + make_interval(days => 1) = '2026-01-03'", "'b' = ANY (tags)", "tags && '{a}'"],
    *["tags::varchar[] = '{}'", "doc ->> 'k' = '1'", "doc @> '{\"k\": [2]}'", "doc ? 'k'"],
    *[
        "doc @? '$.k ? (@ > 1)'",
        "uid < '10000000000000000000000000000000'",
        "net << '10.0.0.0/8'",
        "span @> 4",
    ],
    *["hashtext(name) % 2 = 0", "id = 1 -- not ) the end\n", "id /* ) */ = 1"],
    *["size > 10", "size = 0", "size IN (-1, 20)"],
    *["mood = 'sad'", "'sad' <> mood", "mood != 'sad'", "mood IN ('calm', 'glad')", "mood IS NULL"],
    *["mood NOT IN ('calm')", "mood = ANY ('{sad,calm}')", "mood IS DISTINCT FROM 'sad'"],
    *["mood::text LIKE '%ad'", "CASE mood WHEN 'sad' THEN true ELSE false END", "mood = other"],
    *["mood > 'sad'", "mood < other", "mood BETWEEN 'calm' AND 'fine'", "mood IN (other, 'glad')"],
    *["mood = 'glad' OR mood < 'calm'", "COALESCE(mood, 'sad') = 'sad'"],
]

NOT_ALLOWED = {
    "random() < 2": "random",
    "at < now()": "now",
    "day = current_date": "immutable",
    "name = current_user": "immutable",
    "at::date = day": "immutable",
    "nextval('public.s') > 0": "nextval",
    "current_setting('port') = name": "current_setting",
    "public.mine(id)": "user-defined functions",
    "id OPERATOR(public.===) 1": "user-defined operators",
    "id = 1::positive": "types",
    "id = ANY ('{1}'::positive[])": "types",
    "id = ANY ('{1}'::public.positive[])": "types",
    "pair IS NULL": "user-defined type",
    'name COLLATE public.own < "name"': "collations",
    "id IN (SELECT 1)": "subqueries",
    "EXISTS (TABLE t)": "subqueries",
    "ARRAY(SELECT 1) = '{}'": "subqueries",
    "count(*) > 0": "aggregate",
    "rank() OVER () = 1": "window",
    "xmin = '1'": "system columns",
    "t.ctid IS NULL": "system columns",
    "tableoid > 0": "system columns",
    "t.* IS NULL": "*",
    "name::int = 1": "casts",
    "id = $1": "kind of expression",
    "day = 'today'": "'today'",
    "at > ' NOW '": "'now'",
    "at > timestamptz 'yesterday 10:00'": "'today'",
    "day = ANY ('{2026-01-01,tomorrow}')": "'today'",
    "day <@ '[today,)'::daterange": "'today'",
}

INVALID = {
    "": "42601",
    "id =": "42601",
    "true; select 1": "42601",
    "true) UNION SELECT WHERE (true": "42601",
    "true) OR (true": "42601",
    "(true": "42601",
    "true)": "42601",
    "name = 'open": "42601",
    "name = $$open": "42601",
    "true /* open": "42601",
    "true -- takes the parenthesis": "42601",
    "id": "42804",
    "id = 'one'": "22P02",
    "name = east": "42703",
    "other_table.id = 1": "42703",
    "t IS NULL": "42703",
    "max(id) > 0": "42803",
    "generate_series(1, id) > 0": "0A000",
    "mine(id)": "42883",
    "positive(1) = id": "42883",
    "id === 1": "42883",
    "id = 1 / 0": "22012",
    "mood > 'absent'": "22P02",
}


@pytest.fixture
def filled(db):
    db.run(SETUP, ROWS)


def selects(db, where):
    return db.column(f"SELECT id FROM t WHERE ({where}) ORDER BY id")


def test_a_filter_selects_what_a_query_selects(db, filled, sql_reader):
    came = {where: ids(sql_reader, tables=f"t WHERE ({where})") for where in ACCEPTED}
    assert came == {where: selects(db, where) for where in ACCEPTED}


def test_a_domain_over_an_enum_is_that_enum(db, filled, reader):
    for where in ["feeling = 'sad'", "feeling > 'sad'", "feeling > mood"]:
        expected = selects(db, where.replace("feeling", "feeling::mood"))
        assert ids(reader, tables=f"t WHERE ({where})") == expected


def test_nullif_keeps_the_order_of_an_enum(db, filled, sql_reader):
    where = "NULLIF(mood, 'calm') < 'glad'"
    assert ids(sql_reader, tables=f"t WHERE ({where})") == selects(db, where) == [1]


def test_the_readers_settings_do_not_change_a_filter(db, filled, reader):
    db.run("CREATE FUNCTION lower(text) RETURNS text IMMUTABLE RETURN 'shadowed'")
    db.run("INSERT INTO t (id, name) VALUES (5, 'ANN')")
    reader.settings = {
        "TimeZone": "Asia/Tokyo",
        "DateStyle": "German, DMY",
        "search_path": "public, pg_catalog",
        "transform_null_equals": "on",
        "array_nulls": "off",
        "timezone_abbreviations": "India",
    }
    for where in [
        "at < '2026-01-02'",
        "at < '2026-01-02 02:00 IST'",
        "day = '01/02/2026'",
        "lower(name) = 'ann'",
        "name = NULL",
        "tags = '{NULL,b}'",
    ]:
        with case(where):
            assert ids(reader, tables=f"t WHERE ({where})") == selects(db, where)


def test_an_absent_label_equals_nothing(filled, sql_reader):
    for where, expected in {
        "mood = 'absent'": [],
        "mood <> 'absent'": [1, 2, 3],
        "mood IN ('absent', 'sad')": [1],
        "mood = ANY (ARRAY['absent', 'sad'])": [1],
        "mood IS DISTINCT FROM 'absent'": [1, 2, 3, 4],
        "CASE mood WHEN 'absent' THEN false WHEN 'glad' THEN true END": [3],
    }.items():
        with case(where):
            assert ids(sql_reader, tables=f"t WHERE ({where})") == expected


def test_labels_are_those_at_the_time_of_the_change(db, reader):
    db.run(
        "CREATE TYPE e AS ENUM ('a', 'z'); CREATE TABLE t (id int, e e)",
        "INSERT INTO t VALUES (1, 'a'), (2, 'z')",
        "ALTER TYPE e ADD VALUE 'm' BEFORE 'z'",
        "INSERT INTO t VALUES (3, 'm')",
        "ALTER TYPE e RENAME VALUE 'z' TO 'y'; ALTER TYPE e RENAME VALUE 'm' TO 'z'",
        "INSERT INTO t VALUES (4, 'z'), (5, 'y'), (6, 'a')",
    )
    assert ids(reader, tables="t WHERE (e = 'm')") == [3]
    assert ids(reader, tables="t WHERE (e = 'z')") == [2, 4]
    assert ids(reader, tables="t WHERE (e < 'z')") == [1, 3, 6]


def test_what_is_refused_runs_nothing_and_loses_nothing(db, reader):
    db.run(
        SETUP,
        """CREATE FUNCTION mine(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
           AS $$ BEGIN RAISE LOG 'user code ran'; RETURN true; END $$""",
        "CREATE FUNCTION same(int, int) RETURNS bool IMMUTABLE RETURN mine($1)",
        "CREATE OPERATOR === (FUNCTION = same, LEFTARG = int, RIGHTARG = int)",
        'CREATE COLLATION own FROM "C"; CREATE SEQUENCE s',
        "ALTER DOMAIN positive ADD CHECK (mine(VALUE))",
        ROWS,
    )
    logged = len(db.log())
    for where, word in NOT_ALLOWED.items():
        refused(reader, "0A000", word, "public.t", where, tables=f"t WHERE ({where})")
    for where, sqlstate in INVALID.items():
        assert refused(reader, sqlstate, tables=f"t WHERE ({where})").hint
    assert ids(reader, tables="t WHERE (size = 20)") == [2]
    assert "user code ran" not in db.log()[logged:]
    assert ids(reader) == [1, 2, 3, 4]


def test_user_code_is_refused_where_it_is_not_named(db, sql_reader):
    db.run(
        "CREATE TYPE e AS ENUM ('a'); CREATE COLLATION own FROM \"C\"",
        "CREATE FUNCTION rank_of(e) RETURNS int IMMUTABLE RETURN 1",
        "CREATE CAST (e AS int) WITH FUNCTION rank_of AS IMPLICIT",
        "CREATE DOMAIN d AS int",
        "CREATE TABLE t (id int, e e, name text COLLATE own, ds d[])",
        "INSERT INTO t VALUES (1, 'a', 'x', '{1}')",
    )
    refused(sql_reader, "0A000", "rank_of", "user-defined", tables="t WHERE (e + 1 = 2)")
    refused(sql_reader, "0A000", "collations", tables="t WHERE (name = 'x')")
    refused(sql_reader, "0A000", '"ds"', tables="t WHERE (ds = '{1}')")


def test_depth_and_length_are_limited_but_long_lists_work(db, reader):
    db.run("CREATE TABLE t (id int)", "INSERT INTO t VALUES (1), (-1)")
    for where in [
        "(" * 201 + "true" + ")" * 201,
        "NOT " * 202 + "true",
        "id" + " + 1" * 50_000 + " > 0",
        "id" + "::int" * 300 + " > 0",
    ]:
        error = refused(reader, "54001", "200", tables=f"t WHERE ({where})")
        assert len(error.text) < 1000
    refused(reader, "", '"tables"', "1 MB", tables="t" + " " * 2**20)
    for where in [
        "(" * 190 + "id > 0" + ")" * 190,
        "NOT " * 190 + "id > 0",
        f"id IN ({', '.join(map(str, range(20_000)))})",
        " OR ".join(f"id = {number}" for number in range(2_000)),
    ]:
        with case(where):
            assert ids(reader, tables=f"t WHERE ({where})") == [1]


def test_a_filter_that_fails_on_a_row_is_named(db, reader):
    db.run("CREATE TABLE t (id int)", "INSERT INTO t VALUES (1), (0), (2)")
    words = ["public.t", "10 / id > 5", "division by zero"]
    refused(reader, "22012", *words, tables="t WHERE (10 / id > 5)")
    assert ids(reader, tables="t WHERE (10 / NULLIF(id, 0) > 5)") == [1]


def test_a_filter_follows_the_tables_shape(db, reader):
    db.run(
        "CREATE TABLE t (first text, id int, n int)",
        "INSERT INTO t VALUES ('', 1, 5), ('', 2, 50)",
        "ALTER TABLE t DROP first, ALTER n TYPE numeric",
        "INSERT INTO t VALUES (3, 9.5), (4, 10.5)",
        "ALTER TABLE t DROP n, ADD n int8",
        "INSERT INTO t VALUES (5, 9), (6, 11)",
    )
    assert ids(reader, tables="t WHERE (n > 10)") == [2, 4, 6]
    db.run("ALTER TABLE t DROP n", "INSERT INTO t VALUES (7)")
    for missing_names in ("error", "ignore"):
        refused(reader, "42703", '"n"', tables="t WHERE (n > 10)", missing_names=missing_names)


@pytest.mark.since(18)
def test_a_virtual_column_is_computed_for_a_filter(db, reader):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) VIRTUAL)",
        "CREATE PUBLICATION p FOR TABLE t WHERE (twice > 2) WITH (publish = 'insert')",
        "INSERT INTO t VALUES (1), (2)",
        "DELETE FROM t",
    )
    insert = ("insert", "t", {"id": 2})
    assert sent(reader, tables="t WHERE (twice > 2)") == [insert, ("delete", "t", {"id": 2})]
    assert sent(reader, publications="p") == [insert]


@pytest.mark.database(two_phase=True)
def test_a_filter_does_not_wait_for_a_prepared_transactions_lock(db, reader):
    db.run(
        "CREATE TYPE e AS ENUM ('a', 'b'); CREATE TABLE t (id int, e e) PARTITION BY LIST (id)",
        "CREATE TABLE leaf PARTITION OF t DEFAULT",
        "CREATE PUBLICATION p FOR TABLE t WITH (publish_via_partition_root)",
        "BEGIN; INSERT INTO t VALUES (1, 'a'), (2, 'b'); LOCK t; PREPARE TRANSACTION 'held'",
    )
    reader.settings = {"lock_timeout": "5s"}
    rows = reader.new_rows(tables="t WHERE (e > 'a'), * EXCEPT (e)", publications="p")
    assert rows == [{"id": 2}]


@pytest.mark.since(15)
@pytest.mark.database(two_phase=True)
def test_a_publications_filter_does_not_wait_for_that_lock_either(db, reader):
    db.run(
        "CREATE TABLE t (id int); CREATE PUBLICATION p FOR TABLE t WHERE (id > 1)",
        "BEGIN; INSERT INTO t VALUES (1), (2); ALTER TABLE t ADD n int; PREPARE TRANSACTION 'held'",
    )
    reader.settings = {"lock_timeout": "5s"}
    assert reader.new_rows(publications="p") == [{"id": 2}]
