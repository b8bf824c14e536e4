"""Connections, and a database with a slot that lasts for one test."""

import itertools

import psycopg2

from .waiting import wait_until

_numbers = itertools.count(1)


def parse_lsn(text):
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def format_lsn(lsn):
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


class Connection:
    """An ordinary connection in autocommit mode; BEGIN and COMMIT work as in psql."""

    def __init__(self, dsn):
        self.raw = psycopg2.connect(dsn, client_encoding="UTF8")
        self.raw.autocommit = True

    def run(self, *statements):
        """Send each argument by itself, so each is one transaction."""
        with self.raw.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)

    def rows(self, query, *parameters):
        """The result as a list of tuples; None for a statement that has no result."""
        with self.raw.cursor() as cursor:
            cursor.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description is not None else None

    def column(self, query, *parameters):
        return [value for (value,) in self.rows(query, *parameters)]

    def value(self, query, *parameters):
        [value] = self.column(query, *parameters)
        return value

    def close(self):
        self.raw.close()


class Database(Connection):
    """A new database, a connection to it, and a walfeed slot named `self.slot`."""

    def __init__(self, server, encoding="UTF8", two_phase=False, has_slot=True):
        self.server = server
        self.name = self.slot = f"test_{next(_numbers)}"
        self._log_offset = server.log_path.stat().st_size
        self._admin = Connection(server.dsn())
        self._admin.run(f"CREATE DATABASE {self.name} TEMPLATE template0 ENCODING '{encoding}'")
        self.dsn = server.dsn(self.name)
        super().__init__(self.dsn)
        self._connections = [self, self._admin]
        if has_slot:
            self.create_slot(self.slot, two_phase=two_phase)

    def connect(self):
        """One more connection, closed when the test ends."""
        self._connections.append(Connection(self.dsn))
        return self._connections[-1]

    def reconnect(self):
        """Carry on after the server has restarted."""
        Connection.__init__(self, self.dsn)
        Connection.__init__(self._admin, self.server.dsn())

    def create_slot(self, name, plugin="walfeed", two_phase=False):
        self.rows(
            "SELECT pg_create_logical_replication_slot(%s, %s, false, %s)", name, plugin, two_phase
        )
        return name

    def flush_wal(self):
        """Make all WAL so far readable, open transactions' too, and return its end.

        The record that forces the flush is in another database, unseen by the plugin.
        """
        return parse_lsn(self._admin.value("SELECT pg_logical_emit_message(true, 'flush', '')"))

    def confirmed_lsn(self, slot=None):
        """0 while the slot is being created."""
        return parse_lsn(self._slot_column("confirmed_flush_lsn", slot) or "0/0")

    def wait_for_release(self, slot=None):
        """A walsender keeps its slot for a moment after the client has gone."""
        wait_until(lambda: not self._slot_column("active", slot), "the slot is free")

    def drop_slot(self, slot):
        self.wait_for_release(slot)
        self._admin.rows("SELECT pg_drop_replication_slot(%s)", slot)

    def log(self):
        """What the server has logged during this test: warnings of either interface too."""
        return self.server.log(self._log_offset)

    def drop(self):
        for connection in self._connections:
            connection.close()
        wait_until(self.server.is_ready, "the server is up")
        self.reconnect()
        for gid in self.column("SELECT gid FROM pg_prepared_xacts WHERE database = %s", self.name):
            self.rows("ROLLBACK PREPARED %s", gid)
        self.close()
        slots = "FROM pg_replication_slots WHERE database = %s"
        self._admin.rows(f"SELECT pg_terminate_backend(active_pid) {slots}", self.name)
        wait_until(lambda: not self._admin.rows(f"SELECT {slots} AND active", self.name), "idle")
        self._admin.run(f"DROP DATABASE {self.name} WITH (FORCE)")  # This drops its slots too.
        self._admin.close()

    def _slot_column(self, column, slot):
        query = f"SELECT {column} FROM pg_replication_slots WHERE slot_name = %s"
        return self._admin.value(query, slot or self.slot)
