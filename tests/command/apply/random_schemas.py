"""Random schemas with what makes rows hard to apply, and random changes to their rows."""

import re
from contextlib import suppress

import psycopg2

from command.apply.applying import LARGE


def stored_tables(db):
    """Those that hold rows: partitions, but not their parents."""
    return db.column(
        """SELECT relname FROM pg_class
           WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace ORDER BY 1"""
    )


class Schema:
    """Each part creates its tables and returns statements that change them, an insert first.

    In a statement, $k is a random key, $n a small number, $some a condition and $text a value
    that may be large. Each stands for the same throughout the statement.
    """

    def __init__(self, db, random):
        self._db, self._random = db, random
        db.rows("SELECT setseed(%s)", random.random())
        others = [
            self._inheritance,
            self._generated,
            self._identity,
            self._checks,
            self._deferrable_unique,
            self._deferrable_key,
            self._foreign_keys,
            self._triggers,
            self._exclusion,
            self._keyless,
        ]
        parts = [self._partitions, self._partitions, *random.sample(others, 8)]
        self._parts = [part(f"t{number}") for number, part in enumerate(parts)]
        for statements in self._parts * 3:
            self._attempt(statements[0])

    def transaction(self):
        parts = self._random.sample(self._parts, 2)
        self._db.run("BEGIN")
        for _ in range(self._random.randint(1, 6)):
            statements = self._random.choice(parts)
            weights = [0.15 if "TRUNCATE" in each else 1 for each in statements]
            weights[0] = 3
            self._db.run("SAVEPOINT s")
            if not self._attempt(*self._random.choices(statements, weights)):
                self._db.run("ROLLBACK TO s")
        self._attempt("ROLLBACK" if self._random.random() < 0.05 else "COMMIT")

    def _attempt(self, statement):
        values = {
            "k": self._random.randrange(40),
            "n": self._random.randrange(6),
            "some": f"id % 4 = {self._random.randrange(4)}",
            "text": LARGE if self._random.random() < 0.2 else "md5(random()::text)",
        }
        # It may break a constraint, or truncate a table that has deferred checks pending.
        with suppress(psycopg2.IntegrityError, psycopg2.errors.ObjectInUse):
            self._db.run(re.sub(r"\$(\w+)", lambda name: str(values[name[1]]), statement))
            return True
        return False

    def _maybe(self, text):
        return self._random.choice(["", text])

    def _maybe_full(self, *tables):
        if self._random.random() < 0.4:
            self._db.run(*(f"ALTER TABLE {table} REPLICA IDENTITY FULL" for table in tables))

    def _usual(self, table):
        """For a table that has `id`, `n` and `body`."""
        return [
            f"""INSERT INTO {table} (id, n, body) SELECT g, (g + $n) % 6, $text
                FROM generate_series($k, $k + 4) g ON CONFLICT DO NOTHING""",
            f"UPDATE {table} SET n = $n WHERE $some",
            f"UPDATE {table} SET body = $text WHERE $some",
            f"UPDATE {table} SET id = $k WHERE id = (SELECT max(id) FROM {table})",
            f"DELETE FROM {table} WHERE $some",
            f"TRUNCATE {table} CASCADE",
        ]

    def _partitions(self, table):
        columns = "id int, n int, body text, PRIMARY KEY (id, n)"
        tables = self._partition(table, columns, "n", ["id"])
        self._maybe_full(*tables)
        return [*self._usual(table), f"TRUNCATE {self._random.choice(tables[1:])}"]

    def _partition(self, table, columns, key, lower_keys):
        """Creates a partitioned table and all below it, and returns their names."""
        bounds = {
            "RANGE": ["FROM (MINVALUE) TO (3)", "FROM (3) TO (MAXVALUE)"],
            "LIST": ["IN (0, 2, 4)", None],
            "HASH": ["WITH (MODULUS 2, REMAINDER 0)", "WITH (MODULUS 2, REMAINDER 1)"],
        }
        method = self._random.choice(list(bounds))
        self._db.run(f"CREATE TABLE {table} ({columns}) PARTITION BY {method} ({key})")
        tables = [table]
        for number, bound in enumerate(bounds[method]):
            child, own = f"{table}_{number}", ["id int NOT NULL", "n int NOT NULL", "body text"]
            if self._random.random() < 0.5:
                self._random.shuffle(own)
            if lower_keys and self._random.random() < 0.4:
                tables += self._partition(child, ", ".join(own), lower_keys[0], lower_keys[1:])
            else:
                self._db.run(f"CREATE TABLE {child} ({', '.join(own)})")
                tables.append(child)
            values = f"FOR VALUES {bound}" if bound else "DEFAULT"
            self._db.run(f"ALTER TABLE {table} ATTACH PARTITION {child} {values}")
        return tables

    def _inheritance(self, table):
        self._db.run(
            f"""CREATE TABLE {table} (id int PRIMARY KEY, n int, body text);
                CREATE TABLE {table}_child (extra float8 DEFAULT random(), PRIMARY KEY (id))
                    INHERITS ({table});
                CREATE TABLE {table}_grandchild (PRIMARY KEY (id)) INHERITS ({table}_child)"""
        )
        family = [table, f"{table}_child", f"{table}_grandchild"]
        self._maybe_full(*family)
        return [
            "; ".join(self._usual(member)[0] for member in family),  # The same keys in each.
            *self._usual(table),
            f"UPDATE ONLY {table} SET n = n + 1 WHERE $some",
            f"UPDATE {table}_child SET extra = random() WHERE $some",
            f"DELETE FROM ONLY {table} WHERE $some",
            f"DELETE FROM ONLY {table}_child WHERE $some",
            f"TRUNCATE ONLY {table}",
        ]

    def _generated(self, table):
        self._db.run(
            f"""CREATE TABLE {table} (
                id int PRIMARY KEY, twice int GENERATED ALWAYS AS (n * 2) STORED, n int, body text,
                size int GENERATED ALWAYS AS (length(body) + n) STORED {self._maybe("NOT NULL")})"""
        )
        return self._usual(table)

    def _identity(self, table):
        kinds = self._random.sample(["ALWAYS", "ALWAYS", "BY DEFAULT"], 3)
        key, one, other = (f"int GENERATED {kind} AS IDENTITY" for kind in kinds)
        self._db.run(
            f"""CREATE TABLE {table} (
                id {key} PRIMARY KEY, a {one} {self._maybe("UNIQUE")}, b {other}, body text)"""
        )
        self._maybe_full(table)
        return [
            f"INSERT INTO {table} (body) SELECT $text FROM generate_series(0, $n)",
            *(f"UPDATE {table} SET {name} = DEFAULT WHERE $some" for name in ("id", "a", "b")),
            f"UPDATE {table} SET body = $text WHERE $some",
            f"DELETE FROM {table} WHERE $some",
            f"TRUNCATE {table} {self._maybe('RESTART IDENTITY')}",
        ]

    def _checks(self, table):
        codes, items = f"{table}_codes", f"{table}_items"
        self._db.run(
            f"""CREATE TABLE {codes} (code serial PRIMARY KEY);
                INSERT INTO {codes} SELECT FROM generate_series(1, 3);
                CREATE FUNCTION is_known(int) RETURNS bool LANGUAGE sql
                    AS 'SELECT EXISTS (SELECT FROM public.{codes} WHERE code = $1)';
                CREATE TABLE {items} (
                    id serial PRIMARY KEY, n int CHECK (n < 5), code int CHECK (is_known(code)))"""
        )
        newest, add = f"(SELECT max(code) FROM {codes})", f"INSERT INTO {codes} DEFAULT VALUES"
        insert = f"INSERT INTO {items} (n, code) VALUES ($n, {newest})"
        update = f"UPDATE {items} SET code = {newest} WHERE $some"
        return [
            f"{insert}; {add}; {insert}",
            f"{update}; {add}; {update}",
            f"UPDATE {items} SET n = $n WHERE $some",
            f"DELETE FROM {items} WHERE $some",
        ]

    def _deferrable_unique(self, table):
        self._db.run(
            f"""CREATE TABLE {table} (id serial PRIMARY KEY, body text,
                place serial UNIQUE DEFERRABLE {self._maybe("INITIALLY DEFERRED")})"""
        )
        self._maybe_full(table)
        return self._swaps(table, "place")

    def _deferrable_key(self, table):
        self._db.run(
            f"""CREATE TABLE {table} (body text,
                    id serial PRIMARY KEY DEFERRABLE {self._maybe("INITIALLY DEFERRED")});
                ALTER TABLE {table} REPLICA IDENTITY FULL"""
        )
        return self._swaps(table, "id")

    def _swaps(self, table, column):
        ends = f"(SELECT min({column}) + max({column}) FROM {table})"
        return [
            f"INSERT INTO {table} (body) SELECT $text FROM generate_series(0, $n)",
            f"UPDATE {table} SET {column} = {ends} - {column}",
            f"UPDATE {table} SET {column} = {column} - 1",
            f"""SET CONSTRAINTS ALL DEFERRED;
                UPDATE {table} SET {column} = {column} - 1 WHERE $some;
                UPDATE {table} SET body = $text WHERE $some;
                DELETE FROM {table} a USING {table} b
                    WHERE a.{column} = b.{column} AND a.ctid < b.ctid""",
            f"UPDATE {table} SET body = $text WHERE $some",
            f"DELETE FROM {table} WHERE $some",
        ]

    def _foreign_keys(self, table):
        ring = [f"{table}_{letter}" for letter in self._random.sample("abc", 3)]
        columns = "id int PRIMARY KEY, n int, body text, next int"
        self._db.run(*(f"CREATE TABLE {member} ({columns})" for member in ring))
        links = []
        for member, following in zip(ring, ring[1:] + ring[:1], strict=True):
            self._db.run(
                f"""ALTER TABLE {member} ADD FOREIGN KEY (next) REFERENCES {following}
                    ON UPDATE CASCADE ON DELETE {self._random.choice(["CASCADE", "SET NULL"])}
                    {self._maybe("DEFERRABLE INITIALLY DEFERRED")}"""
            )
            nearest = f"SELECT min(id) FROM {following} WHERE id >= {member}.id"
            links.append(f"UPDATE {member} SET next = ({nearest}) WHERE next IS NULL")
        self._maybe_full(*ring)
        fill = "; ".join([*(self._usual(member)[0] for member in ring), *links])
        return [fill, *self._usual(ring[0])[1:], *self._usual(ring[1])[3:]]

    def _triggers(self, table):
        self._db.run(
            f"""CREATE TABLE {table} (id int PRIMARY KEY, n int, body text, version int DEFAULT 0);
                CREATE TABLE {table}_audit (id serial PRIMARY KEY, action text);
                CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql
                    AS 'BEGIN NEW.version := NEW.version + 1; RETURN NEW; END';
                CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
                    INSERT INTO public.{table}_audit (action) VALUES (TG_OP); RETURN NULL; END';
                CREATE TRIGGER bump BEFORE INSERT OR UPDATE ON {table}
                    FOR EACH ROW EXECUTE FUNCTION bump();
                CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON {table}
                    FOR EACH ROW EXECUTE FUNCTION audit();
                CREATE TRIGGER emptied AFTER TRUNCATE ON {table} EXECUTE FUNCTION audit()"""
        )
        return self._usual(table)

    def _exclusion(self, table):
        self._db.run(
            f"""CREATE TABLE {table} (id serial PRIMARY KEY, span int4range,
                EXCLUDE USING gist (span WITH &&))"""
        )
        self._maybe_full(table)
        span = "int4range($k, $k + $n + 1)"
        insert = f"INSERT INTO {table} (span) VALUES ({span})"
        # Each of the last three is valid only in its order.
        return [
            insert,
            f"DELETE FROM {table} WHERE span && {span}; {insert}",
            f"UPDATE {table} SET span = 'empty' WHERE span && {span}; {insert}",
            f"""UPDATE {table} SET span = 'empty' WHERE span && {span};
                UPDATE {table} SET span = {span} WHERE id = (SELECT min(id) FROM {table})""",
        ]

    def _keyless(self, table):
        self._db.run(
            f"""CREATE TABLE {table} (id int, n int, body text);
                ALTER TABLE {table} REPLICA IDENTITY FULL"""
        )
        one = f"ctid = (SELECT min(ctid) FROM {table} WHERE $some)"
        return [
            *self._usual(table),
            f"INSERT INTO {table} SELECT $n, NULL, NULL FROM generate_series(1, 3)",
            f"UPDATE {table} SET n = $n WHERE {one}",
            f"DELETE FROM {table} WHERE {one}",
        ]
