"""Whatever happens, the target ends equal to a query on the source.

$WALFEED_APPLY_SEEDS, such as 1,2,3, runs other seeds.
"""

import os
from random import Random

import pytest

from command.apply.applying import assert_verified, definition, prepare_source, table_names
from command.apply.random_workload import Workload, kill_and_restart
from scripts.scratch import Server
from support import Database

SEEDS = [int(seed) for seed in os.environ.get("WALFEED_APPLY_SEEDS", "1").split(",")]
VICTIMS = ["command"] * 6 + ["source", "target"] * 2


@pytest.fixture(scope="module")
def servers_to_kill():
    settings = {"autovacuum": "off", "logical_decoding_work_mem": "64kB"}
    with Server(settings=settings) as one, Server(settings=settings) as other:
        yield one, other


@pytest.fixture
def databases(servers_to_kill):
    source, target = map(Database, servers_to_kill)
    yield prepare_source(source), target
    source.drop()
    target.drop()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["exact", "upsert"])
def test_the_copy_survives_random_changes_and_kills(databases, make_apply, mode, seed):
    source, target = databases
    random = Random(f"{mode} {seed}")
    workload = Workload(source, random, full=mode == "exact")
    options = ["tables=* EXCEPT (secret) WHERE (region = 'east')", "ddl", f"filter-mode={mode}"]
    options += [f"streaming={random.random() < 0.5}"]
    apply = make_apply(source, target, "--snapshot", *(f"--option={each}" for each in options))

    def assert_equal():
        assert table_names(target) == table_names(source)
        for table in table_names(source):
            columns = [column for column in definition(source, table) if column[0] != "secret"]
            assert definition(target, table) == columns
            names = ", ".join(name for name, _ in columns)
            apply.assert_copied(table, columns=names, where="region = 'east'")

    def work():
        for _ in range(random.randint(1, 30)):
            workload.transaction()

    def is_streaming():
        return source.rows("SELECT FROM pg_stat_replication WHERE state <> 'startup'")

    # The first kill may come during the initial load.
    apply.start()
    for number, victim in enumerate(["command", *random.sample(VICTIMS, len(VICTIMS))]):
        work()
        if victim == "command":
            assert apply.kill(), apply.stderr()
            work()
            if number % 3 == 2:
                apply.run()
                assert_equal()
            apply.start()
        else:
            # Wait first: the command does not retry a server that it has never connected to.
            apply.wait_until(is_streaming, "it is connected")
            work()
            db = source if victim == "source" else target
            kill_and_restart(db.server)
            db.reconnect()
    work()
    assert apply.kill(), apply.stderr()
    apply.run()
    assert_equal()
    assert_verified(apply)
