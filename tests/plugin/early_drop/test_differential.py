"""Under a random history, readers that drop early commit the same events as one that does not.

$WALFEED_SEEDS is the number of seeds to try, from $WALFEED_SEED on. A seed fixes the statements and
the readers' choices; how far a walsender lags behind them is left to chance.
"""

import json
import os
from contextlib import ExitStack
from random import Random

import pytest

from plugin.early_drop.comparing import WAL2JSON, measured, plugin_for, start_here
from plugin.early_drop.history import History
from plugin.filtering.checks import case
from plugin.streaming.consumer import Consumer
from support import ReplicationReader, SqlReader

FIRST_SEED = int(os.environ.get("WALFEED_SEED", 1))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("WALFEED_SEEDS", 1)))
STEPS = 400
SELECTIONS = [
    {"tables": "*.in_*, root_a"},
    {"exclude_tables": "out_*.*, root_b", "partitions": "leaf"},
    {"publications": "p"},
    {"feed": "f"},
    # The column comes and goes.
    {"tables": "*.in_* WHERE (extra > 0), root_a (id)", "on_table_error": "resync"},
    {**WAL2JSON, "feed": "f"},
    {**WAL2JSON, "add_tables": "*.*", "filter_tables": "public.root_b", "tables": "*.in_*, root_*"},
]


class Follower:
    """Reads while the history is made, and starts again now and then from an earlier position."""

    def __init__(self, db, random, slot, selection, streaming):
        self.db, self.random = db, random
        self.is_native = plugin_for(selection) == "walfeed"
        self.options = {**selection, "streaming": streaming} if self.is_native else selection
        two_phase = self.is_native and random.random() < 0.5
        self.sends_early = two_phase or (self.is_native and streaming)
        db.create_slot(slot, plugin_for(selection), two_phase)
        self.sql, self.walsender = SqlReader(db, slot), ReplicationReader(db, slot)
        self.consumer = Consumer() if self.is_native else Wal2jsonConsumer()
        self.connection, self.stream = ExitStack(), None
        self.positions = []

    def read(self):
        if self.stream is None:
            self.consumer.reconnect()
            memory = {"logical_decoding_work_mem": self.random.choice(["64kB", "256kB", "64MB"])}
            self.sql.settings = self.walsender.settings = memory
            if self.random.random() < 0.3:
                return self.take(self.sql.frames(**self.options))
            self.stream = self.connection.enter_context(self.walsender.stream(**self.options))
            self.positions = []
        self.take(self.stream.frames())
        self.positions.append(self.stream.position)
        if self.random.random() < 0.4:
            self.stream.confirm(self.random.choice(self.positions))
            self.disconnect()

    def take(self, frames):
        if self.is_native:
            frames = [json.loads(frame.payload) for frame in frames]
        self.consumer.take(frames)

    def disconnect(self):
        self.connection.close()
        self.stream = None


class Wal2jsonConsumer:
    def __init__(self):
        self.committed, self.position = [], 0

    def reconnect(self):
        self.pending = []

    def take(self, frames):
        for frame in frames:
            self.pending.append(json.loads(frame.payload))
            if self.pending[-1]["action"] == "C":
                if frame.lsn > self.position:
                    self.committed += self.pending
                    self.position = frame.lsn
                self.pending = []


def comparable(events, sends_early):
    """What was sent before an edit of the feed committed gets no `resync`, as feeds.md says."""
    return [
        {name: value for name, value in event.items() if name not in ("xid", "subxid")}
        for event in events
        if not (sends_early and event.get("op") == "resync")
    ]


def assert_same(events, expected):
    """Names the first difference: pytest takes minutes to compare such lists."""
    for at, (event, other) in enumerate(zip([*events, None], [*expected, None], strict=False)):
        if event != other:
            pytest.fail(f"event {at} of {len(expected)}:\n{event!s:.300}\n{other!s:.300}")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("streaming", [False, True], ids=["spilled", "streamed"])
def test_the_committed_events_are_the_same(db, streaming, seed):
    random = Random(f"{seed} {streaming}")
    history = History(db, random, streaming)
    start_here(db)
    followers = [
        Follower(db, Random(f"{seed} {streaming} {number}"), f"f{number}", selection, streaming)
        for number, selection in enumerate(SELECTIONS)
    ]
    with ExitStack() as connected:
        for follower in followers:
            connected.callback(follower.disconnect)
        for _ in range(STEPS):
            history.step()
            if random.random() < 0.01:
                db.run("CHECKPOINT")  # It lets a slot's restart position move.
            if random.random() < 0.08:
                random.choice(followers).read()
        history.finish()
        for follower in followers:
            follower.read()

    reader, compared, kept, whole = SqlReader(db), 0, 0, 0
    reader.settings["logical_decoding_work_mem"] = "1GB"
    for selection, follower in zip(SELECTIONS, followers, strict=True):
        with case(selection):
            (on, cost), (off, control) = measured(
                reader, selection, {**selection, "early_drop": False}
            )
            assert_same(on.events, off.events)
            expected = Consumer().take(off.events).committed if follower.is_native else off.events
            both = [follower.consumer.committed, expected]
            assert_same(*(comparable(events, follower.sends_early) for events in both))
            compared += len(on.events) + len(expected)
            kept, whole = kept + cost.replayed, whole + control.replayed
    print(f"seed {seed}: {compared} events, {1 - kept / whole:.0%} dropped, {dict(history.counts)}")
    assert compared > 1000
    assert kept < whole * 0.85
