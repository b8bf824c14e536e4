"""A random history in which tables keep entering and leaving every selection.

One thread drives all sessions, so the seed fixes the order. A statement that would wait for
another session fails at once, and rolls back like any other.
"""

import itertools
from collections import Counter

import psycopg2.errors

from plugin.early_drop.comparing import LONG, copy, create_table

# A selection goes by the prefix of a table's or a schema's name. Most tables are outside it.
PREFIXES = ["in", "out", "out", "out"]
RULES = ["*.in_*", "in_*.*", "*.out_*1, *.out_*2", "*.root_a", "*.in_* WHERE (id % 2 = 0)"]
ROOTS = ["root_a", "root_b"]
TABLES = 10
EXPECTED_ERRORS = (
    psycopg2.errors.LockNotAvailable,
    # A session takes no notice of a schema's new name until it needs a new lock.
    psycopg2.errors.InvalidSchemaName,
    psycopg2.errors.UndefinedTable,
)


class History:
    """PostgreSQL cannot stream DDL that follows rolled-back DDL, whatever the plugin (see
    test_stream_schemas.py). With `streaming`, no transaction does that."""

    def __init__(self, db, random, streaming):
        self.db, self.random, self.streaming = db, random, streaming
        self.numbers = itertools.count(1)
        self.counts = Counter()
        db.run("CREATE EXTENSION walfeed", "CREATE PUBLICATION p")
        db.run("INSERT INTO walfeed.feeds VALUES ('f', '*.in_*'), ('other', '*.*')")
        schemas = [f"{prefix}_{next(self.numbers)}" for prefix in PREFIXES]
        db.run(*(f"CREATE SCHEMA {schema}" for schema in schemas))
        db.run(*(f"CREATE TABLE {root} (id int, v text) PARTITION BY RANGE (id)" for root in ROOTS))
        db.run("ALTER PUBLICATION p ADD TABLE root_a")
        for _ in range(TABLES):
            db.run(self.creating(random.choice(schemas)))
        self.sessions = [Session(self, f"s{number}") for number in range(3)]

    def name(self):
        return f"{self.random.choice(PREFIXES)}_{next(self.numbers)}"

    def creating(self, schema):
        """Each table has a range of ids to itself, which its comment gives."""
        name, first = f"{schema}.{self.name()}", next(self.numbers) * 100_000
        return f"{create_table(name)}; COMMENT ON TABLE {name} IS '{first}'"

    def step(self):
        self.random.choice(self.sessions).step()

    def finish(self):
        for session in self.sessions:
            session.finish()


