"""Under random transactions and lost connections, a consumer ends with what was committed.

$WALFEED_SEEDS is the number of seeds to try. The seed fixes the statements and the reader's
choices; how far the walsender lags behind them is left to chance.
"""

import os
from collections import Counter, defaultdict
from random import Random

import pytest

from plugin.streaming.consumer import Consumer
from plugin.streaming.steps import only
from plugin.streaming.workload import COLUMNS, Writer
from support import Frame, ReplicationReader

SEEDS = range(int(os.environ.get("WALFEED_SEEDS", 1)))
CONNECTIONS = 8
READS_PER_CONNECTION = 5


def replay(changes):
    tables = defaultdict(dict)
    for event in only(changes, "insert", "update", "delete", "truncate"):
        if event["op"] == "truncate":
            for table in event["tables"]:
                tables[table["table"]].clear()
            continue
        rows = tables[event["table"]]
        old = rows.pop(event["key"]["a"]) if "key" in event else {}
        if new := event.get("new"):
            assert new["a"] not in rows, f"a repeated row: {event}"
            rows[new["a"]] = {**new, **{name: old[name] for name in event.get("unchanged", [])}}
    return tables


def assert_holds(db, table, replayed):
    """A row that is older than a column lacks it, and one may have a column since dropped."""
    rows = db.column(f"SELECT to_json({table}) FROM {table}")
    assert sorted(replayed) == sorted(row["a"] for row in rows), table
    for row in rows:
        assert {name: replayed[row["a"]].get(name) for name in row} == row, table


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("two_phase", [False, True], ids=["one-phase", "two-phase"])
@pytest.mark.parametrize("streaming", [False, True], ids=["spilled", "streamed"])
def test_the_consumer_ends_with_what_was_committed(db, streaming, two_phase, seed):
    random = Random(f"{seed} {streaming} {two_phase}")
    messages = []
    db.run(f"CREATE TABLE shared {COLUMNS}")
    writers = [Writer(db, number, random, messages, streaming) for number in (1, 2, 3)]
    tables = ["shared", *(writer.table for writer in writers)]
    reader = ReplicationReader(db, db.create_slot("model", two_phase=two_phase))
    consumer, seen = Consumer(relations=True), Counter()

    def connect():
        consumer.reconnect()
        selection = random.choice([{}, {"tables": ", ".join(tables), "messages": "p"}])
        selection["early_drop"] = random.random() < 0.75
        batch_bytes = random.choice([0, "2kB", "64kB"])
        return reader.stream(
            streaming=streaming, relations=True, batch_bytes=batch_bytes, **selection
        )

    def take(events):
        seen.update(event["op"] for event in events)
        consumer.take(events)

    def write():
        for _ in range(random.randrange(25)):
            random.choice(writers).step()

    for _ in range(CONNECTIONS):
        with connect() as stream:
            for _ in range(READS_PER_CONNECTION):
                write()
                take(stream.events())
                if random.random() < 0.5:
                    stream.confirm(consumer.position if consumer.streams else stream.position)
            # The reader dies somewhere in what follows, having confirmed none of it.
            write()
            db.flush_wal()
            for _ in range(random.choice([0, 3, 300])):
                if message := stream.cursor.read_message():
                    take(Frame(message.data_start, message.payload).events())
            if random.random() < 0.5:
                db.rows("SELECT pg_terminate_backend(%s)", stream.pid)
        write()
    for writer in writers:
        writer.finish()
    with connect() as stream:
        take(stream.events())

    assert consumer.is_idle()
    assert [event["text"] for event in only(consumer.committed, "message")] == messages
    replayed = replay(consumer.committed)
    for table in tables:
        assert_holds(db, table, replayed[table])
    assert bool(seen["stream_start"]) == bool(seen["stream_abort"]) == streaming, seen
    assert bool(seen["commit_prepared"] + seen["rollback_prepared"]) == two_phase, seen
