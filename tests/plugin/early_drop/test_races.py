"""A table enters or leaves the selection at each point of another session's work.

A row must be sent exactly if its table was selected when the row was written.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from extension.calls import wait_for_lock
from plugin.early_drop.comparing import LONG, NARROW, agreed, copy, create_table, start_here
from plugin.streaming.steps import fill, only
from support import ReplicationReader, SqlReader, ops

ROOMY = {"logical_decoding_work_mem": "64MB"}
# The options, and the statements by which table t leaves and enters. None waits for a writer.
SWITCHES = {
    "publication": (
        {"publications": "p"},
        ["ALTER PUBLICATION p DROP TABLE {t}", "ALTER PUBLICATION p ADD TABLE {t}"],
    ),
    "feed": (
        {"feed": "f"},
        [
            "UPDATE walfeed.feeds SET tables = replace(tables, ', {t}_*.*', '')",
            "UPDATE walfeed.feeds SET tables = tables || ', {t}_*.*'",
        ],
    ),
    "schema": (
        {"tables": "always, *_in.*"},
        ["ALTER SCHEMA {t}_in RENAME TO {t}_out", "ALTER SCHEMA {t}_out RENAME TO {t}_in"],
    ),
}


class Stage:
    """Gives each scene a new table: one that was selected lately is kept without a look."""

    def __init__(self, db, switch):
        self.db = db
        self.options, self._statements = SWITCHES[switch]
        self._scenes, self._ids = itertools.count(), itertools.count()
        self._sessions = [db]
        db.run("CREATE EXTENSION walfeed", create_table("always"), NARROW)
        db.run("CREATE PUBLICATION p FOR TABLE always")
        db.run("INSERT INTO walfeed.feeds VALUES ('f', 'always')")
        start_here(db)

    def session(self):
        self._sessions.append(self.db.connect())
        return self._sessions[-1]

    def new_table(self, is_selected, columns="id int PRIMARY KEY, v text"):
        self.table = table = f"t{next(self._scenes)}"
        for session in self._sessions:
            session.run(f"SET search_path = {table}_out, {table}_in, public")
        self.db.run(f"CREATE SCHEMA {table}_out; {create_table(table, columns)}")
        self.is_selected = False
        if is_selected:
            self.flip(self.db)

    def flip(self, session):
        session.run(self.flipping())

    def flipping(self):
        self.is_selected = not self.is_selected
        return self._statements[self.is_selected].format(t=self.table)

    def write(self, session, is_selected=None):
        """Rows of each kind, which are returned if they must be sent. The first is only a decoy:
        it is often kept to have the names checked."""
        values = ["decoy", "short", LONG, LONG, LONG, "short"]
        rows = [(next(self._ids), value) for value in values]
        insert = f"INSERT INTO {self.table} VALUES "
        session.run(f"{insert} {rows[0]}, {rows[1]}, {rows[2]}")
        session.run(f"{insert} {rows[3]} ON CONFLICT DO NOTHING")
        copy(session, self.table, rows[4:])
        is_selected = self.is_selected if is_selected is None else is_selected
        return as_events(rows) if is_selected else []

    def write_elsewhere(self, session):
        """A wanted value, which would show any chunks that were left behind or lost."""
        row = (next(self._ids), LONG)
        session.run(f"INSERT INTO always VALUES {row}")
        return as_events([row])

    def assert_sends(self, rows, settings=None):
        for reader in (SqlReader(self.db), ReplicationReader(self.db)):
            reader.settings.update(settings or {})
            assert agreed(reader, **self.options).rows() == rows


def as_events(rows):
    return [{"id": id, "v": value} for id, value in rows]


@pytest.fixture(params=SWITCHES)
def stage(request, db):
    return Stage(db, request.param)


def interleavings(*sessions):
    """Every order of the sessions' steps in which each session keeps its own order."""
    if not any(sessions):
        yield []
    for at, steps in enumerate(sessions):
        if steps:
            for rest in interleavings(*sessions[:at], steps[1:], *sessions[at + 1 :]):
                yield [steps[0], *rest]


@pytest.mark.parametrize("starts_selected", [False, True], ids=["enters", "leaves"])
def test_every_order_of_two_writers_and_a_switch(stage, starts_selected):
    """Among them, an old transaction commits after a newer one has been sent."""
    slow, quick, expected = stage.session(), stage.session(), []
    for order in interleavings(["write", "write", "commit"], ["flip"], ["quick"]):
        stage.new_table(starts_selected)
        slow.run("BEGIN")
        pending = []
        for step in order:
            if step == "write":
                pending += stage.write(slow)
            elif step == "commit":
                expected += pending + stage.write_elsewhere(slow)
                slow.run("COMMIT")
            elif step == "flip":
                stage.flip(stage.db)
            else:
                quick.run("BEGIN")
                expected += stage.write(quick)
                quick.run("COMMIT")
        expected += stage.write(quick)
    stage.assert_sends(expected)


