import json
import os
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from docs.pages import examples
from scripts.scratch import Server
from support import Connection, wait_until

READY = "the target is ready"
TOTALS = """SELECT (SELECT count(*) FROM pgbench_history), (SELECT sum(delta) FROM pgbench_history),
                   (SELECT sum(abalance) FROM pgbench_accounts), (SELECT count(*) FROM notes)"""
NOTE = "INSERT INTO notes DEFAULT VALUES RETURNING id"
LEFT = """SELECT slot_name FROM pg_replication_slots
          UNION ALL SELECT roname FROM pg_replication_origin
          UNION ALL SELECT nspname FROM pg_namespace WHERE nspname = 'walfeed_apply'"""


@pytest.fixture
def new_server(server):
    """PostgreSQL 18 for an old server on 14, if it has a plugin; otherwise the same version."""
    folder = Path(os.environ.get("WALFEED_POSTGRES_DIR", "/var/tmp/walfeed-postgres"))
    pg_config = folder / "18/bin/pg_config"
    builds = Path(os.environ["WALFEED_LIBRARY"]).resolve().parent.parent.parent
    library = builds / "pg18/debug/libwalfeed.so"
    is_upgrade = server.major == 14 and pg_config.exists() and library.exists()
    with Server(pg_config, library=library) if is_upgrade else Server() as new:
        yield new


def wait_until_gone(db, program):
    sessions = "SELECT FROM pg_stat_activity WHERE application_name = %s"
    wait_until(lambda: not db.rows(sessions, program), f"{program} is gone")


@contextmanager
def application(server, dsn):
    """pgbench, which has begun to write."""
    words = [server.program("pgbench"), "-n", "-c2", "-R100", "-T3600", dsn]
    history = "SELECT count(*) FROM pgbench_history"
    with closing(Connection(dsn)) as db:
        before = db.value(history)
        with subprocess.Popen(words, stdout=subprocess.DEVNULL) as pgbench:
            try:
                wait_until(lambda: db.value(history) > before + 20, "pgbench writes")
                yield
                assert pgbench.poll() is None
            finally:
                pgbench.kill()
        wait_until_gone(db, "pgbench")


@pytest.mark.since(14)
@examples(
    "docs/guides/moving.md",
    names="old='host",
    keys="check_options",
    schema="pg_dumpall",
    copy="--snapshot",
    verify="walfeed verify",
    cutover='cutover -d "$old"',
    reverse="origins=none",
    back='cutover -d "$new"',
    clean="DROP SCHEMA",
)
def test_moving_and_going_back_under_pgbench(user, server, make_db, new_server, example):
    # Not `shop`, whose clients `user` expects to be gone after each step.
    old, new_dsn = make_db(has_slot=False), new_server.dsn("shop")
    places = {"host=old.example.com dbname=shop": old.dsn, "new.example.com": new_server.folder}
    names = f"{example.names.use(places)}PATH={new_server.installation.bindir}:$PATH\n"

    def sh(block, replace=None):
        return user.sh(f"set -o pipefail\n{names}{block.use(replace)}").splitlines()

    user.create_role("clerk")
    server.run("pgbench", "--initialize", "--foreign-keys", old.name)
    old.run("CREATE TABLE notes (id serial PRIMARY KEY)", "GRANT SELECT ON notes TO clerk")

    with application(server, old.dsn):
        problems = user.sql(example.keys, old.name).splitlines()
        assert [line.split("|")[0] for line in problems] == ["public.pgbench_history"]
        sh(example.schema, {"new.example.com": new_server.folder})
        sh(example.copy)
    # `command` has it run on, where `user` would end it once it has caught up.
    with user.running(f"{names}command {example.copy.use()}"):
        is_read = "SELECT active FROM pg_replication_slots WHERE slot_name = 'move'"
        with application(server, old.dsn):
            wait_until(lambda: old.value(is_read), "the copy follows")
            assert old.value(NOTE) == 1
            assert [": equal, " in line for line in sh(example.verify)] == [True] * 5
        assert sh(example.cutover)[-1] == READY
    wait_until_gone(old, "walfeed")

    with closing(Connection(new_dsn)) as new:
        assert new.rows(TOTALS) == old.rows(TOTALS)
        sh(example.reverse)
        with application(new_server, new_dsn):
            assert new.value(NOTE) == 2
            new.run("ALTER TABLE notes ADD body text")
        assert sh(example.back)[-1] == READY
        assert old.rows(TOTALS) == new.rows(TOTALS)
        assert old.value(f"{NOTE} + length(coalesce(body, ''))") == 3

        for db in (old, new):
            wait_until_gone(db, "walfeed")
            db.run(example.clean.use())
            assert db.column(LEFT) == []


@examples(
    "docs/guides/verifying.md",
    create="CREATE TABLE orders",
    verify="DELETE FROM orders",
    line="public.orders: differs",
    as_json="--json",
    object='"status"',
    repair="--repair",
    cutover="walfeed cutover",
)
def test_verifying_repairing_and_cutting_over(user, example):
    def finds_a_difference(block, replace=None):
        return user.sh(f"{block.use(replace).rstrip()} && exit 1 || test $? = 3")

    user.create_databases("east")
    user.sql(example.create)
    # `user` adds this flag itself.
    example.line.assert_shows(finds_a_difference(example.verify, {" --until-caught-up": ""}))
    assert json.loads(finds_a_difference(example.as_json)) == json.loads(example.object.use())
    finds_a_difference(example.repair)
    first, *_, last = user.sh(example.cutover).splitlines()
    assert first == "public.orders: equal, 1000 rows"
    assert last == "the rows are equal; see above for what else differs"
