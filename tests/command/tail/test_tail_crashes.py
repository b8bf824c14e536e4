"""Killing the command and the server under pgbench.

$WALFEED_CRASH_ROUNDS is the number of kills, with a restart of the server for each ten, and
$WALFEED_CRASH_SEED chooses when they come.
"""

import os
import random
import subprocess
import time

import pytest

from support import parse_lsn
from support.tailing import ids, read_files, transactions

ROUNDS = int(os.environ.get("WALFEED_CRASH_ROUNDS", "10"))
SEED = int(os.environ.get("WALFEED_CRASH_SEED", "1"))

# Mostly small transactions, some large enough to be streamed, some prepared and some rolled back.
SCRIPT = r"""
\set rows case when random(1, 25) = 1 then 150 else random(1, 4) end
\set ending random(1, 10)
BEGIN;
INSERT INTO log (note) SELECT repeat('x', 400) FROM generate_series(1, :rows);
\if :ending = 1
  ROLLBACK;
\elif :ending = 2
  SELECT pg_current_xact_id() AS xid \gset
  PREPARE TRANSACTION 'g:xid';
  \sleep 20 ms
  COMMIT PREPARED 'g:xid';
\else
  COMMIT;
\endif
"""


def commit_orphans(db):
    """The prepared transactions whose clients went with the server."""
    query = "SELECT gid FROM pg_prepared_xacts WHERE prepared < pg_postmaster_start_time()"
    for gid in db.column(query):
        db.rows("COMMIT PREPARED %s", gid)


def run_under_crashes(db, tail, folder, flags):
    """Returns the ids of each committed transaction, as the table has them in the end."""
    columns = "id serial PRIMARY KEY, xid xid8 DEFAULT pg_current_xact_id(), note text"
    db.run(f"CREATE TABLE log ({columns})")
    (folder / "script").write_text(SCRIPT)
    pgbench = [
        db.server.program("pgbench"),
        "-n",
        "-c3",
        "-R150",
        "-T3600",
        "-f",
        folder / "script",
    ]
    chance = random.Random(SEED)
    tail.dsn += " options=-clogical_decoding_work_mem=64kB"

    def start_load():
        seed = f"--random-seed={chance.randrange(1000)}"
        return subprocess.Popen([*pgbench, seed, db.dsn], stderr=subprocess.DEVNULL)

    load = start_load()
    try:
        for number in range(ROUNDS):
            running = tail.start(*flags)
            if number % 10 == 5:
                before = db.confirmed_lsn()
                running.wait_until(lambda at=before: db.confirmed_lsn() > at, "it confirms")
                db.server.restart("immediate")
                db.reconnect()
                load.wait()
                load = start_load()
                running.wait_until(lambda r=running: "connected again" in r.stderr(), "it is back")
            time.sleep(chance.uniform(0, 0.4))  # Kill it at a random moment.
            assert running.process.poll() is None, running.stderr()
            running.kill()
            # Prepared transactions that the crash left behind hold the slot back until then.
            if number % 10 == 7:
                commit_orphans(db)
    finally:
        load.kill()
        load.wait()
    db.server.restart()  # So that no client is still committing.
    db.reconnect()
    commit_orphans(db)
    tail.run(*flags)
    committed = db.column("SELECT array_agg(id ORDER BY id) FROM log GROUP BY xid")
    assert committed
    return committed


@pytest.mark.timeout(180 + 3 * ROUNDS)
@pytest.mark.parametrize("before_commit", [False, True], ids=["at commit", "streamed and prepared"])
def test_the_file_holds_every_transaction_once(db, tail, path, tmp_path, before_commit):
    tail.slot = db.slot = db.create_slot(f"{db.slot}_crashes", two_phase=before_commit)
    flags = ("--file", path, "--rotate-size=200kB", "-o", f"streaming={before_commit}")
    committed = run_under_crashes(db, tail, tmp_path, flags)
    events = read_files(path)
    assert sorted(ids(each) for each in transactions(events)) == sorted(committed)
    ends = [parse_lsn(event["end_lsn"]) for event in events if event["op"] == "commit"]
    assert ends == sorted(ends)


@pytest.mark.timeout(180 + 3 * ROUNDS)
@pytest.mark.parametrize("before_commit", [False, True], ids=["at commit", "streamed and prepared"])
@pytest.mark.parametrize("is_exact", [False, True], ids=["at least once", "exactly once"])
def test_kafka_holds_every_transaction(db, tail, kafka, tmp_path, before_commit, is_exact):
    tail.slot = db.slot = db.create_slot(f"{db.slot}_crashes", two_phase=before_commit)
    flags = (*kafka.flags, "-o", "tables=log (id)", "-o", f"streaming={before_commit}")
    flags += ("--exactly-once",) * is_exact
    committed = run_under_crashes(db, tail, tmp_path, flags)
    found = {}
    for record in (records := kafka.read("public.log")):
        rows = found.setdefault(record.value["commit_lsn"], {})
        assert rows.setdefault(record.value["seq"], record.key["id"]) == record.key["id"]
    assert sorted(sorted(rows.values()) for rows in found.values()) == sorted(committed)
    assert not is_exact or len(records) == sum(map(len, committed))