def test_a_switch_counts_for_its_own_transaction_alone_until_it_commits(stage):
    editor, other, expected = stage.session(), stage.session(), []
    for starts_selected, ending in itertools.product([False, True], ["COMMIT", "ROLLBACK"]):
        stage.new_table(starts_selected)
        editor.run("BEGIN")
        pending = stage.write(editor)
        stage.flip(editor)
        for _ in range(2):
            expected += stage.write(other, starts_selected)
            pending += stage.write(editor)
        editor.run(ending)
        if ending == "COMMIT":
            expected += pending
        else:
            stage.is_selected = starts_selected
        expected += stage.write(other)
    stage.assert_sends(expected, ROOMY)


@contextmanager
def held_before_its_index(stage, session, statement):
    """Runs the statement as far as the index of its first row, and the rest after the block."""
    db = stage.db
    db.run("SELECT pg_advisory_lock(1)")
    with ThreadPoolExecutor() as pool:
        done = (
            pool.submit(statement) if callable(statement) else pool.submit(session.run, statement)
        )
        try:
            wait_for_lock(db, session)
            yield
        finally:
            db.run("SELECT pg_advisory_unlock(1)")
        done.result()


def new_gated_table(stage, is_selected):
    """Its first index waits for an advisory lock, so the unique one has not been reached."""
    stage.new_table(is_selected, "id int, v text")
    stage.db.run(
        """CREATE OR REPLACE FUNCTION public.gate(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
           'BEGIN PERFORM pg_advisory_xact_lock_shared(1) WHERE id < 0; RETURN id; END'""",
        f"CREATE INDEX ON {stage.table} (gate(id)); ALTER TABLE {stage.table} ADD PRIMARY KEY (id)",
    )


def test_a_switch_in_the_middle_of_an_upsert(stage):
    """The server replays a speculative insert at its confirmation, so that is what counts."""
    writer, expected = stage.session(), []
    for starts_selected, flips, value in itertools.product([False, True], [1, 2], ["v", LONG]):
        new_gated_table(stage, starts_selected)
        writer.run("BEGIN")
        expected += stage.write(writer)
        rows = [(-1, value), (-2, value), (-3, value)]
        upsert = f"INSERT INTO {stage.table} VALUES {str(rows)[1:-1]} ON CONFLICT DO NOTHING"
        with held_before_its_index(stage, writer, upsert):
            for _ in range(flips):
                stage.flip(stage.db)
        expected += as_events(rows) * stage.is_selected + stage.write_elsewhere(writer)
        writer.run("COMMIT")
    stage.assert_sends(expected)


def test_an_upsert_that_loses_its_race(stage):
    writer, expected = stage.session(), []
    for starts_selected, flips, action in itertools.product(
        [False, True], [False, True], ["NOTHING", "UPDATE SET v = excluded.v"]
    ):
        new_gated_table(stage, starts_selected)
        writer.run("BEGIN")
        pending = stage.write(writer)
        upsert = f"INSERT INTO {stage.table} VALUES (-1, '{LONG}') ON CONFLICT (id) DO {action}"
        with held_before_its_index(stage, writer, upsert):
            stage.db.run(f"INSERT INTO {stage.table} VALUES (-1, 'winner')")
            expected += as_events([(-1, "winner")]) * stage.is_selected
            if flips:
                stage.flip(stage.db)
        writer.run("INSERT INTO narrow VALUES (1)")
        pending += as_events([(-1, LONG)]) * (stage.is_selected and action != "NOTHING")
        expected += pending + stage.write(writer) + stage.write_elsewhere(writer)
        writer.run("COMMIT")
    stage.assert_sends(expected)


def test_a_switch_between_two_batches_of_a_copy(stage):
    writer, expected = stage.session(), []
    for starts_selected in (False, True):
        new_gated_table(stage, starts_selected)
        # A batch ends with the row that takes it past 64kB of input.
        first, second = [(-1, LONG), (-2, LONG * 22)], [(-3, LONG), (-4, LONG)]
        with held_before_its_index(
            stage, writer, lambda rows=first + second: copy(writer, stage.table, rows)
        ):
            stage.flip(stage.db)
        expected += as_events(first if starts_selected else second)
    stage.assert_sends(expected, ROOMY)


def flip_as_it_grows(stage, editor, file, write):
    """No lock can hold a session between two records of one row or batch. So the switch commits
    as soon as the file grows, and the caller tries again if that was too late."""
    editor.run("BEGIN", stage.flipping(), "SELECT pg_advisory_lock(2)")
    watch = f"""SELECT pg_advisory_unlock(2);
                DO 'BEGIN WHILE pg_relation_size({file}) = 0 LOOP END LOOP; END'; COMMIT"""
    with ThreadPoolExecutor() as pool:
        done = pool.submit(editor.run, watch)
        stage.db.run("SELECT pg_advisory_xact_lock(2)")
        write()
        done.result()


ATTEMPTS = 50


