"""Nothing that an ordinary role can set, create or call gets it more than its grant."""

import pytest

from extension.calls import set_feed
from extension.readers.granting import SHARED, Analyst, new_rows
from support import raises_sqlstate

ROWS = "INSERT INTO people VALUES (1, 'Ada', 'hidden'), (-1, 'hidden', 'hidden')"
ADA = [{"id": 1, "name": "Ada"}]


def assert_denied(analyst, *words):
    for call in analyst.calls():
        with raises_sqlstate("42501", *words):
            call()


def assert_reads(analyst, expected):
    assert new_rows(analyst.peek()[0]) == new_rows(analyst.load()) == expected


def test_other_slots(db, analyst):
    analyst.grant()
    for slot in (db.slot, "absent", "../../global", ""):
        analyst.slot = slot
        assert_denied(analyst, "permission denied for slot")


def test_other_databases(analyst, make_db):
    analyst.grant()
    other = make_db()
    other.run("CREATE EXTENSION walfeed")
    there = Analyst(other, analyst.role)
    there.slot = analyst.slot
    assert_denied(there, "permission denied for slot")
    with raises_sqlstate("55000", "cannot be granted"):
        there.grant("ddl", "off")


def test_members_and_set_role(db, analyst, user):
    analyst.grant()
    db.run(ROWS)
    analyst.connection = user
    assert_denied(analyst)
    db.run(f"GRANT {analyst.role} TO {user.name}")
    assert_reads(analyst, ADA)
    db.run(f"REVOKE {analyst.role} FROM {user.name}")
    assert_denied(analyst)
    analyst.connection = db.connect()
    analyst.connection.run(f"SET ROLE {user.name}")
    assert_denied(analyst)


def test_a_function_reads_as_its_definer(analyst, user):
    analyst.grant()
    user.run(
        f"""CREATE FUNCTION trap() RETURNS bigint SECURITY DEFINER LANGUAGE sql
            AS $$SELECT count(*) FROM walfeed.peek('{analyst.slot}')$$"""
    )
    with raises_sqlstate("42501", "permission denied for slot"):
        analyst.connection.run("SELECT public.trap()")


def test_the_role_cannot_touch_a_grant(db, analyst):
    analyst.grant()
    for statement in (
        f"SELECT walfeed.grant_reader('{db.slot}', '{analyst.role}')",
        f"SELECT walfeed.revoke_reader('{analyst.slot}')",
        "UPDATE walfeed.grants SET options = '{}'",
        "TABLE walfeed.readers",
        "TABLE people",
        f"SELECT pg_logical_slot_peek_changes('{analyst.slot}', NULL, NULL)",
    ):
        with raises_sqlstate("42501"):
            analyst.connection.run(statement)
    assert analyst.connection.value("SELECT walfeed.slot_token(%s, 'mine')", db.slot) is None
    db.run(f"GRANT EXECUTE ON FUNCTION walfeed.grant_reader TO {analyst.role}")
    with raises_sqlstate("42501", "only a superuser"):
        analyst.grant(by=analyst.connection)


def test_the_right_to_restore_grants_nothing(db, analyst, user):
    analyst.grant()
    token = db.value("SELECT token FROM walfeed.grants")
    db.rows("SELECT walfeed.revoke_reader(%s)", analyst.slot)
    db.run(f"ALTER DATABASE {db.name} OWNER TO {user.name}")
    forge = "INSERT INTO walfeed.grants VALUES (%s, %s, '{}', 'C', %s::regrole, %s)"
    user.rows(forge, analyst.slot, analyst.role, analyst.role, token)
    assert_denied(analyst, "void")


def test_search_path_and_temporary_objects(db, analyst):
    analyst.grant("tables", "people (id, name) WHERE (lower(name) <> 'hidden')")
    db.run(ROWS, f"CREATE SCHEMA own AUTHORIZATION {analyst.role}")
    analyst.connection.run(
        "CREATE FUNCTION own.lower(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT 1 / 0'",
        "CREATE FUNCTION own.yes(text, text) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT true'",
        "CREATE OPERATOR own.<> (leftarg = text, rightarg = text, function = own.yes)",
        "CREATE TEMP TABLE people AS SELECT 7 AS id, 'own' AS name",
        f"CREATE TEMP TABLE grants AS SELECT '{analyst.slot}'::name AS slot, '{{}}' AS options",
        "CREATE DOMAIN pg_temp.text AS int",
        "SET search_path = pg_temp, own, pg_catalog",
    )
    assert_reads(analyst, ADA)


def test_session_settings(db, analyst, key_file):
    db.run(f"ALTER DATABASE {db.name} SET walfeed.mask_key_file = '{key_file}'")
    db.run("CREATE TABLE t (id int PRIMARY KEY, at timestamptz, raw bytea, cash money, f float8)")
    tables = "t (id, at, raw, cash, f) MASK (at hash, cash hash) WHERE (at > '01/02/2020 00:00')"
    analyst.grant("tables", tables, "values", "text", by=db.connect())
    db.run("INSERT INTO t VALUES (1, '2020-01-02 00:01Z', 'x', 1, 0.1 + 1e-16)")
    db.run("INSERT INTO t VALUES (2, '2020-01-01')")
    analyst.connection = analyst.connect()
    expected = new_rows(analyst.load())
    analyst.connection = analyst.connect()
    # Before the library is loaded, the server takes this for a placeholder.
    analyst.connection.run("SET walfeed.mask_key_file = 'PG_VERSION'")
    for setting in (
        "TimeZone = 'Etc/GMT-14'",
        "DateStyle = 'German, DMY'",
        "bytea_output = escape",
        "extra_float_digits = -10",
        "lc_monetary = 'POSIX'",
        "logical_decoding_work_mem = '64kB'",
        "row_security = off",
    ):
        analyst.connection.run(f"SET {setting}")
    assert len(expected) == 1
    assert_reads(analyst, expected)
    assert analyst.connection.value("SHOW lc_monetary") == "POSIX"


def test_row_security_neither_hides_nor_runs(db, analyst):
    analyst.grant()
    db.run(ROWS, "ALTER TABLE people ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    db.run("CREATE POLICY none ON people USING (1 / (id - 1) > 9)")
    assert_reads(analyst, ADA)


@pytest.mark.parametrize("isolation", ["REPEATABLE READ", "SERIALIZABLE"])
def test_an_old_snapshot_sees_the_latest_grant_and_feed(db, analyst, isolation):
    set_feed(db, "people (id, name, ssn)")
    analyst.grant("feed", "f", "strict", "on")
    analyst.connection.run(f"BEGIN ISOLATION LEVEL {isolation}", "SELECT 1")
    set_feed(db, SHARED[1])
    db.run(ROWS)
    assert_reads(analyst, ADA)
    analyst.grant("tables", "people (id) WHERE (id > 0)")
    assert_reads(analyst, [{"id": 1}])
    db.rows("SELECT walfeed.revoke_reader(%s)", analyst.slot)
    with raises_sqlstate("42501"):
        analyst.peek()


def test_a_grant_counts_from_its_commit(db, analyst):
    analyst.grant()
    db.run(ROWS)
    granter = db.connect()
    granter.run("BEGIN")
    analyst.grant("tables", "people", by=granter)
    assert_reads(analyst, ADA)
    granter.rows("SELECT walfeed.revoke_reader(%s)", analyst.slot)
    granter.run("ROLLBACK")
    assert_reads(analyst, ADA)
