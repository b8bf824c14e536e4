"""It removes no row that it should keep, and keeps none that it should remove."""

import copy

import pytest

from command.apply.applying import PlainDatabase, contents, follow_hint, restore_schema, table_names
from scripts.scratch import Server
from support import wait_until

TABLE = "CREATE TABLE t (id int PRIMARY KEY, note text)"
TABLES = "CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (id int PRIMARY KEY, a int)"
ROWS = "INSERT INTO a VALUES (1), (2); INSERT INTO b VALUES (1, 1), (2, 2)"
CASCADE = "ALTER TABLE b ADD FOREIGN KEY (a) REFERENCES a ON DELETE CASCADE"
TRIGGER = """CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN new.a = 0; RETURN new; END $$;
             CREATE TRIGGER spoil BEFORE INSERT ON b FOR EACH ROW EXECUTE FUNCTION spoil()"""


@pytest.fixture
def copier(target, apply):
    """The role of `apply` in the target, which cannot set session_replication_role."""
    role = f"copier_{target.name}"
    target.run(
        f"CREATE ROLE {role} LOGIN",
        f"GRANT CREATE ON DATABASE {target.name} TO {role}",
        f"GRANT CREATE ON SCHEMA public TO {role}",
        f"""GRANT EXECUTE ON FUNCTION pg_replication_origin_create, pg_replication_origin_oid,
            pg_replication_origin_session_setup, pg_replication_origin_xact_setup TO {role}""",
    )
    apply.target_dsn += f" user={role}"
    yield role
    target.run(f"DROP OWNED BY {role} CASCADE", f"DROP ROLE {role}")


def all_rows(db):
    return {table: contents(db, f"SELECT * FROM {table}") for table in table_names(db)}


def assert_refused_until_granted(apply, *flags):
    before = all_rows(apply.target)
    error = apply.fails(*flags)
    assert all_rows(apply.target) == before
    assert "session_replication_role" in follow_hint(apply.target, error)
    apply.run(*flags)
    apply.assert_copied("a", "b")


def test_a_reload_that_could_cascade_is_refused(source, target, apply, copier):
    source.run(TABLES, ROWS)
    apply.run()
    target.run(CASCADE, "UPDATE a SET n = 7")
    assert_refused_until_granted(apply, "--reload", "a")


@pytest.mark.parametrize("change", ["TRUNCATE a", "DELETE FROM a WHERE id = 1"])
def test_a_removal_that_would_cascade_is_refused(source, target, apply, copier, change):
    source.run(TABLES, ROWS)
    apply.run()
    target.run(CASCADE)
    source.run(change)
    assert_refused_until_granted(apply)


@pytest.mark.parametrize(
    "rule",
    [TRIGGER, "ALTER TABLE a ADD FOREIGN KEY (id) REFERENCES b"],
    ids=["trigger", "foreign key"],
)
def test_a_first_load_that_would_fire_triggers_is_refused(source, target, apply, copier, rule):
    source.run(TABLES, ROWS)
    target.run(f"SET ROLE {copier}", TABLES, rule, "RESET ROLE")
    assert_refused_until_granted(apply)


def test_a_missing_privilege_is_refused_before_the_first_row(source, target, apply, copier):
    source.run(TABLES, ROWS)
    target.run(TABLES, f"GRANT ALL ON a, b TO {copier}", f"REVOKE INSERT ON b FROM {copier}")
    error = apply.fails()
    # A row that was rolled back would have left a page.
    assert target.value("SELECT pg_relation_size('a')") == 0
    assert "GRANT" in follow_hint(target, error)
    apply.run()
    apply.assert_copied("a", "b")


@pytest.mark.parametrize("is_backlog", [True, False], ids=["backlog", "step by step"])
def test_a_table_that_was_attached_and_dropped_leaves_nothing(source, target, apply, is_backlog):
    source.run(
        "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id)",
        "CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10); INSERT INTO p VALUES (1)",
    )
    apply.run()
    for change in [
        "CREATE TABLE p2 (id int PRIMARY KEY); INSERT INTO p2 VALUES (11), (12)",
        "ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (10) TO (20)",
        "DROP TABLE p2",
    ]:
        source.run(change)
        if not is_backlog:
            apply.run()
            apply.assert_copied("p")
    apply.run()
    assert all_rows(target) == all_rows(source)


