"""Random changes to tables that a load finds hard, from several sessions at once."""

import itertools
import threading
import time
from contextlib import suppress
from random import Random

import psycopg2

from command.loads.copies import LARGE, table_of
from support import Connection

ROWS = 60
KEYS = 10 * ROWS + 10
TABLES = ["items", "secrets", "parts", "keyless"]
FILTERS = ["id % 3 <> 0", "id % 4 <> 0", "id > 100"]
FEED = "items WHERE ({}), secrets MASK (owner hash), parts, keyless"

SCHEMA = f"""
    {table_of(ROWS, "items")};
    {table_of(ROWS, "secrets", "int")};
    ALTER TABLE secrets ADD owner text DEFAULT chr(97 + (random() * 3)::int),
        ADD PRIMARY KEY (owner, id);
    {table_of(ROWS, "keyless", "int")};
    ALTER TABLE keyless REPLICA IDENTITY FULL;
    CREATE TABLE parts (id int PRIMARY KEY, n int DEFAULT 0, body text) PARTITION BY RANGE (id);
    ALTER TABLE parts ALTER body SET STORAGE EXTERNAL;
    CREATE TABLE part_0 PARTITION OF parts FOR VALUES FROM (0) TO (250);
    CREATE TABLE part_1 PARTITION OF parts FOR VALUES FROM (250) TO (500);
    CREATE TABLE part_2 PARTITION OF parts FOR VALUES FROM (500) TO (750);
    INSERT INTO parts TABLE items;
    INSERT INTO walfeed.feeds VALUES ('all', '{FEED.format(FILTERS[0])}')"""


def change(random):
    table, one, other = random.choice(TABLES), random.randrange(KEYS), random.randrange(KEYS)
    row = f"id = (SELECT min(id) FROM {table} WHERE id >= {one})"
    return random.choice(
        [
            f"INSERT INTO {table} (id, body) VALUES ({one}, {LARGE})",
            f"UPDATE {table} SET n = n + 1 WHERE {row}",
            f"UPDATE {table} SET n = n + 1 WHERE id BETWEEN {one} AND {one + 50}",
            f"UPDATE {table} SET body = {LARGE} WHERE {row}",
            f"UPDATE {table} SET id = {other} WHERE {row}",
            f"UPDATE {table} SET id = {other} WHERE {row}",
            f"DELETE FROM {table} WHERE {row}",
        ]
    )


def schema_change(random, number):
    table, part = random.choice(TABLES), random.randrange(3)
    bounds = f"FOR VALUES FROM ({250 * part}) TO ({250 * part + 250})"
    refill = f"SELECT i * 10, {LARGE} FROM generate_series(1, {ROWS}) i"
    flat, column = random.choice(["items", "secrets", "keyless"]), f"c{random.randrange(3)}"
    return random.choice(
        [
            f"ALTER TABLE {flat} ADD {column} int DEFAULT {number}",
            f"ALTER TABLE {flat} DROP {column}",
            f"ALTER TABLE {flat} RENAME {column} TO c{random.randrange(3)}",
            f"ALTER TABLE {table} ALTER n TYPE {random.choice(['int', 'bigint'])}",
            f"ALTER TABLE {table} ALTER n TYPE int USING n + 1",
            f"ALTER TABLE items ALTER id TYPE {random.choice(['int', 'bigint'])}",
            f"ALTER TABLE {flat} RENAME body TO b; ALTER TABLE {flat} RENAME b TO body",
            f"TRUNCATE {flat}; INSERT INTO {flat} (id, body) {refill}",
            f"TRUNCATE part_{part}",
            f"ALTER TABLE parts DETACH PARTITION part_{part}; UPDATE part_{part} SET n = n + 1",
            f"ALTER TABLE parts ATTACH PARTITION part_{part} {bounds}",
            f"ALTER TABLE parts ATTACH PARTITION part_{part} {bounds}",
            f"SELECT walfeed.request_reload('{table}')",
            f"SELECT walfeed.request_reload('{table}')",
            f"UPDATE walfeed.feeds SET tables = '{FEED.format(random.choice(FILTERS))}'",
        ]
    )


class Writers:
    """They go on through conflicts, and through crashes of the server."""

    def __init__(self, db, seed):
        self._dsn, self._done, self._numbers = db.dsn, threading.Event(), itertools.count()
        self.commits = 0
        steps = [self._write, self._write, self._write_and_hold, self._release, self._alter]
        self._threads = [
            threading.Thread(target=self._repeat, args=(step, Random(f"{seed} {index}")))
            for index, step in enumerate(steps)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        admin = Connection(self._dsn)
        for thread in self._threads:
            while thread.is_alive():
                self._release(admin, Random())
        admin.close()

    def _repeat(self, step, random):
        while not self._done.is_set():
            with suppress(psycopg2.OperationalError, psycopg2.InterfaceError):
                connection = Connection(self._dsn)
                connection.run("SET lock_timeout = '100ms'", "SET client_min_messages = error")
                while not self._done.is_set():
                    try:
                        step(connection, random)
                    except psycopg2.DatabaseError:
                        connection.run("ROLLBACK")
                connection.close()
            time.sleep(0.01)

    def _write(self, connection, random, commit="local"):
        commit = random.choice([commit, "off"])
        connection.run(f"BEGIN; SET LOCAL synchronous_commit = {commit}")
        for _ in range(random.randint(1, 3)):
            connection.run(change(random))
            time.sleep(random.random() / 200)
        connection.run("COMMIT")
        self.commits += 1

    def _write_and_hold(self, connection, random):
        """The synchronous standby does not exist, so a commit waits until it is cancelled."""
        self._write(connection, random, commit="on")
        time.sleep(random.random() / 10)

    def _release(self, connection, random):
        time.sleep(random.random() / 20)
        waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        connection.run(f"SELECT pg_cancel_backend(pid) {waiting}")

    def _alter(self, connection, random):
        time.sleep(random.random() / 5)
        connection.run(schema_change(random, next(self._numbers)))
