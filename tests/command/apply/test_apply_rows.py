"""Loading and following rows."""

import pytest

from command.apply.applying import LARGE, primary_key

TABLE = "CREATE TABLE t (id int PRIMARY KEY, note text)"


def test_a_snapshot_creates_and_loads_the_selection(source, target, make_apply):
    source.run(
        "CREATE SCHEMA shop; CREATE SCHEMA kinds",
        "CREATE TYPE kinds.state AS ENUM ('new', 'it''s paid')",
        "CREATE DOMAIN kinds.price AS numeric(8,2) CHECK (VALUE > 0)",
        """CREATE TABLE shop.orders (id int PRIMARY KEY, region text, secret text,
                                     states kinds.state[], price kinds.price)""",
        "CREATE TABLE shop.empty (id int); CREATE TABLE other (id int)",
        """INSERT INTO shop.orders SELECT g, (ARRAY['east', 'west'])[1 + g % 2], 's',
           '{new,"it''s paid"}', g FROM generate_series(1, 20000) g""",
    )
    tables = "tables=shop.empty, shop.orders EXCEPT (secret) WHERE (region = 'east')"
    apply = make_apply(source, target, "--snapshot", "-o", tables, "-o", "strict=off")
    assert apply.run() == ""
    apply.assert_copied("shop.orders", columns="id, region, states, price", where="region = 'east'")
    apply.assert_copied("shop.empty")
    assert primary_key(target, "shop.orders") == "PRIMARY KEY (id)"
    assert target.value("SELECT to_regclass('other')") is None


@pytest.mark.parametrize("identity", ["PRIMARY KEY", ""], ids=["key", "no key"])
def test_awkward_names_and_values_arrive_as_they_are(source, apply, identity):
    table = '"a ""b"";c"."d.e\'"'
    source.run(
        'CREATE SCHEMA "a ""b"";c"',
        "CREATE TYPE pair AS (a int, b text); CREATE TYPE span AS RANGE (subtype = float8)",
        "CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN some_mood AS mood",
        f"""CREATE TABLE {table} (n int, "x""; --" text, k0 char(3), v1 json, j jsonb, b bytea,
            f float8, m money, i interval, z timestamptz, a text[], p pair, s span, o point,
            bits bit(3), yes bool, mood some_mood DEFAULT 'ok', twice int
            GENERATED ALWAYS AS (n * 2) STORED {identity and ", PRIMARY KEY (n, mood)"})""",
        f"ALTER TABLE {table} REPLICA IDENTITY FULL",
    )
    fill = rf"""INSERT INTO {table} SELECT g, E'\\N\t"é\r\n\\.\n{{,}}', 'a', '{{"a":  1}}', 'null',
        '\x005c', 0.1 + g / 3.0, 1234.5, '-1 mon 2 sec', now(), '[0:2]={{NULL,"NULL",""}}',
        (1, 'a,"b')::pair, '[1.5,2)', '(1,2)', '101', true FROM generate_series(%s, %s) g"""
    source.rows(fill, 1, 3)
    apply.run()
    source.rows(fill, 4, 6)
    source.run(
        f"INSERT INTO {table} (n) VALUES (0)",
        f"""UPDATE {table} SET "x""; --" = 'NULL', j = NULL WHERE n % 2 = 0""",
        f"DELETE FROM {table} WHERE n = 5",
    )
    source.rows(fill, 7, 1000)
    assert apply.run() == ""
    apply.assert_copied(table)


def test_changes_to_the_same_rows_keep_their_order(source, apply):
    source.run(TABLE)
    apply.run()
    source.run(
        "INSERT INTO t SELECT g, 'a' FROM generate_series(1, 5) g",
        "UPDATE t SET note = 'b'; UPDATE t SET note = 'c' WHERE id < 3",
        "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 'again')",
        "UPDATE t SET note = 'and' WHERE id = 1; DELETE FROM t WHERE id = 5",
        "UPDATE t SET id = 9 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 3",
        "UPDATE t SET note = 'd' WHERE id = 2; INSERT INTO t VALUES (3, 'e')",
    )
    assert apply.run() == ""
    apply.assert_copied("t")
    source.run("UPDATE t SET note = 'f'; TRUNCATE t; INSERT INTO t VALUES (2, 'g')")
    apply.run()
    apply.assert_copied("t")


