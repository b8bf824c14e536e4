"""How loads reach the target's tables."""

import re

import pytest

from command.apply.applying import prepare_source, primary_key
from command.loads.copies import INCREMENTAL, select, table_of
from scripts.scratch import Server
from support import Database


def state(copy, table):
    return copy.target.value("SELECT state FROM walfeed_apply.tables WHERE table_name = %s", table)


@pytest.mark.parametrize("flag", ["--snapshot", INCREMENTAL])
def test_a_reload_holds_up_neither_other_tables_nor_readers(source, applied, flag):
    source.run(table_of(6), table_of(0, "other"))
    applied.flags = [flag]
    applied.run()
    applied.target.run("INSERT INTO t VALUES (1)", "SET lock_timeout = '1ms'")
    old = select(applied.target, "TABLE t")
    # A reader that stays, and a transaction at the source that stays open.
    applied.target.connect().run("BEGIN", "TABLE t")
    source.connect().run("BEGIN", "INSERT INTO other VALUES (0)")
    source.run("ALTER TABLE t ALTER n TYPE int USING id")
    running = applied.start("--load-rate", 2)
    running.wait_until(applied.scanned, "a chunk is stored")
    source.run("UPDATE t SET id = 5 WHERE id = 60", "INSERT INTO other VALUES (1)")
    running.wait_until(lambda: applied.rows("other"), "the other table goes on")
    if flag == INCREMENTAL:
        assert state(applied, "t") == "loading" and len(applied.rows("t")) == 7
    else:
        assert state(applied, "t") == "stale" and applied.rows("t") == old
    running.wait_until(lambda: state(applied, "t") == "following", "the load ends")
    applied.assert_equal("t")
    assert not applied.target.rows("SELECT FROM pg_class WHERE relname ~ '^written_keys'")


def test_a_reload_that_a_stop_interrupts_starts_over_without_the_flag(source, applied):
    source.run(table_of(6))
    applied.flags = ["--snapshot"]
    applied.run()
    source.run("ALTER TABLE t ALTER n TYPE int USING id")
    applied.load_one_chunk(2)
    assert {row["n"] for row in applied.rows("t")} == {"0"}
    applied.run()
    applied.assert_equal("t")


def test_an_old_row_does_not_stand_in_the_way_of_a_new_one(source, applied):
    source.run(table_of(4), "UPDATE t SET n = id")
    applied.run()
    applied.target.run("CREATE UNIQUE INDEX ON t (n)")
    source.run("ALTER TABLE t ALTER n TYPE int USING 50 - n")
    applied.run("--chunk-rows", 1)
    applied.assert_equal("t")


@pytest.mark.parametrize("flag", ["--snapshot", INCREMENTAL])
def test_old_rows_that_cannot_take_the_new_columns(source, applied, flag):
    source.run(table_of(3))
    applied.flags = [flag]
    applied.run()
    source.run(
        "ALTER TABLE t ALTER body TYPE int USING length(body)",
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD number serial PRIMARY KEY",
    )
    applied.run("--chunk-rows", 1)
    applied.assert_equal("t")
    assert primary_key(applied.target, "t") == "PRIMARY KEY (number)"


def test_a_large_partitioned_target_loses_just_the_rows_that_the_source_lacks(source, applied):
    columns = "(id int PRIMARY KEY, pad char(900) DEFAULT '')"
    source.run(f"CREATE TABLE t {columns}", "INSERT INTO t SELECT generate_series(1, 3000, 2)")
    applied.target.run(
        f"CREATE TABLE t {columns} PARTITION BY HASH (id)",
        *(
            f"CREATE TABLE t{n} PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
            for n in (0, 1)
        ),
        "INSERT INTO t SELECT generate_series(1, 3000)",
    )
    applied.run()
    assert applied.target.value("SELECT count(*) FROM t") == 3000, "a first load keeps them"
    applied.run("--reload", "t")
    applied.assert_equal("t")


