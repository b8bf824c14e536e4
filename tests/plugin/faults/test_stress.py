"""Through crashes, kills and cancelled calls, every reader ends with what was committed.

The run is a series of rounds, each on new tables and each compared with the database. The
server crashes in the first half only, so that two backends live long enough to show a leak.

$WALFEED_STRESS_SECONDS makes it a long run, which rests for most of that time to leave the
machine usable. $WALFEED_STRESS_SEED fixes the choices, though not how far a reader lags.
"""

import os
import time
from collections import Counter
from contextlib import ExitStack
from random import Random

from plugin.faults.processes import MB, private_bytes
from plugin.faults.stress import SqlFollower, StreamFollower, SurvivingWriter
from plugin.streaming.steps import only
from plugin.streaming.test_stream_model import replay
from plugin.streaming.workload import COLUMNS

SECONDS = int(os.environ.get("WALFEED_STRESS_SECONDS", 0))
SEED = os.environ.get("WALFEED_STRESS_SEED", "1")
SHORT_ROUNDS = 2
STEPS_PER_ROUND = 150
REST_PER_SECOND_OF_WORK = 1.5
TOLERATED_GROWTH = 4 * MB


class Run:
    def __init__(self, db):
        self.db = db
        self.random = random = Random(SEED)
        self.counts = Counter()
        self.steady = StreamFollower(db, random, "steady")
        self.sql = SqlFollower(db, random, "polled", where="a % 3 <> 0")
        self.killed = [
            StreamFollower(db, random, "streamed", streaming=True, two_phase=True),
            StreamFollower(db, random, "filtered", where="a > 0", streaming=True),
        ]
        self.followers = [self.steady, self.sql, *self.killed]
        for follower in self.followers:
            follower.connect()

    def play_round(self, crashes):
        db, random, messages = self.db, self.random, []
        db.run(f"CREATE TABLE shared {COLUMNS}")
        self.writers = [SurvivingWriter(db, n, random, messages, True) for n in (1, 2, 3)]
        crash_step = random.randrange(STEPS_PER_ROUND) if crashes else None
        for step in range(STEPS_PER_ROUND):
            random.choice(self.writers).step()
            self._crash() if step == crash_step else self._disturb()
        for writer in self.writers:
            writer.finish()
            writer.close()
        tables = ["shared", *(writer.table for writer in self.writers)]
        for follower in self.followers:
            self._compare(follower, tables, messages)
        db.run(f"DROP TABLE {', '.join(tables)}", "VACUUM", "CHECKPOINT")
        self.counts["rounds"] += 1

    def _disturb(self):
        chance = self.random.random()
        if chance < 0.03:
            self.random.choice(self.killed).kill()
            self.counts["kills"] += 1
        elif chance < 0.13:
            self.counts["cancelled calls"] += self.sql.cancel_a_call()
        elif chance < 0.17:
            self.random.choice(self.followers).catch_up()
        elif chance < 0.5:
            self.random.choice([self.steady, *self.killed]).read_some()

    def _crash(self):
        self.db.flush_wal()  # Or a message outside any transaction might be lost.
        self.db.server.restart("immediate")
        self.db.reconnect()
        for writer in self.writers:
            writer.recover(self.db)
        for follower in self.followers:
            follower.disconnect()
            follower.connect()
        self.counts["crashes"] += 1

    def _compare(self, follower, tables, messages):
        follower.catch_up()
        committed, follower.consumer.committed = follower.consumer.committed, []
        assert not follower.consumer.prepared, follower.slot
        assert [event["text"] for event in only(committed, "message")] == messages, follower.slot
        replayed = replay(committed)
        for table in tables:
            rows = self.db.column(f"SELECT to_json({table}) FROM {table} WHERE {follower.where}")
            copy = replayed[table]
            assert sorted(copy) == sorted(row["a"] for row in rows), (follower.slot, table)
            for row in rows:  # One that is older than a column lacks it.
                assert {name: copy[row["a"]].get(name) for name in row} == row, follower.slot
            self.counts["rows compared"] += len(rows)


def rounds_of_one_half():
    if not SECONDS:
        yield from range(SHORT_ROUNDS)
    end = time.monotonic() + SECONDS / 2
    while (start := time.monotonic()) < end:
        yield
        time.sleep((time.monotonic() - start) * REST_PER_SECOND_OF_WORK)


def growth(sizes):
    """From the second quarter, when caches are warm, to the last. Peaks pass; a leak stays."""
    quarter = max(len(sizes) // 4, 1)
    return min(sizes[-quarter:]) - min(sizes[len(sizes) // 4 :][:quarter])


def test_no_row_is_lost_or_invented_and_memory_stays_flat(db):
    db.run(
        "CREATE EXTENSION walfeed",
        f"ALTER DATABASE {db.name} SET logical_decoding_work_mem = '64kB'",
    )
    db.drop_slot(db.slot)  # Unread, it would keep all the WAL.
    run = Run(db)
    sizes = {run.steady: [], run.sql: []}
    with ExitStack() as connected:
        for follower in run.followers:
            connected.callback(follower.disconnect)
        for _ in rounds_of_one_half():
            run.play_round(crashes=True)
        for _ in rounds_of_one_half():
            run.play_round(crashes=False)
            for follower, history in sizes.items():
                history.append(private_bytes(follower.pid))

    print(f"seed {SEED}: {dict(run.counts)}")
    print(f"events: {sum(follower.seen.total() for follower in run.followers)}")
    for follower, history in sizes.items():
        print(f"{follower.slot}, kB:", [size >> 10 for size in history[:: len(history) // 12 + 1]])
    assert all(run.counts[fault] for fault in ("crashes", "kills", "cancelled calls"))
    assert all(follower.seen["stream_abort"] for follower in run.killed)
    for follower, history in sizes.items():
        assert growth(history) < TOLERATED_GROWTH, follower.slot
