"""Random transactions, and a model of the messages that they commit."""

import itertools

from plugin.streaming.steps import emit

COLUMNS = "(a int PRIMARY KEY, n int DEFAULT 0, s text)"


class Writer:
    """One connection. It has its own table and its own keys in `shared`, so it never waits.

    PostgreSQL cannot stream DDL that follows rolled-back DDL on the same table, whatever the
    plugin (see test_stream_schemas.py). With `streaming`, no transaction does that.
    """

    def __init__(self, db, number, random, messages, streaming):
        self.table = f"own_{number}"
        self._connection = db.connect()
        self._random = random
        self._committed_messages = messages
        self._first_key = number * 10_000_000
        self._next_key = self._first_key
        self._names = (f"x{number}_{n}" for n in itertools.count())
        self._levels = []  # The messages of the transaction, then those of each savepoint.
        self._is_prepared = False
        self._streaming = streaming
        self._ddl_level = 0  # The deepest level that holds DDL.
        self._allows_ddl = True
        db.run(f"CREATE TABLE {self.table} {COLUMNS}")
        db.run(f"ALTER TABLE {self.table} ALTER s SET STORAGE EXTERNAL")

    def step(self):
        if self._is_prepared:
            return self.finish()
        if not self._levels:
            self._run("BEGIN")
            self._levels, self._ddl_level, self._allows_ddl = [[]], 0, True
        weights = {
            self._insert: 24,
            self._update: 8,
            self._upsert: 3,
            self._write_large_value: 3,
            self._delete: 8,
            self._truncate: 1 if self._allows_ddl else 0,
            self._alter: 7 if self._allows_ddl else 0,
            self._message: 12,
            self._lone_message: 2,
            self._savepoint: 14,
            self._release: 4,
            self._roll_back_to: 8,
            self._prepare: 3,
            self.finish: 5,
        }
        self._random.choices(list(weights), list(weights.values()))[0]()

    def finish(self):
        if not self._levels:
            return
        commits = self._random.random() < 0.7
        command = "COMMIT" if commits else "ROLLBACK"
        self._run(f"{command} PREPARED '{self.table}'" if self._is_prepared else command)
        if commits:
            self._committed_messages += itertools.chain(*self._levels)
        self._levels, self._is_prepared = [], False

    def _run(self, statement):
        self._connection.run(statement)

    def _run_ddl(self, statement):
        self._run(statement)
        self._ddl_level = len(self._levels) - 1

    def _some_table(self):
        return self._random.choice([self.table, self.table, "shared"])

    def _recent_keys(self, most=300):
        first = max(self._first_key, self._next_key - self._random.randrange(1500))
        return first, first + self._random.randrange(most)

    def _insert(self):
        first = self._next_key + 1
        self._next_key += self._random.choice([1, 20, 200, 600])
        keys = f"generate_series({first}, {self._next_key})"
        self._run(f"INSERT INTO {self._some_table()} (a) SELECT {keys}")

    def _update(self):
        first, last = self._recent_keys()
        change = self._random.choice(["n = n + 1", "a = -a"])
        table = self._some_table()
        free = f"NOT EXISTS (SELECT FROM {table} taken WHERE taken.a = -{table}.a)"
        self._run(f"UPDATE {table} SET {change} WHERE a BETWEEN {first} AND {last} AND {free}")

    def _upsert(self):
        first, last = self._recent_keys()
        self._run(
            f"""INSERT INTO {self._some_table()} AS old (a)
                SELECT generate_series({first}, {min(last, self._next_key)})
                ON CONFLICT (a) DO UPDATE SET n = old.n + 1"""
        )

    def _write_large_value(self):
        self._next_key += 1
        value = f"repeat('{next(self._names)}', {self._random.choice([1000, 20000])})"
        self._run(f"INSERT INTO {self.table} (a, s) VALUES ({self._next_key}, {value})")

    def _delete(self):
        first, last = self._recent_keys()
        self._run(f"DELETE FROM {self._some_table()} WHERE a BETWEEN {first} AND {last}")

    def _truncate(self):
        self._run_ddl(f"TRUNCATE {self.table}")

    def _alter(self):
        """A name is never used twice, and only new rows get a new column's default."""
        added = self._connection.column(
            """SELECT attname FROM pg_attribute
               WHERE attrelid = %s::regclass AND attnum > 3 AND NOT attisdropped ORDER BY attnum""",
            self.table,
        )
        name = next(self._names)
        if len(added) > self._random.randrange(4):
            self._run_ddl(f"ALTER TABLE {self.table} DROP {self._random.choice(added)}")
        else:
            self._run_ddl(f"ALTER TABLE {self.table} ADD {name} int")
            self._run_ddl(f"ALTER TABLE {self.table} ALTER {name} SET DEFAULT 7")

    def _message(self):
        self._levels[-1].append(next(self._names))
        self._run(emit(self._levels[-1][-1]))

    def _lone_message(self):
        self._committed_messages.append(next(self._names))
        self._run(emit(self._committed_messages[-1], False))

    def _savepoint(self):
        self._run(f"SAVEPOINT s{len(self._levels)}")
        self._levels.append([])

    def _release(self):
        if len(self._levels) > 1:
            level = self._random.randrange(1, len(self._levels))
            self._run(f"RELEASE s{level}")
            self._ddl_level = min(self._ddl_level, level - 1)
            self._levels[level - 1 :] = [list(itertools.chain(*self._levels[level - 1 :]))]

    def _roll_back_to(self):
        if len(self._levels) > 1:
            level = self._random.randrange(1, len(self._levels))
            self._run(f"ROLLBACK TO s{level}")
            self._levels[level:] = [[]]
            if self._streaming and self._ddl_level >= level:
                self._allows_ddl = False

    def _prepare(self):
        self._run(f"PREPARE TRANSACTION '{self.table}'")
        self._is_prepared = True
