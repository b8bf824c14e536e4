"""The copy follows the migrations of Rails, Django and Prisma, and stops only as documented.

$WALFEED_APPLY_SEEDS, such as 5,6,7, runs other seeds.
"""

import os
import re
import time
from random import Random

import pytest

from command.apply.applying import contents, definition, restore_schema, table_names
from command.apply.migrations import Migrations, partitions, writing
from command.apply.random_workload import kill_and_restart
from support import wait_until

SEEDS = [int(seed) for seed in os.environ.get("WALFEED_APPLY_SEEDS", "1,2").split(",")]
ROUNDS = 8
ERROR = "walfeed: error: "
CREATE_EXTENSION = r'CREATE EXTENSION (IF NOT EXISTS )?[\w"]+(( WITH)? SCHEMA [\w"]+)?( CASCADE)?'


def cure(apply, error, restored):
    """Does what the documented stop asks for, and returns the flags for the next run."""
    view = re.search(r"view (\S+) depends on", error)
    if view and re.search("could not (alter table|follow)", error):
        apply.target.run(f"DROP VIEW {view[1]}")
        return []
    if "is not in the target" in error and (statement := re.search(CREATE_EXTENSION, error)):
        apply.target.run(statement[0])
        return []
    named = re.search(r'table "public\.(\w+)"', error)
    assert named, f"an undocumented stop: {error}"
    table = f'public."{named[1]}"'
    if "does not say which row it is for" in error and named[1].startswith("links"):
        apply.source.run(f"ALTER TABLE {table} REPLICA IDENTITY FULL")
    else:
        is_restored = "violates" in error and any(name in error for name in restored)
        assert is_restored, f"an undocumented stop: {error}"
    return ["--reload", table]


def catch_up(apply, migrations, flags=()):
    flags, errors = list(flags), []
    while (result := apply.attempt(*flags)).returncode != 0:
        assert result.returncode == 1, result.stderr
        error = result.stderr.partition(ERROR)[2]
        assert error not in errors, f"the cure did not help: {error}"
        errors.append(error)
        migrations.history.append(f"/* {error.strip()} */")
        flags += cure(apply, error, migrations.restored)


def describe(db, with_partitions):
    """What plain SQL sees of each table, whatever the order of its columns."""
    details = """
        SELECT attname, format_type(nullif(typbasetype, 0), typtypmod),
            ARRAY(SELECT enumlabel::text FROM pg_enum
                  WHERE enumtypid = t.oid ORDER BY enumsortorder)
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        WHERE attrelid = %s::regclass AND typtype IN ('d', 'e') ORDER BY 1"""
    found = {}
    for table in table_names(db) + (partitions(db) if with_partitions else []):
        columns = sorted(definition(db, table))
        names = ", ".join(name for name, _ in columns)
        found[table, "columns"] = columns
        found[table, "types"] = db.rows(details, table)
        found[table, "rows"] = contents(db, f"SELECT {names} FROM {table}")[1]
    return found


def migrate_among_kills(apply, migrations, random):
    source, target = apply.source, apply.target
    plan, crash = migrations.plan(), random.randrange(ROUNDS)

    def is_streaming():
        query = """SELECT FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid
                   WHERE slot_name = %s AND state <> 'startup'"""
        return source.rows(query, apply.slot)

    for number in range(ROUNDS):
        source.wait_for_release(apply.slot)
        apply.start()
        offset = len(apply.stderr())
        batch = plan[number::ROUNDS]
        lead = random.randint(1, len(batch))
        for migration in batch[:lead]:
            migrations.run(migration)
            time.sleep(random.random() * 0.2)  # So that rows of each shape are written.
        if number == crash:
            # Wait first: the command does not retry a server that it has never connected to.
            wait_until(lambda at=offset: is_streaming() or ERROR in apply.stderr()[at:], "it runs")
            kill_and_restart(target.server)
            target.reconnect()
            migrations.history.append("-- The target's server is killed.")
            time.sleep(random.random())
        was_running = apply.kill()
        migrations.history.append("-- The command is killed.")
        if not was_running:
            error = apply.wait_until_failed()[offset:].partition(ERROR)[2]
            migrations.history.append(f"/* {error.strip()} */")
            catch_up(apply, migrations, cure(apply, error, migrations.restored))
        # The rest become a backlog: the source's catalog is ahead of what is applied.
        for migration in batch[lead:]:
            migrations.run(migration)
            time.sleep(random.random() * 0.1)


@pytest.mark.since(14)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("maker", ["apply", "pg_dump"])
def test_the_copy_follows_random_migrations(source, make_target, make_apply, maker, seed):
    random, target, is_dumped = Random(f"{maker} {seed}"), make_target(), maker == "pg_dump"
    migrations = Migrations(source, random)
    if is_dumped:
        restore_schema(source, target)
    apply = make_apply(source, target, "--snapshot", "-o", "ddl=on")
    try:
        with writing(source, Random(random.random())):
            apply.run()
            migrations.history.append("-- The first load is done.")
            migrate_among_kills(apply, migrations, random)
        catch_up(apply, migrations)
    finally:
        print(*migrations.history, sep="\n")  # pytest shows it on failure.

    expected = describe(source, is_dumped)
    assert describe(target, is_dumped) == expected
    verified = apply.verify()
    assert verified.returncode == 0, verified.stdout + verified.stderr

    table = random.choice([table for table in table_names(source) if expected[table, "rows"]])
    one_row = f"(tableoid, ctid) = (SELECT tableoid, ctid FROM {table} LIMIT 1)"
    target.run(f"UPDATE {table} SET note = 'changed' WHERE {one_row}")
    assert describe(target, is_dumped) != expected
    verified = apply.verify()
    assert verified.returncode == 3, verified.stdout + verified.stderr