class Session:
    def __init__(self, history, name):
        self.history, self.random, self.name = history, history.random, name
        self.connection = history.db.connect()
        self.run("SET lock_timeout = '1ms'")
        self.depth = None  # The number of savepoints, in a transaction.
        self.is_prepared = False

    def step(self):
        if self.is_prepared:
            return self.finish()
        if self.depth is None:
            if self.random.random() < 0.02:
                return self.attempt(self.rewrite_a_catalog)
            self.run("BEGIN")
            self.depth, self.ddl_depth, self.allows_ddl = 0, -1, True
        writes = {self.insert: 20, self.copy: 8, self.upsert: 8, self.update: 8, self.delete: 5}
        ddl = {
            self.rename_table: 4,
            self.rename_schema: 2,
            self.move_table: 1,
            self.edit_publication: 4,
            self.edit_feed: 3,
            self.attach_or_detach: 3,
            self.truncate: 2,
            self.rewrite: 1,
            self.alter_columns: 1,
            self.replace_table: 1,
        }
        control = {self.savepoint: 6, self.release: 2, self.roll_back: 3, self.prepare: 2}
        weights = {**writes, **(ddl if self.allows_ddl else {}), **control, self.finish: 14}
        [action] = self.random.choices(list(weights), list(weights.values()))
        if action in ddl:
            self.ddl_depth = self.depth
        self.attempt(action)
        if action in ddl and self.random.random() < 0.4:
            self.finish()

    def attempt(self, action):
        try:
            action()
            self.history.counts[action.__name__] += 1
        except EXPECTED_ERRORS:
            self.history.counts["failed"] += 1
            self.roll_back() if self.depth else self.finish(commits=False)

    def run(self, *statements):
        self.connection.run(*statements)

    def finish(self, commits=True):
        if self.depth is not None:
            command = "COMMIT" if commits and self.random.random() < 0.9 else "ROLLBACK"
            self.run(f"{command} PREPARED '{self.name}'" if self.is_prepared else command)
        self.depth, self.is_prepared = None, False

    def prepare(self):
        self.run(f"PREPARE TRANSACTION '{self.name}'")
        self.is_prepared = True

    def savepoint(self):
        self.depth += 1
        self.run(f"SAVEPOINT s{self.depth}")

    def release(self):
        if self.depth:
            self.run(f"RELEASE s{self.depth}")
            self.depth -= 1
            self.ddl_depth = min(self.ddl_depth, self.depth)

    def roll_back(self):
        if not self.depth:
            return
        self.run(f"ROLLBACK TO s{self.depth}")
        if self.history.streaming:
            self.allows_ddl &= self.ddl_depth < self.depth

    def table(self, alone=False):
        """Chooses a table that no other transaction holds against this use, if there is one."""
        tables = self.connection.rows(
            """WITH held AS MATERIALIZED (
                   SELECT relation FROM pg_locks WHERE pid IS DISTINCT FROM pg_backend_pid()
                   AND (%s OR mode NOT IN ('RowExclusiveLock', 'ShareUpdateExclusiveLock')))
               SELECT nspname || '.' || relname, description::int, c.oid IN (TABLE held)
               FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
               JOIN pg_description ON (objoid, classoid) = (c.oid, c.tableoid)
               WHERE relkind = 'r' AND nspname ~ '^(in|out)_' ORDER BY 2""",
            alone,
        )
        name, self.first_id, _ = self.random.choice([t for t in tables if not t[2]] or tables)
        return name

    def schema(self):
        query = "SELECT nspname FROM pg_namespace WHERE nspname ~ '^(in|out)_' ORDER BY oid"
        return self.random.choice(self.connection.column(query))

    def own_ids(self):
        """A session keeps to its own rows of the chosen table, so it waits for no row lock."""
        first = self.first_id + int(self.name[1:]) * 30_000
        return first, f"id BETWEEN {first} AND {first + 29_999}"

    def new_rows(self, table, overlap=0):
        first, are_own = self.own_ids()
        last = self.connection.value(f"SELECT max(id) FROM {table} WHERE {are_own}") or first
        count, value = self.random.choice(
            [(1, "v"), (4, "v"), (40, "v"), (200, "v" * 200), (3, LONG), (8, LONG), (2, LONG * 25)]
        )
        start = max(first, last + 1 - overlap)
        return range(start, start + count), f"{next(self.history.numbers)}{value}"

    def insert(self, overlap=0, clause=""):
        table = self.table()
        ids, value = self.new_rows(table, overlap)
        rows = f"SELECT generate_series({ids[0]}, {ids[-1]}), '{value}'"
        self.run(f"INSERT INTO {table} (id, v) {rows} {clause}")

    def upsert(self):
        self.insert(2, "ON CONFLICT (id) DO UPDATE SET v = excluded.v")

    def copy(self):
        table = self.table()
        ids, value = self.new_rows(table)
        copy(self.connection, f"{table} (id, v)", ((id, value) for id in ids))

    def some_rows(self, table):
        newest = f"SELECT id FROM {table} WHERE {self.own_ids()[1]} ORDER BY id DESC"
        return f"id IN ({newest} LIMIT {self.random.choice([1, 5, 30])})"

    def update(self):
        table, value = self.table(), self.random.choice(["v", "'short'", f"'{LONG}'"])
        self.run(f"UPDATE {table} SET v = {value} WHERE {self.some_rows(table)}")

    def delete(self):
        table = self.table()
        self.run(f"DELETE FROM {table} WHERE {self.some_rows(table)}")

    def rename_table(self):
        self.run(f"ALTER TABLE {self.table(alone=True)} RENAME TO {self.history.name()}")

    def rename_schema(self):
        self.run(f"ALTER SCHEMA {self.schema()} RENAME TO {self.history.name()}")

    def move_table(self):
        self.run(f"ALTER TABLE {self.table(alone=True)} SET SCHEMA {self.schema()}")

    def edit_publication(self):
        """Tables leave more readily than they enter."""
        table = self.table()
        members = self.connection.column(
            """SELECT prrelid::regclass::text FROM pg_publication_rel
               WHERE prrelid <> 'root_a'::regclass ORDER BY prrelid"""
        )
        if table in members or len(members) > 2:
            self.run(f"ALTER PUBLICATION p DROP TABLE {self.random.choice(members)}")
        else:
            self.run(f"ALTER PUBLICATION p ADD TABLE {table}")

    def edit_feed(self):
        name, rules = self.random.choice(["f", "f", "other"]), self.random.choice(RULES)
        self.connection.rows("UPDATE walfeed.feeds SET tables = %s WHERE name = %s", rules, name)

    def attach_or_detach(self):
        table = self.table(alone=True)
        query = "SELECT inhparent::regclass::text FROM pg_inherits WHERE inhrelid = %s::regclass"
        if parents := self.connection.column(query, table):
            self.run(f"ALTER TABLE {parents[0]} DETACH PARTITION {table}")
        elif not self.extra_columns(table):
            bounds = f"FOR VALUES FROM ({self.first_id}) TO ({self.first_id + 100_000})"
            self.run(f"ALTER TABLE {self.random.choice(ROOTS)} ATTACH PARTITION {table} {bounds}")

    def extra_columns(self, table):
        query = """SELECT attname FROM pg_attribute
                   WHERE attrelid = %s::regclass AND attnum > 2 AND NOT attisdropped"""
        return self.connection.column(query, table)

    def is_partition(self, table):
        query = "SELECT relispartition FROM pg_class WHERE oid = %s::regclass"
        return self.connection.value(query, table)

    def alter_columns(self):
        table = self.table(alone=True)
        if not self.is_partition(table):
            action = "DROP extra" if self.extra_columns(table) else "ADD extra int DEFAULT 7"
            self.run(f"ALTER TABLE {table} {action}")

    def truncate(self):
        self.run(f"TRUNCATE {self.table(alone=True)}")

    def rewrite(self):
        table = self.table(alone=True)
        if not self.is_partition(table):
            self.run(f"ALTER TABLE {table} ALTER id TYPE int USING id + 0")

    def replace_table(self):
        self.run(f"DROP TABLE {self.table(alone=True)}", self.history.creating(self.schema()))

    def rewrite_a_catalog(self):
        catalogs = ["pg_class", "pg_namespace", "pg_publication_rel", "pg_inherits"]
        self.run(f"VACUUM FULL {self.random.choice([*catalogs, self.table(alone=True)])}")
