"""The ways to read a slot.

Options are keywords, `max_value_bytes=100` for `max-value-bytes`, or (name, value) pairs
that are passed as they are. Reading consumes what it returns, unless `peek=True`.
"""

import select
import time
from contextlib import contextmanager
from typing import NamedTuple

import psycopg2
from psycopg2.extras import LogicalReplicationConnection

from .database import format_lsn, parse_lsn
from .events import check_line, parse_event, without_framing
from .waiting import PATIENCE_SECONDS, wait_until


class Frame(NamedTuple):
    """A row of the SQL functions, or a message of the replication protocol."""

    lsn: int
    payload: bytes

    def lines(self):
        lines = self.payload.decode().split("\n")
        for line in lines:
            check_line(line)
        return lines

    def events(self):
        return [parse_event(line) for line in self.payload.decode().split("\n")]


class Reader:
    """`settings` are the reading connection's own, such as {"TimeZone": "Asia/Tokyo"}."""

    def __init__(self, db, slot=None):
        self.db = db
        self.slot = slot or db.slot
        self.settings = {}

    def frames(self, *pairs, peek=False, **options):
        """Everything up to the present end of the WAL."""
        return self._read(_option_list(pairs, options), peek)

    def lines(self, *pairs, **options):
        return [line for frame in self.frames(*pairs, **options) for line in frame.lines()]

    def events(self, *pairs, **options):
        return [event for frame in self.frames(*pairs, **options) for event in frame.events()]

    def changes(self, *pairs, **options):
        """The events other than begin and commit."""
        return without_framing(self.events(*pairs, **options))

    def new_rows(self, *pairs, **options):
        return [event["new"] for event in self.events(*pairs, **options) if "new" in event]


class SqlReader(Reader):
    """Reads with the SQL functions, always on the same `connection`."""

    def __init__(self, db, slot=None):
        super().__init__(db, slot)
        self.connection = db.connect()

    def _read(self, options, peek):
        for name, value in self.settings.items():
            self.connection.rows("SELECT set_config(%s, %s, false)", name, value)
        self.db.flush_wal()
        function = "pg_logical_slot_peek_changes" if peek else "pg_logical_slot_get_changes"
        rows = self.connection.rows(
            f"SELECT lsn, data FROM {function}(%s, NULL, NULL, VARIADIC %s::text[])",
            self.slot,
            [word for pair in options for word in pair],
        )
        return [Frame(parse_lsn(lsn), data.encode()) for lsn, data in rows]


class ReplicationReader(Reader):
    """Reads from a walsender, on a new connection each time."""

    @contextmanager
    def stream(self, *pairs, **options):
        """A `Stream` that stays connected for the block."""
        with self._stream(self.slot, _option_list(pairs, options)) as stream:
            yield stream

    @contextmanager
    def _stream(self, slot, options):
        connection = psycopg2.connect(
            self.db.dsn, connection_factory=LogicalReplicationConnection, client_encoding="UTF8"
        )
        try:
            yield Stream(self.db, connection, slot, options, self.settings)
        finally:
            connection.close()
            self.db.wait_for_release(slot)

    def _read(self, options, peek):
        slot = self.slot
        if peek:
            # The driver confirms keepalives by itself while no message has come.
            slot += "_peek"
            self.db.rows("SELECT pg_copy_logical_replication_slot(%s, %s)", self.slot, slot)
        try:
            with self._stream(slot, options) as stream:
                frames = stream.frames()
                stream.confirm(stream.position)
                return frames
        finally:
            if peek:
                self.db.drop_slot(slot)


class Stream:
    """A running START_REPLICATION. An option whose value is None is sent as a bare name."""

    def __init__(self, db, connection, slot, options, settings):
        self.db = db
        self.slot = slot
        self.pid = connection.get_backend_pid()
        self.position = 0  # How far `frames` has read.
        self.cursor = connection.cursor()
        for name, value in settings.items():
            self.cursor.execute("SELECT set_config(%s, %s, false)", (name, value))
        command = f"START_REPLICATION SLOT {slot} LOGICAL 0/0"
        if options:
            command += f" ({', '.join(_replication_option(*pair) for pair in options)})"
        self.cursor.start_replication_expert(command)

    def frames(self):
        """What has not been returned yet, up to the present end of the WAL."""
        end = self.db.flush_wal()
        frames = []
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            if message := self.cursor.read_message():
                frames.append(Frame(message.data_start, message.payload))
            elif self.cursor.wal_end >= end:
                self.position = end
                return frames
            else:
                assert time.monotonic() < deadline, f"the walsender never reached {end:X}"
                if not select.select([self.cursor], [], [], 0.01)[0]:
                    # The keepalive that answers tells how far the walsender has read.
                    self.cursor.send_feedback(reply=True, force=True)

    def events(self):
        return [event for frame in self.frames() for event in frame.events()]

    def next_frame(self):
        message = wait_until(self.cursor.read_message, "a message comes")
        return Frame(message.data_start, message.payload)

    def confirm(self, lsn):
        self.cursor.send_feedback(write_lsn=lsn, flush_lsn=lsn, force=True)
        wait_until(lambda: self.db.confirmed_lsn(self.slot) >= lsn, "the slot has moved")


def pg_recvlogical(db, *pairs, slot=None, endpos=None, **options):
    """The lines that the program prints up to `endpos`, by default the end of the WAL."""
    output = db.server.run(
        "pg_recvlogical",
        f"--dbname={db.name}",
        f"--slot={slot or db.slot}",
        f"--endpos={format_lsn(endpos or db.flush_wal())}",
        "--start",
        "--no-loop",
        "--file=-",
        *(
            f"--option={name}" if value is None else f"--option={name}={value}"
            for name, value in _option_list(pairs, options)
        ),
    )
    db.wait_for_release(slot)
    *lines, rest = output.split("\n")
    assert rest == ""
    for line in lines:
        check_line(line)
    return lines


def _option_list(pairs, options):
    named = [(name.replace("_", "-"), value) for name, value in options.items()]
    return [(name, _option_text(value)) for name, value in [*pairs, *named]]


def _option_text(value):
    if isinstance(value, bool):
        return "on" if value else "off"
    return None if value is None else str(value)


def _replication_option(name, value):
    quoted = '"' + name.replace('"', '""') + '"'
    return quoted if value is None else quoted + " '" + value.replace("'", "''") + "'"
