"""Under `strict`, no marker that is planted in hidden data shows anywhere, whatever the DDL.

Markers go into the columns that are not listed, into masked ones, into rows outside the filter,
and into tables that are not named. Names decide what is hidden, so where DDL gives hidden data a
name that the selection shows, the same transaction first blanks that data, as its owner would.
"""

import os

import psycopg2
import pytest

from extension.calls import set_feed
from support import ReplicationReader, SqlReader
from support.samples import seeded

MARKER = "s3cr3t"
STEPS = 150
TABLES = ["a.people", "a.events", "b.people", "a.spare"]
NAMED = ["a.people", "a.events"]
# `open` is sent bare, `card` is masked, and `zone` is read by the filter alone.
HIDDEN = ["card", "ssn", "extra", "former"]
COLUMNS = "id int, zone int, open text, card text, ssn text"
OPTIONS = {"feed": "f", "strict": "on", "on-table-error": "resync", "ddl": "on"}


def rules(rng):
    def item(table):
        listed = rng.choice(["id, open, card", "id, card"])
        mask = rng.choice(["null", "last4", "hash"])
        return f"{table} ({listed}) MASK (card {mask}) WHERE (zone {rng.choice(['> 0', '= 1'])})"

    return ", ".join(map(item, rng.sample(NAMED, rng.choice([1, 2, 2, 2]))))


class History:
    def __init__(self, db, rng):
        self.db, self.rng, self.number = db, rng, 0
        db.run("CREATE SCHEMA a; CREATE SCHEMA b")
        for table in ("a.people", "b.people", "a.spare"):
            db.run(f"CREATE TABLE {table} ({COLUMNS}, PRIMARY KEY (id, zone))")
        db.run(f"CREATE TABLE a.events ({COLUMNS}) PARTITION BY RANGE (id)")
        db.run("CREATE TABLE a.events_1 PARTITION OF a.events DEFAULT")
        for table in ("a.people", "b.people", "a.spare", "a.events_1"):
            db.run(f"ALTER TABLE {table} REPLICA IDENTITY FULL")
        db.run("ALTER TABLE a.people DROP CONSTRAINT people_pkey, ADD PRIMARY KEY (id)")
        set_feed(db, rules(rng))

    def step(self):
        """One transaction. Many cannot run on the schema of the moment, and are passed over."""
        kinds = [self.insert] * 6 + [self.change] * 3 + [self.alter] * 3 + [self.move, self.edit]
        self.db.run("BEGIN")
        try:
            for _ in range(self.rng.randint(1, 2)):
                self.db.run(*self.rng.choice(kinds)(self.rng.choice(TABLES + NAMED)))
            self.db.run("COMMIT")
        except psycopg2.Error:
            self.db.run("ROLLBACK")

    def columns(self, table):
        names = "SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0"
        return self.db.column(f"{names} AND NOT attisdropped ORDER BY attnum", table)

    def insert(self, table):
        self.number += 1
        zone, columns = self.rng.choice([1, 1, 0]), self.columns(table)
        is_shown = table in NAMED and zone and "zone" in columns
        values = {"id": self.number, "zone": zone, "open": "'shown'" if is_shown else None}
        row = (values.get(name) for name in columns)
        texts = (f"'{MARKER} {self.number} tail'" if value is None else value for value in row)
        return [f"INSERT INTO {table} VALUES ({', '.join(map(str, texts))})"]

    def change(self, table):
        some = f"WHERE id % 3 = {self.rng.randrange(3)}"
        return [
            self.rng.choice(
                [
                    f"UPDATE {table} SET {self.rng.choice(HIDDEN)} = '{MARKER} updated' {some}",
                    f"UPDATE {table} SET zone = 0, open = '{MARKER}' {some}",
                    f"UPDATE {table} SET zone = 1, open = 'shown' {some}"
                    if table in NAMED
                    else f"TRUNCATE {table}",
                    f"DELETE FROM {table} {some}",
                ]
            )
        ]

    def alter(self, table):
        one, other = self.rng.sample(HIDDEN, 2)
        alter = f"ALTER TABLE {table}"
        missing = [name for name in ("card", "open") if name not in self.columns(table)]
        if missing and self.rng.random() < 0.7:
            return [f"{alter} ADD {missing[0]} text"]
        return self.rng.choice(
            [
                [f"{alter} ADD {one} text DEFAULT '{MARKER} default'"],
                [f"{alter} DROP {one}"],
                [f"{alter} RENAME {one} TO {other}"],
                [f"{alter} RENAME open TO {other}"],
                [f"{alter} RENAME {a} TO {b}" for a, b in ((one, "x"), (other, one), ("x", other))],
                [f"{alter} DROP zone", *self.insert_id(table), f"{alter} ADD zone int"],
                [f"{alter} ALTER {one} TYPE text USING '{MARKER} rewritten'"],
            ]
        )

    def insert_id(self, table):
        self.number += 1
        return [f"INSERT INTO {table} (id, open) VALUES ({self.number}, '{MARKER}')"]

    def move(self, table):
        schema, name = table.split(".")
        copy = f"{name}_{MARKER}_{self.number}"

        def swap(kind, one, other, prefix=""):
            pairs = ((one, "x"), (other, one), ("x", other))
            return [f"ALTER {kind} {prefix}{a} RENAME TO {b}" for a, b in pairs]

        def blank(table):
            return f"UPDATE {table} SET open = NULL"

        return self.rng.choice(
            [
                [f"CREATE TABLE {schema}.{copy} AS TABLE {table}"],
                [
                    f"ALTER TABLE {table} RENAME TO {copy}",
                    f"ALTER TABLE {schema}.{copy} RENAME TO {name}",
                ],
                [blank("a.spare"), *swap("TABLE", "people", "spare", "a.")],
                [blank("b.people"), *swap("SCHEMA", "a", "b"), *self.insert_id("b.people")]
                + [f"DELETE FROM b.people WHERE id = {self.number}", *swap("SCHEMA", "a", "b")],
                ["ALTER TABLE a.events DETACH PARTITION a.events_1", *self.insert_id("a.events_1")],
                ["ALTER TABLE a.events ATTACH PARTITION a.events_1 DEFAULT"],
            ]
        )

    def edit(self, _):
        return [f"UPDATE walfeed.feeds SET tables = '{rules(self.rng)}'"]


