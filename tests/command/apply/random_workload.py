"""Random changes to rows and tables, and a way to kill a server."""

import itertools
import os
import signal
from contextlib import suppress
from pathlib import Path

import psycopg2

from command.apply.applying import LARGE, table_names
from support import wait_until

FIXED_COLUMNS = ("id", "region", "secret", "body")
REGION = "(ARRAY['east', 'east', 'west'])[1 + floor(random() * 3)]"
VALUES = {
    "integer": "(random() * 9)::int",
    "bigint": "(random() * 9)::int",
    "text": r"nullif(E'\t\\''' || (random() * 3)::int, E'\t\\''0')",
    "character varying": "(random() * 3)::int",
    "jsonb": "jsonb_build_array((random() * 3)::int)",
    "mood": "(SELECT m FROM unnest(enum_range(NULL::mood)) m ORDER BY random() LIMIT 1)",
}
DEFAULTS = {"integer": "7", "text": "'it''s'", "character varying": "''", "jsonb": "'null'"}


class Workload:
    """Every table has the fixed columns. With `full`, whole old rows are logged, and some tables
    have no key."""

    def __init__(self, db, random, full):
        self._db, self._random, self._full = db, random, full
        self._numbers = itertools.count(1)
        db.rows("SELECT setseed(%s)", random.random())
        db.run("CREATE TYPE mood AS ENUM ('ok')")
        for _ in range(3):
            db.run(self._create(None))
        for table in table_names(db):
            db.run(self._insert(table))

    def transaction(self):
        self._db.run("BEGIN")
        # A random statement may fail, for instance on a duplicate key.
        with suppress(psycopg2.IntegrityError):
            for _ in range(self._random.randint(1, 4)):
                self._db.run(self._statement())
        self._db.run("ROLLBACK" if self._random.random() < 0.05 else "COMMIT")
        if self._random.random() < 0.02:
            self._db.run(f"ALTER TYPE mood ADD VALUE '{self._name('label')}'")

    def _statement(self):
        tables = table_names(self._db)
        weights = {
            self._insert: 25,
            self._update: 25,
            self._move: 15,
            self._change_key: 4,
            self._delete: 8,
            self._alter: 10,
            self._rename: 2,
            self._truncate: 1,
            self._drop if len(tables) > 3 else self._create: 2,
        }
        [make] = self._random.choices(list(weights), list(weights.values()))
        return make(self._random.choice(tables))

    def _name(self, prefix):
        return f"{prefix}_{next(self._numbers)}"

    def _columns(self, table):
        query = """SELECT attname, format_type(atttypid, NULL) FROM pg_attribute
                   WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped
                   AND attname NOT IN %s ORDER BY attnum"""
        return self._db.rows(query, table, FIXED_COLUMNS)

    def _some_rows(self):
        return f"id % 5 = {self._random.randrange(5)}"

    def _insert(self, table):
        body = LARGE if self._random.random() < 0.2 else "'small'"
        values = "".join(f", {VALUES[kind]}" for _, kind in self._columns(table))
        first = self._random.randrange(60)
        return f"""INSERT INTO {table} SELECT g, {REGION}, 's', {body} {values}
                   FROM generate_series({first}, {first + 5}) g ON CONFLICT DO NOTHING"""

    def _update(self, table):
        sets = "".join(f", {name} = {VALUES[kind]}" for name, kind in self._columns(table))
        return f"UPDATE {table} SET secret = 't' {sets} WHERE {self._some_rows()}"

    def _move(self, table):
        return f"UPDATE {table} SET region = {REGION} WHERE {self._some_rows()}"

    def _change_key(self, table):
        old, new = self._random.sample(range(70), 2)
        first = f"SELECT min(id) FROM {table} WHERE id >= {old}"
        return f"UPDATE {table} SET id = {new} WHERE id = ({first})"

    def _delete(self, table):
        return f"DELETE FROM {table} WHERE {self._some_rows()}"

    def _truncate(self, table):
        return f"TRUNCATE {table}"

    def _drop(self, table):
        return f"DROP TABLE {table}"

    def _rename(self, table):
        other, spare = self._random.choice(table_names(self._db)), self._name("t")
        steps = [(table, spare)] + [(other, table), (spare, other)] * (other != table)
        return "; ".join(f"ALTER TABLE {old} RENAME TO {new}" for old, new in steps)

    def _create(self, model):
        name = self._name("t")
        rows = "SELECT 0 AS id, 'east' AS region, '' AS secret, '' AS body"
        if model:
            rows = f"SELECT DISTINCT ON (id) * FROM {model}"
        statements = [f"CREATE TABLE {name} AS {rows}"]
        if self._full:
            statements.append(f"ALTER TABLE {name} REPLICA IDENTITY FULL")
        if not self._full or self._random.random() < 0.6:
            statements.append(f"ALTER TABLE {name} ADD PRIMARY KEY (id)")
        return "; ".join(statements)

    def _alter(self, table):
        columns, kind = self._columns(table), self._random.choice(list(VALUES))
        default = self._random.choice(["NULL", DEFAULTS.get(kind, "NULL")])
        actions = [f"ADD {self._name('c')} {kind} DEFAULT {default}"] * 2 * (len(columns) < 4)
        if columns:
            name, old_kind = self._random.choice(columns)
            retype = f"ALTER {name} DROP DEFAULT, ALTER {name} TYPE"
            actions += [f"DROP {name}", f"RENAME {name} TO {self._name('c')}"]
            if old_kind == "character varying":
                actions.append(f"{retype} text")
            else:
                actions.append(f"{retype} bigint USING length({name}::text)")
        return f"ALTER TABLE {table} {self._random.choice(actions)}"


def kill_and_restart(server):
    """SIGKILL for each of the server's processes."""
    postmaster = int((server.datadir / "postmaster.pid").read_text().split()[0])
    os.kill(postmaster, signal.SIGSTOP)  # So that it forks no new process meanwhile.
    wait_until(lambda: _status(postmaster)[0] == "T", "the postmaster has stopped")
    everyone = (int(entry.name) for entry in Path("/proc").glob("[0-9]*"))
    family = [postmaster, *(pid for pid in everyone if _status(pid)[1] == postmaster)]
    for pid in reversed(family):
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: all(_status(pid)[0] in "ZX" for pid in family), "the server is dead")
    server.restart()


def _status(pid):
    """The process's state letter and its parent's pid, from /proc."""
    try:
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return "X", 0
    return state, int(parent)