def test_a_reload_spares_the_rows_of_another_source(source, applied, make_db, make_copy):
    other = make_copy("apply", prepare_source(make_db()), applied.target)
    for copy, rows in [(applied, "id < 30"), (other, "id >= 30")]:
        copy.source.run(table_of(4))
        copy.options["tables"] = f"t WHERE ({rows})"
        copy.run()
    source.run("ALTER TABLE t ALTER n TYPE int USING 1")
    applied.run("--chunk-rows", 1)
    assert sorted((row["id"], row["n"]) for row in applied.rows("t")) == [
        ("10", "1"), ("20", "1"), ("30", "0"), ("40", "0"),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("key", "bounds", "is_by_bounds"),
    [
        ("LIST (k)", "FOR VALUES IN ('it''s', NULL)", True),
        ("RANGE (at)", "FOR VALUES FROM ('2026-01-01 00:00+05') TO (MAXVALUE)", True),
        ("RANGE (k)", "FOR VALUES FROM ('a') TO ('j')", False),
        ("HASH (id)", "FOR VALUES WITH (MODULUS 2, REMAINDER 0)", False),
    ],
)
def test_a_detached_partition(source, applied, key, bounds, is_by_bounds):
    other = "FOR VALUES WITH (MODULUS 2, REMAINDER 1)" if "HASH" in key else "DEFAULT"
    source.run(
        f"CREATE TABLE t (id int, k text, at timestamptz) PARTITION BY {key}",
        f"CREATE TABLE leaving PARTITION OF t {bounds}",
        f"CREATE TABLE staying PARTITION OF t {other}",
        """INSERT INTO t VALUES (1, 'it''s', '2025-12-31 19:00Z'), (2, NULL, NULL),
                                (3, 'z', '2025-12-31 18:59Z')""",
    )
    applied.flags, applied.options["tables"] = ["--snapshot"], "t"
    applied.run()
    source.run("ALTER TABLE t DETACH PARTITION leaving")
    assert source.rows("TABLE leaving") and source.rows("TABLE staying")
    assert ("reloading" not in applied.run()) == is_by_bounds
    applied.assert_equal("t", "TABLE t")


def test_a_lost_slot_is_replaced_and_every_table_loaded_again(source, applied):
    source.run(table_of(3))
    applied.run()
    source.drop_slot(applied.slot)
    source.run("DELETE FROM t WHERE id = 10")
    applied.run()
    applied.assert_equal("t")


def test_a_first_load_of_more_tables_than_the_target_has_locks(source, make_copy):
    count = 700
    for start in range(0, count, 100):
        source.run(*(f"CREATE TABLE t{n} (id text PRIMARY KEY)" for n in range(start, start + 100)))
    source.run(f"INSERT INTO t{count - 1} VALUES ('last')")
    settings = {"max_locks_per_transaction": "10", "max_connections": "10"}
    with Server(settings=settings) as server:
        copy = make_copy("apply", source, Database(server))
        copy.flags = ["--snapshot"]
        copy.run()
        copy.assert_equal(f"t{count - 1}")


@pytest.fixture
def copier(applied):
    """Uses a role for which the target's foreign keys fire. Gives a session that may hold locks."""
    target, role = applied.target, f"{applied.target.name}_copier"
    steps = ["create", "oid", "session_setup", "xact_setup"]
    functions = ", ".join(f"pg_replication_origin_{step}" for step in steps)
    target.run(
        f"CREATE ROLE {role} LOGIN",
        f"GRANT CREATE ON DATABASE {target.name} TO {role}",
        f"GRANT CREATE ON SCHEMA public TO {role}",
        f"GRANT EXECUTE ON FUNCTION {functions} TO {role}",
    )
    applied.target_dsn += f" user={role}"
    locker = target.connect()
    yield locker
    locker.close()
    applied.close()
    target.run(f"DROP OWNED BY {role} CASCADE", f"DROP ROLE {role}")


@pytest.mark.parametrize("flag", ["--snapshot", INCREMENTAL])
def test_a_reload_leaves_the_rows_that_refer_to_its_own(source, applied, copier, flag):
    source.run(table_of(4))
    applied.flags, target = [flag], applied.target
    applied.run()
    target.run("CREATE TABLE notes (id int REFERENCES t)")
    copier.run("BEGIN", "SELECT FROM t WHERE id = 20 FOR KEY SHARE")
    running = applied.start("--reload", "t", "--load-rate", 2)
    running.wait_until(applied.scanned, "a chunk is stored")
    target.run("SET lock_timeout = '1ms'", "INSERT INTO notes VALUES (10), (40)", "RESET ALL")
    running.wait_until(lambda: state(applied, "t") == "following", "the load ends")
    running.stop()
    copier.run("COMMIT")
    target.run("CREATE UNIQUE INDEX second ON t (left(body, 32), n)")
    assert "session_replication_role" in applied.fails("--reload", "t")
    assert target.column("TABLE notes") == [10, 40]


def test_a_detached_partition_is_not_loaded_into_its_parent(source, applied):
    # The target's partition has other bounds, so it is its owner's to detach.
    for db, start in ((source, 0), (applied.target, -5)):
        db.run(
            "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id)",
            f"CREATE TABLE low PARTITION OF t FOR VALUES FROM ({start}) TO (5)",
            "CREATE TABLE high PARTITION OF t FOR VALUES FROM (5) TO (9)",
        )
    source.run("INSERT INTO t VALUES (1), (6)")
    applied.run()
    source.run("ALTER TABLE t DETACH PARTITION low")
    applied.target.run(re.search("ALTER TABLE .*;", applied.fails())[0])
    applied.run("--reload", "t")
    applied.assert_equal("t", "TABLE t")
    applied.assert_equal("low")
