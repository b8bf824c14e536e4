"""Fixtures that look at the slots, and that bring about what can go wrong with them."""

import subprocess
import threading
from contextlib import contextmanager

import psycopg2
import pytest
from psycopg2.extras import LogicalReplicationConnection, NamedTupleCursor

from support import wait_until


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
        """In another database, so that no reader is sent any of it."""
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
        """One that connects again whenever its stream fails; yields the errors so far."""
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


@pytest.fixture
def trouble(db, alter_system):
    """A healthy server, so one that limits retention, without the extension."""
    alter_system("max_slot_wal_keep_size = '10GB'")
    return Health(db)


@pytest.fixture
def health(trouble):
    """The same with the extension."""
    trouble.db.run("CREATE EXTENSION walfeed")
    return trouble


@pytest.fixture
def allow_list(db):
    if not db.rows("SELECT FROM pg_settings WHERE name = 'output_plugin_libraries'"):
        pytest.skip("needs a server with output_plugin_libraries")


@pytest.fixture
def plain_role(db):
    """The name of a role that can log in and has no other privilege."""
    name = f"{db.name}_plain"
    db.run(f"CREATE ROLE {name} LOGIN")
    yield name
    db.run("RESET ROLE", f"DROP OWNED BY {name}", f"DROP ROLE {name}")


@pytest.fixture
def run_walfeed(walfeed_command):
    """Runs the command to its end, against a database of a scratch server."""

    def run(server, *arguments, database="postgres"):
        done = subprocess.run(
            [walfeed_command, *arguments],
            env=server.environment(database),
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        assert "panicked" not in done.stderr
        return done

    return run