def test_a_table_without_a_key_keeps_its_duplicates(source, apply):
    source.run(
        "CREATE TABLE t (a numeric, b text); ALTER TABLE t REPLICA IDENTITY FULL",
        "INSERT INTO t VALUES (1.0, NULL), (1.00, NULL), (1.00, NULL), (1.00, NULL), (2, 'x')",
    )
    apply.run()
    source.run(
        "DELETE FROM t WHERE ctid = '(0,2)'",
        "UPDATE t SET b = 'y' WHERE ctid = '(0,3)'",
        "INSERT INTO t VALUES (2, 'x'); UPDATE t SET a = 3 WHERE a = 2",
    )
    apply.run()
    apply.assert_copied("t")


def test_a_change_that_names_no_row_stops_it_until_a_reload(source, apply):
    source.run("CREATE TABLE t (a int); INSERT INTO t VALUES (1)")
    apply.run()
    source.run("UPDATE t SET a = 2")
    assert "REPLICA IDENTITY FULL" in apply.fails()
    apply.run("--reload", "t")
    apply.assert_copied("t")


def test_large_values_are_left_alone_or_fetched(source, target, make_apply):
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY, region text, n int, body text)",
        f"INSERT INTO t VALUES (1, 'east', 0, {LARGE}), (2, 'west', 0, {LARGE})",
        f"INSERT INTO t VALUES (3, 'west', 0, {LARGE})",
    )
    options = ["-o", "tables=t WHERE (region = 'east')", "-o", "filter-mode=upsert"]
    apply = make_apply(source, target, "--snapshot", *options)
    apply.run()
    source.run("UPDATE t SET n = 1", "UPDATE t SET region = 'east' WHERE id = 2")
    assert apply.run() == ""
    apply.assert_copied("t", where="region = 'east'")
    # By the time its TOASTed value is fetched, the row has another key.
    source.run("UPDATE t SET region = 'east' WHERE id = 3", "UPDATE t SET id = 4 WHERE id = 3")
    assert "reloading" in apply.run()
    apply.assert_copied("t", where="region = 'east'")


def test_a_row_does_not_keep_a_value_fetched_from_its_successor(source, target, make_apply):
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY, body text)", f"INSERT INTO t VALUES (1, {LARGE})"
    )
    apply = make_apply(source, target, "--snapshot", "-o", "tables=t WHERE (id > 1)")
    apply.run()
    source.run("UPDATE t SET id = 2", "UPDATE t SET id = 3", "INSERT INTO t VALUES (2, 'other')")
    assert apply.run() == ""
    apply.assert_copied("t")


def test_a_fetch_does_not_bypass_a_mask(source, target, make_apply):
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY, card text)", f"INSERT INTO t VALUES (1, {LARGE})"
    )
    apply = make_apply(
        source, target, "--snapshot", "-o", "tables=t MASK (card last4) WHERE (id > 1)"
    )
    apply.run()
    source.run("UPDATE t SET id = 2")
    apply.run()
    apply.assert_copied("t", columns="id, '****' || right(card, 4) AS card")


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_value_is_fetched_through_the_mask_of_a_feed(source, target, make_apply, is_masked):
    source.run(
        "CREATE TABLE masks (id int PRIMARY KEY, card text)",
        f"INSERT INTO masks VALUES (1, {LARGE})",
    )
    mask = "MASK (card last4)" if is_masked else ""
    source.run(f"INSERT INTO walfeed.feeds VALUES ('f', 'masks {mask} WHERE (id > 1)')")
    apply = make_apply(source, target, "--snapshot", "-o", "feed=f")
    apply.run()
    source.run("UPDATE masks SET id = 2")
    assert "reloading" not in apply.run()
    card = "'****' || right(card, 4)" if is_masked else "card"
    apply.assert_copied("masks", columns=f"id, {card} AS card")


@pytest.mark.parametrize(
    ("local", "change", "named"),
    [
        ("INSERT INTO t VALUES (7, 'local')", "INSERT INTO t VALUES (7, 'b')", "(id)=(7)"),
        ("DELETE FROM t", "UPDATE t SET note = 'b' WHERE id = 1", "(id)=(1)"),
        ("DELETE FROM t", "DELETE FROM t WHERE id = 1", "(id)=(1)"),
        ("INSERT INTO t VALUES (7, 'local')", "UPDATE t SET id = 7 WHERE id = 1", "(id)=(7)"),
    ],
    ids=["insert", "update", "delete", "new key"],
)
def test_a_conflict_stops_it_at_that_transaction(source, target, apply, local, change, named):
    source.run(TABLE, "INSERT INTO t VALUES (1, 'a')")
    apply.run()
    target.run(local)
    source.run(
        "INSERT INTO t VALUES (100, 'before')",
        f"INSERT INTO t VALUES (101, 'with'); {change}",
        "INSERT INTO t VALUES (102, 'after')",
    )
    error = apply.fails()
    assert '"public.t"' in error and named in error and "commits at" in error
    assert target.column("SELECT note FROM t WHERE id >= 100") == ["before"]
    apply.run("--on-conflict", "upsert")
    apply.assert_copied("t")


