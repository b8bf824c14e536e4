"""Writers and readers that carry on through crashes, kills and cancelled calls."""

from collections import Counter
from contextlib import ExitStack, suppress

import psycopg2

from plugin.streaming.consumer import Consumer
from plugin.streaming.workload import Writer
from support import Frame, ReplicationReader, SqlReader
from support.database import format_lsn


class SurvivingWriter(Writer):
    def recover(self, db):
        """A crash rolls back an open transaction, and keeps a prepared one."""
        self.close()
        self._connection = db.connect()
        if not self._is_prepared:
            self._levels = []

    def close(self):
        self._connection.close()


class Follower:
    """A slot and its consumer. `where` is the part of each table that it should end with."""

    def __init__(self, db, random, slot, where=None, two_phase=False, **options):
        self.db = db
        self.random = random
        self.slot = db.create_slot(slot, two_phase=two_phase)
        self.where = where or "true"
        self.options = {"relations": True, **options}
        if where:
            tables = f"own_* WHERE ({where}), shared WHERE ({where})"
            self.options.update(tables=tables, messages="p")
        self.consumer = Consumer(relations=True)
        self.seen = Counter()

    def take(self, events):
        self.seen.update(event["op"] for event in events)
        self.consumer.take(events)


class StreamFollower(Follower):
    def connect(self):
        self.consumer.reconnect()
        self._open = ExitStack()
        batch_bytes = self.random.choice([0, "2kB", "64kB"])
        stream = ReplicationReader(self.db, self.slot).stream(
            batch_bytes=batch_bytes, early_drop=self.random.random() < 0.75, **self.options
        )
        self._stream = self._open.enter_context(stream)
        self.pid = self._stream.pid

    def disconnect(self):
        self._open.close()

    def read_some(self):
        """Stops anywhere, and confirms nothing."""
        for _ in range(self.random.choice([3, 100, 1000])):
            if not (message := self._stream.cursor.read_message()):
                break
            self.take(Frame(message.data_start, message.payload).events())

    def catch_up(self):
        self.take(self._stream.events())
        self._stream.confirm(self._stream.position)

    def kill(self):
        """Either end may be the one that goes."""
        self.read_some()
        if self.random.random() < 0.5:
            self.db.rows("SELECT pg_terminate_backend(%s)", self.pid)
        self.disconnect()
        self.connect()


class SqlFollower(Follower):
    """Peeks and then advances, since a cancelled `get_changes` may have consumed its rows."""

    def connect(self):
        self._reader = SqlReader(self.db, self.slot)
        self.pid = self._reader.connection.raw.get_backend_pid()

    def disconnect(self):
        self._reader.connection.close()

    def catch_up(self):
        end = self.db.flush_wal()
        self.consumer.reconnect()
        self.take(self._reader.events(peek=True, **self.options))
        self.db.rows("SELECT pg_replication_slot_advance(%s, %s)", self.slot, format_lsn(end))

    def cancel_a_call(self):
        """Whether the call was still running when its time ran out."""
        function = self.random.choice(
            [
                f"pg_logical_slot_peek_changes('{self.slot}', NULL, NULL, 'streaming', 'on', ",
                f"pg_logical_slot_peek_changes('{self.slot}', NULL, NULL, ",
                "walfeed.snapshot(",
            ]
        )
        self.db.flush_wal()
        connection = self._reader.connection
        connection.run(f"BEGIN; SET LOCAL statement_timeout = {self.random.randrange(1, 12)}")
        try:
            connection.rows(f"SELECT count(*) FROM {function}'tables', %s)", self.options["tables"])
        except psycopg2.errors.QueryCanceled:
            return True
        finally:
            while connection.raw.info.transaction_status:
                with suppress(psycopg2.errors.QueryCanceled):
                    connection.run("ROLLBACK")
        return False
