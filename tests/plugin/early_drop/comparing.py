"""Reading the same log with `early-drop` on and off."""

import io
import itertools
import json
import re
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import psycopg2

from support import wait_until

# A value that takes two TOAST chunks in a column whose storage is external.
LONG = "x" * 3000
# The server fails if it finds chunks left over at a row of this table, which has no TOAST table.
NARROW = "CREATE TABLE narrow (id int)"
# More than 64kB of changes to the catalogs.
MUCH_DDL = "DO $$ BEGIN FOR n IN 1..400 LOOP COMMENT ON SCHEMA public IS 'x'; END LOOP; END $$"
WAL2JSON = {"format_version": 2}

_numbers = itertools.count()


def create_table(name, columns="id int PRIMARY KEY, v text"):
    return f"CREATE TABLE {name} ({columns}); ALTER TABLE {name} ALTER v SET STORAGE EXTERNAL"


def copy(connection, target, rows):
    text = "".join("\t".join(map(str, row)) + "\n" for row in rows)
    with connection.raw.cursor() as cursor:
        cursor.copy_expert(f"COPY {target} FROM STDIN", io.StringIO(text))


def start_here(db, two_phase=False):
    """Makes the slot anew. One that was only advanced would decode the earlier log again."""
    db.drop_slot(db.slot)
    db.create_slot(db.slot, two_phase=two_phase)


def plugin_for(options):
    return "walfeed_wal2json" if "format_version" in options else "walfeed"


@contextmanager
def twin(reader, options):
    """A reader of the same kind, on a copy of the slot that has the plugin for these options."""
    db, slot = reader.db, f"twin_{next(_numbers)}"
    query = "SELECT pg_copy_logical_replication_slot(%s, %s, false, %s)"
    db.rows(query, reader.slot, slot, plugin_for(options))
    original, reader.slot = reader.slot, slot
    try:
        yield slot
    finally:
        reader.slot = original
        db.drop_slot(slot)


class Outcome(NamedTuple):
    events: list
    warnings: list
    error: tuple | None

    def rows(self):
        """The new rows, in either format."""
        native = [event["new"] for event in self.events if "new" in event]
        columns = [event["columns"] for event in self.events if "columns" in event]
        return native + [{each["name"]: each["value"] for each in row} for row in columns]

    def ids(self):
        return [row["id"] for row in self.rows()]


def outcome(reader, **options):
    """A warning or an error comes with its context, which names the change's position."""
    db, frames, error = reader.db, [], None
    start = db.server.log_path.stat().st_size
    with twin(reader, options) as slot:
        try:
            frames = reader.frames(**options)
        except psycopg2.Error as failure:
            diag = failure.diag
            error = (failure.pgcode, diag.message_primary, diag.context.replace(slot, ""))
    log = db.server.log(start).replace(slot, "")
    warnings = re.findall(r"WARNING: +(.*)\n(?:.*\n)*?.*CONTEXT: +(.*)", log)
    return Outcome([json.loads(frame.payload) for frame in frames], warnings, error)


def agreed(reader, **options):
    """The outcome, which must not depend on `early-drop`. It leaves the slot where it is."""
    on, off = (outcome(reader, early_drop=switch, **options) for switch in (True, False))
    assert on.error == off.error
    assert on.warnings == off.warnings
    assert on.ids() == off.ids()
    assert on.events == off.events
    return on


class Usage(NamedTuple):
    """In bytes, from `pg_stat_replication_slots`."""

    spilled: int
    streamed: int
    replayed: int


def usage(db, slots):
    """What reading each slot has cost. Nothing may be reading them."""
    if db.server.major < 15:
        # The collector takes messages in order, so this reset shows after all that came before.
        query = "SELECT stats_reset FROM pg_stat_archiver"
        before = db.value("SELECT clock_timestamp()")
        db.run("SELECT pg_stat_reset_shared('archiver')")
        wait_until(lambda: db.value(query) >= before, "the statistics have arrived")
    query = """SELECT spill_bytes, stream_bytes, total_bytes FROM pg_stat_replication_slots
               WHERE slot_name = %s"""
    return [Usage(*db.rows(query, slot)[0]) for slot in slots]


def measured(reader, *readings):
    """For each set of options, its outcome and its `Usage`. It leaves the slot where it is."""
    with ExitStack() as stack:
        slots, outcomes, original = [], [], reader.slot
        for options in readings:
            slots.append(stack.enter_context(twin(reader, options)))
            events = [json.loads(frame.payload) for frame in reader.frames(**options)]
            outcomes.append(Outcome(events, [], None))
            reader.slot = original
        return list(zip(outcomes, usage(reader.db, slots), strict=True))


def on_and_off(reader, **options):
    """The outcome that both agree on, and the `Usage` of each."""
    (on, cost), (off, control) = measured(reader, options, {**options, "early_drop": False})
    assert on.events == off.events
    return on, cost, control
