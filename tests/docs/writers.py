"""Sessions that keep changing a table `orders`, and the copy that its events give."""

import itertools
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from support import wait_until

SEED = int(os.environ.get("WALFEED_SEED", "1"))
TABLE = "CREATE TABLE orders (id int PRIMARY KEY, note text)"
_SESSIONS = 2


class Writers:
    """Each commit adds a row with a positive id. No later change touches it and hides its loss."""

    def __init__(self):
        self.commits = [0] * _SESSIONS
        self.goal = 0
        self.must_stop = threading.Event()

    def wait_for(self, count):
        self.goal = sum(self.commits) + count
        wait_until(lambda: sum(self.commits) >= self.goal, f"{count} more have committed")

    def write(self, connection, session):
        chance = random.Random(f"{SEED} {session}")
        # The sessions have rows of their own, so they never deadlock.
        for row in itertools.count(session + 1, _SESSIONS):
            updated, deleted = chance.choices(range(-row, 0, _SESSIONS), k=2)
            note = f"repeat('é', {chance.randrange(300)})"
            connection.run("BEGIN", f"INSERT INTO orders VALUES ({row}, {note}), ({-row}, '')")
            # At full speed throughout, a slow machine would have ever more to catch up with.
            longest_pause = 0.005 if sum(self.commits) < self.goal else 0.1
            if self.must_stop.wait(chance.random() * longest_pause):
                return connection.run("COMMIT")
            connection.run(f"UPDATE orders SET note = 'by {row}' WHERE id = {updated}")
            connection.run(f"DELETE FROM orders WHERE id = {deleted}")
            is_kept = chance.random() < 0.9
            connection.run("COMMIT" if is_kept else "ROLLBACK")
            self.commits[session] += is_kept


@contextmanager
def writing(db):
    writers = Writers()
    with ThreadPoolExecutor(_SESSIONS) as pool:
        sessions = [pool.submit(writers.write, db.connect(), each) for each in range(_SESSIONS)]
        try:
            yield writers
        finally:
            writers.must_stop.set()
    for session in sessions:
        session.result()


def table(db):
    return dict(db.rows("SELECT id, note FROM orders"))


def replay(events):
    rows = {}
    for event in events:
        if event["op"] == "snapshot_begin":
            rows.clear()
        elif event["op"] == "delete":
            rows.pop(event["key"]["id"], None)
        elif "new" in event:
            rows[event["new"]["id"]] = event["new"]["note"]
    return rows