@pytest.mark.parametrize("number", range(int(os.environ.get("WALFEED_SEEDS", 1))))
def test_no_marker_shows(source, target, make_apply, plain_role, run_walfeed, tmp_path, number):
    key = source.server.folder / "markers.key"
    key.write_bytes(b"a key of more than sixteen bytes")
    key.chmod(0o644)
    source.run(f"ALTER DATABASE {source.name} SET walfeed.mask_key_file = '{key}'")
    history = History(source.connect(), seeded(f"markers/{number}"))
    words = [word for pair in OPTIONS.items() for word in pair]
    granted, analyst = f"{source.name}_granted", source.connect()
    history.db.rows("SELECT walfeed.grant_reader(%s, %s, VARIADIC %s)", granted, plain_role, words)
    analyst.run(f"SET SESSION AUTHORIZATION {plain_role}")
    slots = [source.create_slot(f"{source.name}_{name}") for name in ("sql", "stream", "tail")]
    readers = [SqlReader(source, slots[0]), ReplicationReader(source, slots[1])]
    flags = [f"-o{name}={value}" for name, value in OPTIONS.items()]
    apply = make_apply(source, target, "--snapshot", *flags)
    seen = [apply.attempt().stderr]

    def attempt(read):
        try:
            return list(map(str, read()))
        except psycopg2.Error as error:
            return [str(error)]

    for step in range(1, STEPS + 1):
        history.step()
        if step % 25:
            continue
        for reader in readers:
            seen += reader.lines(*OPTIONS.items(), relations=True)
        source.flush_wal()
        rows = analyst.rows("SELECT * FROM walfeed.peek(%s)", granted)
        analyst.rows("SELECT walfeed.confirm(%s, %s)", granted, rows[-1][0])
        seen += [data for _, data in rows]
        seen += attempt(lambda: analyst.column("SELECT walfeed.load(%s)", granted))
        state = tmp_path / "state"
        tail = ("tail", "-S", slots[2], "--until-caught-up", *flags)
        tail += ("--snapshot=incremental", "--chunk-rows=2", "--state", state)
        tailed, applied = run_walfeed(source.server, *tail, database=source.name), apply.attempt()
        for done in (tailed, applied):
            assert done.returncode == 0 or "caught up, except" in done.stderr, done.stderr
        seen += [state.read_text(), tailed.stdout, tailed.stderr, applied.stderr]
        seen += [target.server.run("pg_dump", target.name), *analyst.raw.notices]
        seen += readers[0].connection.raw.notices

    assert [text for text in seen if MARKER in text] == []
    assert any('"shown"' in text for text in seen) and any('"error"' in text for text in seen)
    # The same history does show markers to a selection that says only what to hide.
    lax = SqlReader(source).lines(tables="*.* EXCEPT (ssn, card)", missing_names="ignore")
    assert any(MARKER in line for line in lax)