def test_a_table_made_by_hand_keeps_its_own_columns_and_rules(source, target, apply):
    source.run(TABLE, "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    target.run(
        """CREATE TABLE t (mine text DEFAULT 'default', note varchar(3) UNIQUE,
                           id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY)"""
    )
    apply.run()
    target.run("UPDATE t SET mine = 'edited' WHERE id = 1")
    source.run(
        "UPDATE t SET note = 'x' WHERE id = 1; UPDATE t SET note = 'a' WHERE id = 2",
        "UPDATE t SET note = 'b' WHERE id = 1; INSERT INTO t VALUES (3, 'x')",
    )
    assert apply.run() == ""
    rows = [("edited", "b", 1), ("default", "a", 2), ("default", "x", 3)]
    assert target.rows("SELECT * FROM t ORDER BY id") == rows
    source.run("INSERT INTO t VALUES (4, 'too long')")
    assert "would be stored as" in apply.fails()


def test_a_trigger_that_is_enabled_sees_every_change_in_order(source, target, apply):
    source.run(TABLE, "CREATE TABLE u (id int PRIMARY KEY)")
    apply.run()
    target.run(
        "CREATE TABLE seen (n serial, what text)",
        """CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           INSERT INTO seen (what) SELECT TG_NAME || new.note || count(*) FROM u;
           RETURN new; END $$""",
        "CREATE TRIGGER off BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION see()",
        "CREATE TRIGGER t BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION see()",
        "ALTER TABLE t ENABLE REPLICA TRIGGER t",
    )
    source.run(
        "INSERT INTO t VALUES (1, 'a'); INSERT INTO u VALUES (1); INSERT INTO t VALUES (2, 'b')",
        "UPDATE t SET note = 'c' WHERE id = 1; UPDATE t SET note = 'd' WHERE id = 1",
    )
    apply.run()
    assert target.column("SELECT what FROM seen ORDER BY n") == ["ta0", "tb1", "tc1", "td1"]


def test_the_documented_privileges_are_enough(source, target, apply):
    role = f"copier_{target.name}"
    source.run(TABLE, "INSERT INTO t VALUES (1)")
    target.run(
        f"CREATE ROLE {role} LOGIN",
        f"GRANT CREATE ON DATABASE {target.name} TO {role}",
        f"GRANT CREATE ON SCHEMA public TO {role}",
    )
    apply.target_dsn += f" user={role}"
    assert "grant EXECUTE" in apply.fails()
    target.run(
        f"""GRANT EXECUTE ON FUNCTION pg_replication_origin_create, pg_replication_origin_oid,
            pg_replication_origin_session_setup, pg_replication_origin_xact_setup TO {role}"""
    )
    apply.run()
    source.run("ALTER TABLE t ALTER id TYPE bigint", "INSERT INTO t VALUES (2)")
    apply.run()
    apply.assert_copied("t")
    target.run(f"DROP OWNED BY {role}", f"DROP ROLE {role}")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-o", "values=json"], '"values" to be text'),
        (["-o", "max-value-bytes=1kB"], "whole values"),
        (["-o", "filter-mode=upsert", "--on-conflict", "error"], "cannot be used"),
    ],
)
def test_options_that_would_spoil_the_copy_are_refused(apply, arguments, words):
    assert words in apply.fails(*arguments)


def test_a_wrong_target_is_refused_before_a_slot_is_made(source, target, make_apply):
    assert "is the source" in make_apply(source, source, "--snapshot").fails()
    apply = make_apply(source, target, "--snapshot")
    apply.target_dsn = target.server.dsn("misspelt")
    assert "could not connect to the target" in apply.fails()
    assert source.rows("SELECT FROM pg_replication_slots WHERE slot_name LIKE '%_to_%'") == []