def test_a_table_enters_between_the_chunks_of_a_value(db, sql_reader):
    stage = Stage(db, "publication")
    editor, value = stage.session(), LONG * 1000
    sql_reader.settings.update(ROOMY)
    for _ in range(ATTEMPTS):
        start_here(db)
        stage.new_table(False)
        db.run(f"INSERT INTO {stage.table} VALUES (0)")
        chunks = db.value("SELECT reltoastrelid FROM pg_class WHERE relname = %s", stage.table)
        insert = f"INSERT INTO {stage.table} VALUES (1, repeat('{LONG}', 1000))"
        flip_as_it_grows(stage, editor, chunks, lambda insert=insert: db.run(insert))
        if rows := agreed(sql_reader, **stage.options).rows():
            break
    assert rows == [{"id": 1, "v": value}]


@pytest.mark.parametrize("starts_selected", [False, True], ids=["enters", "leaves"])
def test_a_switch_within_a_batch_of_a_copy(db, sql_reader, starts_selected):
    """The rows that are sent keep their values, which came before the whole batch."""
    stage = Stage(db, "publication")
    editor, count = stage.session(), 1000
    sql_reader.settings.update(ROOMY)
    # The batch is long enough for the table to be looked up again before its end.
    columns = f"id int, v text DEFAULT '{LONG}', padding char(1000) DEFAULT ''"
    for _ in range(ATTEMPTS):
        start_here(db)
        stage.new_table(starts_selected, columns)
        db.run(f"ALTER TABLE {stage.table} SET (fillfactor = 10), ALTER padding SET STORAGE PLAIN")
        if not starts_selected:
            # Or the batch's first rows would be kept, to have the names checked.
            stage.write_elsewhere(db)
        table = db.value("SELECT %s::regclass::oid", stage.table)
        flip_as_it_grows(
            stage, editor, table, lambda: copy(db, f"{stage.table} (id)", zip(range(count)))
        )
        rows = [row for row in agreed(sql_reader, **stage.options).rows() if "padding" in row]
        if 0 < len(rows) < count:
            break
    assert 0 < len(rows) < count
    ids = range(len(rows)) if starts_selected else range(count - len(rows), count)
    assert [(row["id"], row["v"]) for row in rows] == [(id, LONG) for id in ids]


@pytest.mark.since(15)
@pytest.mark.parametrize("starts_selected", [False, True], ids=["enters", "leaves"])
def test_a_transaction_prepared_before_the_slot_became_two_phase(stage, walsender, starts_selected):
    """It is replayed at its commit, and the server tells it of no switch since its prepare."""
    db = stage.db
    stage.new_table(starts_selected)
    db.run("BEGIN")
    expected = stage.write(db)
    db.run("PREPARE TRANSACTION 'early'")
    assert walsender.new_rows(**stage.options) == []
    stage.flip(db)
    db.run("COMMIT PREPARED 'early'")
    expected += stage.write(db)
    sent = agreed(walsender, two_phase=True, **stage.options)
    assert sent.rows() == expected
    assert "commit_prepared" in ops(sent.events)


@pytest.mark.parametrize("is_overtaken", [False, True], ids=["first", "overtaken"])
def test_a_prepared_transaction_that_is_streamed_after_a_reconnect(stage, sql_reader, is_overtaken):
    """The server passes over its prepare but keeps its changes, and may stream them."""
    db, options = stage.db, {**stage.options, "streaming": True}
    stage.new_table(False)
    start_here(db, two_phase=True)
    db.run("BEGIN", f"INSERT INTO {stage.table} VALUES (-1)", fill("always", 1000, 300))
    db.run("PREPARE TRANSACTION 'old'")
    assert ops(sql_reader.events(**stage.options))[-1] == "prepare"
    stage.flip(db)
    if is_overtaken:
        db.run(f"INSERT INTO {stage.table} VALUES (-2)")
    db.run(fill("always", 2000, 250), fill(stage.table, 1, 3))
    for switch in (True, False):
        events = sql_reader.events(peek=True, early_drop=switch, **options)
        assert "stream_start" in ops(events)
        sent = [row["new"]["id"] for row in only(events, "insert") if row["table"] == stage.table]
        assert sent == [-2] * is_overtaken + [1, 2, 3]


def test_catalogs_that_are_rewritten_before_the_reader_gets_there(stage):
    db, expected = stage.db, []
    catalogs = (
        "pg_class, pg_namespace, pg_publication, pg_publication_rel, pg_inherits, walfeed.feeds"
    )
    stage.new_table(False)
    db.run("BEGIN")
    for _ in range(3):
        expected += stage.write(db)
        stage.flip(db)
    expected += stage.write(db)
    db.run("COMMIT", f"VACUUM FULL {catalogs}")
    stage.new_table(False)
    expected += stage.write(db)
    stage.flip(db)
    expected += stage.write(db)
    db.run(f"VACUUM FULL {catalogs}")
    stage.assert_sends(expected, ROOMY)