@pytest.mark.parametrize("initially", ["IMMEDIATE", "DEFERRED"])
@pytest.mark.parametrize("change", ["INSERT INTO t VALUES (7)", "UPDATE t SET id = 7"])
def test_a_duplicate_under_a_deferrable_key_is_a_conflict(source, target, apply, change, initially):
    source.run(TABLE, "INSERT INTO t VALUES (1)")
    target.run(f"CREATE TABLE t (id int PRIMARY KEY DEFERRABLE INITIALLY {initially}, note text)")
    apply.run()
    target.run("INSERT INTO t VALUES (7, 'local')")
    source.run(change)
    assert "is there twice" in apply.fails()
    assert target.column("SELECT id FROM t ORDER BY id") == [1, 7]
    target.run("DELETE FROM t WHERE id = 7")
    apply.run()
    apply.assert_copied("t")


@pytest.mark.parametrize("is_restored", [False, True], ids=["made", "restored"])
def test_a_deferrable_key_may_be_there_twice_in_passing(source, target, apply, is_restored):
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, note text)",
        "ALTER TABLE t REPLICA IDENTITY FULL",
        "INSERT INTO t SELECT g, g FROM generate_series(1, 5) g",
    )
    if is_restored:
        restore_schema(source, target)
    apply.run()
    source.run("UPDATE t SET id = id + 1")
    apply.run()
    apply.assert_copied("t")


def test_commits_stay_synchronous_when_the_targets_settings_change(source, make_apply):
    source.run(TABLE)
    with Server(settings={"wal_writer_delay": "10s", "autovacuum": "off"}) as server:
        target = PlainDatabase(server)
        apply = make_apply(source, target, "--snapshot")
        apply.run()
        apply.start()
        apply.wait_until_confirmed()
        target.run("ALTER SYSTEM SET synchronous_commit = off", "SELECT pg_reload_conf()")
        wait_until(lambda: server.psql("SHOW synchronous_commit") == "off", "it is reloaded")
        for number in range(3):
            source.run(f"INSERT INTO t VALUES ({number})")
            apply.wait_until_confirmed()
        apply.kill()
        target.close()
        server.restart("immediate")
        assert server.psql("SELECT count(*) FROM t") == "3"


@pytest.fixture
def successor(source, target, apply, make_apply):
    """The same copy under another slot's name, after changes that the target has not seen."""
    source.run(TABLE, "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    apply.run()
    source.run("DELETE FROM t WHERE id = 1; UPDATE t SET note = 'c'; INSERT INTO t VALUES (3)")
    renamed = copy.copy(source)
    renamed.name += "_again"  # The slot is named after it.
    return make_apply(renamed, target, "-o", "ddl=on")


@pytest.mark.parametrize("flag", ["--snapshot", "--snapshot=incremental"])
def test_a_slot_of_another_name_takes_over_from_a_lost_one(source, target, apply, successor, flag):
    source.drop_slot(apply.slot)
    successor.run(flag)
    successor.assert_copied("t")
    assert target.value("SELECT count(*) FROM walfeed_apply.sources") == 1
    source.run("TRUNCATE t; ALTER TABLE t DROP note; INSERT INTO t VALUES (4)")
    successor.run(flag)
    successor.assert_copied("t")


def test_a_lost_slot_is_not_replaced_without_a_load(source, target, apply, successor):
    source.drop_slot(apply.slot)
    before = all_rows(target)
    assert "upsert" not in successor.fails("--create")
    assert all_rows(target) == before


@pytest.mark.parametrize("flag", ["--snapshot", "--snapshot=incremental"])
def test_a_slot_that_still_exists_is_not_replaced(target, apply, successor, flag):
    before = all_rows(target)
    assert "upsert" not in successor.fails(flag)
    assert all_rows(target) == before
    apply.run()
    apply.assert_copied("t")
