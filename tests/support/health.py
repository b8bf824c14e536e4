"""Reading the health of slots, and causing the faults that it should report."""

import threading
from contextlib import contextmanager

import psycopg2
from psycopg2.extras import LogicalReplicationConnection, NamedTupleCursor

from .waiting import wait_until


class Health:
    """The extension's view and function, and ways to put a slot in trouble."""

    def __init__(self, db):
        self.db = db

    def records(self, query, *parameters):
        with self.db.raw.cursor(cursor_factory=NamedTupleCursor) as cursor:
            cursor.execute(query, parameters)
            return cursor.fetchall()

    def slot(self, name=None):
        query = "SELECT * FROM walfeed.slot_health WHERE slot_name = %s"
        [row] = self.records(query, name or self.db.slot)
        return row

    def findings(self, watch="0", **limits):
        limits = {"watch": watch, **limits}
        arguments = ", ".join(f"{name} => %s" for name in limits)
        return self.records(f"SELECT * FROM walfeed.diagnose({arguments})", *limits.values())

    def codes(self, **limits):
        return [finding.code for finding in self.findings(**limits)]

    def only(self, code, **limits):
        """The finding with this code, which must be the only one."""
        findings = self.findings(**limits)
        assert [finding.code for finding in findings] == [code], findings
        return findings[0]

    def write_wal(self, kilobytes):
        """Writes WAL in another database, so that no reader is sent any of it."""
        filler = f"repeat('x', {kilobytes * 1024})"
        self.db.server.psql(f"SELECT pg_logical_emit_message(false, 'filler', {filler})")
        self.db.flush_wal()

    def fill_segments(self, count):
        for _ in range(count):
            self.db.flush_wal()
            self.db.run("SELECT pg_switch_wal()")
        self.db.flush_wal()

    def catch_up(self):
        """Confirm everything, past a checkpoint, so that restart_lsn follows if it can."""
        for _ in range(2):
            self.db.run("CHECKPOINT")
            self.db.rows("SELECT pg_replication_slot_advance(%s, 'FFFF/0')", self.db.slot)

    @contextmanager
    def wal_removed_by_hand(self):
        """Takes away a file that the slot has yet to read, and yields its name."""
        self.fill_segments(1)
        name = self.db.value("SELECT pg_walfile_name(pg_current_wal_lsn())")
        self.fill_segments(1)
        self.db.run("CHECKPOINT")
        file = self.db.server.datadir / "pg_wal" / name
        aside = file.rename(self.db.server.folder / name)
        try:
            yield name
        finally:
            aside.rename(file)

    @contextmanager
    def retrying_consumer(self):
        """Runs a consumer that reconnects whenever its stream fails. Yields its list of errors."""
        errors = []
        done = threading.Event()

        def attempt():
            connection = psycopg2.connect(
                self.db.dsn, connection_factory=LogicalReplicationConnection
            )
            try:
                cursor = connection.cursor()
                cursor.start_replication(self.db.slot)
                while not done.wait(0.002):
                    cursor.read_message()
            except psycopg2.Error as error:
                errors.append(str(error))
            finally:
                connection.close()

        def retry():
            while not done.wait(0.01):
                attempt()

        thread = threading.Thread(target=retry)
        thread.start()
        try:
            wait_until(lambda: errors, "the consumer has failed once")
            yield errors
        finally:
            done.set()
            thread.join()
            self.db.wait_for_release()
