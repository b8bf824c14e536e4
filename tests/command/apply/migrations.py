"""Random migrations in the SQL of Rails, Django and Prisma, and an application that writes on."""

import itertools
import re
import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg2

from command.apply.applying import LARGE, table_names

# The start of a name tells whose table it is, or what a column is for. A rename only appends.
RAILS, DJANGO, PRISMA, EVENTS = "orders_", "shop_", '"User', "events$"
ANY = "|".join([RAILS, DJANGO, PRISMA, EVENTS])

NUMBER = "(random() * 1e8)::int"
VALUES = {
    "integer": NUMBER,
    "bigint": NUMBER,
    "numeric": "(random() * 99)::numeric",
    "boolean": "random() < 0.5",
    "jsonb": f"jsonb_build_object('n', {NUMBER})",
    "timestamp": "clock_timestamp()",
    "text": rf"E'\t\\''é' || {NUMBER}",
    "citext": f"'Ab' || {NUMBER}",
    "character": f"{NUMBER}::text",
}
DEFAULTS = {
    "integer": "7",
    "numeric(10,2)": "1.5",
    "boolean": "false",
    "jsonb": "'{}'::jsonb",
    "timestamp(3)": "CURRENT_TIMESTAMP",
    "text": "'it''s'",
    "varchar(30)": "''",
}

Column = namedtuple("Column", "table name type base is_required has_default is_generated parent")


def columns(db, table):
    query = """
        SELECT attrelid::regclass::text, attname, format_type(atttypid, atttypmod),
            CASE typtype WHEN 'e' THEN 'enum' ELSE substring(
                format_type(coalesce(nullif(typbasetype, 0), atttypid), NULL) FROM '[a-z]+') END,
            attnotnull, atthasdef OR attidentity <> '', attgenerated <> '',
            (SELECT max(confrelid::regclass::text) FROM pg_constraint
             WHERE conrelid = attrelid AND contype = 'f' AND conkey = ARRAY[attnum])
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum"""
    return [Column(*row) for row in db.rows(query, table)]


def partitions(db):
    query = "SELECT relname FROM pg_class WHERE relispartition AND relkind = 'r' ORDER BY 1"
    return db.column(query)


def value(db, random, column):
    if column.name == "id" and column.has_default:
        return "DEFAULT"
    if not column.is_required and random.random() < 0.15:
        return "NULL"
    if column.parent:
        return f"(SELECT id FROM {column.parent} ORDER BY random() LIMIT 1 FOR KEY SHARE)"
    if column.name == "day":
        partition = random.choice(partitions(db)) if column.table == "events" else column.table
        return f"date '{partition.split('_')[1]}-01-01' + {random.randrange(365)}"
    if column.base == "enum":
        labels = f"unnest(enum_range(NULL::{column.type}))"
        return f"(SELECT label FROM {labels} label ORDER BY random() LIMIT 1)"
    if column.name == "note" and random.random() < 0.1:
        return LARGE
    return VALUES[column.base]


def insert(db, random, table, count):
    written = [column for column in columns(db, table) if not column.is_generated]
    rows = (", ".join(value(db, random, column) for column in written) for _ in range(count))
    names = ", ".join(column.name for column in written)
    return f"INSERT INTO {table} ({names}) VALUES ({'), ('.join(rows)})"


def write(db, random):
    table = random.choice(table_names(db))
    rows = f"note IS NULL OR hashtext(note) & 7 = {random.randrange(8)}"
    written = [column for column in columns(db, table) if not column.is_generated]
    choice = random.random()
    if choice < 0.4 or not written:
        return insert(db, random, table, random.randint(1, 4))
    if choice < 0.85:
        column = random.choice(written)
        return f"UPDATE {table} SET {column.name} = {value(db, random, column)} WHERE {rows}"
    return f"DELETE FROM {table} WHERE {rows}"


@contextmanager
def writing(db, random):
    """Random transactions on another connection, which fail whenever a migration interferes."""
    connection, is_over = db.connect(), threading.Event()
    connection.run("SET lock_timeout = '100ms'")  # In a deadlock, the migration wins.

    def work():
        commits = 0
        while not is_over.wait(0.01):
            with suppress(psycopg2.DatabaseError):
                count = random.randint(1, 3)
                connection.run("; ".join(write(connection, random) for _ in range(count)))
                commits += 1
        return commits

    with ThreadPoolExecutor(1) as pool:
        commits = pool.submit(work)
        try:
            yield
        finally:
            is_over.set()
    assert commits.result() > 0


class NothingToChange(Exception):
    pass


def stem(name):
    """A column's name before any rename."""
    return re.match(r"[a-z]+_\d+", name)[0]


def bare(name):
    return name.strip('"')


class Migrations:
    """Each migration yields its transactions. `history` has those that ran, and `restored` the
    names of the constraints, or for NOT NULL the columns, that were dropped, broken by rows, and
    added again."""

    def __init__(self, db, random):
        self._db, self._random = db, random
        self._numbers, self._years = itertools.count(100), itertools.count(2020)
        self._were_required = set()
        self.history, self.restored = [], set()
        tables = [self.rails_create_table, self.django_create_model, self.prisma_create_model] * 2
        self._additions = [
            *[self.rails_add_column, self.django_add_field, self.prisma_add_field] * 2,
            self.rails_add_enum,
            self.rails_add_check,
            self.rails_add_unique_index,
            self.rails_add_generated_column,
            self.django_add_slug,
            self.prisma_add_enum,
            self.add_domain,
            self.add_view,
        ]
        events = [self.create_events, *[self.create_partition] * 3]
        for migration in [*tables, *events, *self._additions]:
            self.run(migration)

    def plan(self):
        """Every kind of migration, in a random order."""
        migrations = [
            *self._additions[3:],
            self.rails_create_table,
            self.rails_create_join_table,
            self.rails_rename_table,
            self.rails_change_column,
            self.rails_change_column_null,
            self.rails_add_enum_value,
            self.rails_rename_enum,
            self.rails_rename_enum_value,
            self.rails_remove_check,
            self.rails_remove_unique_index,
            self.rails_add_index_concurrently,
            self.rails_enable_extension,
            self.django_create_model,
            self.django_widen_id,
            self.django_widen_slug,
            self.django_make_required,
            self.django_serial_to_identity,
            self.prisma_create_model,
            self.prisma_add_enum_value,
            self.prisma_remove_enum_value,
            self.prisma_recreate_keys,
            self.prisma_make_id_a_string,
            *[self.make_optional, self.rename_column] * 2,
            self.drop_column,
            self.drop_table,
            self.drop_expression,
            self.replace_domain,
            self.retype_under_view,
            self.create_partition,
            self.attach_partition,
            self.detach_partition,
            self.rename_partition,
            self.drop_partition,
        ]
        return self._random.sample(migrations, len(migrations))

    def run(self, migration):
        with suppress(NothingToChange):
            for transaction in migration():
                transaction = re.sub(r"\n\s+", "\n    ", transaction.strip())
                self.history.append(f"-- {migration.__name__}\n{transaction};")
                self._db.run(transaction)

    def _name(self, prefix):
        return f"{prefix}_{next(self._numbers)}"

    def _pick(self, candidates):
        if not candidates:
            raise NothingToChange
        return self._random.choice(candidates)

    def _tables(self, owner):
        return [table for table in table_names(self._db) if re.match(owner, table)]

    def _table(self, owner):
        return self._pick(self._tables(owner))

    def _columns(self, owner):
        return [column for table in self._tables(owner) for column in columns(self._db, table)]

    def _column(self, owner, purpose, condition=lambda column: True):
        found = [each for each in self._columns(owner) if re.match(purpose, each.name)]
        return self._pick(list(filter(condition, found)))

    def _users(self, type_name):
        return [column for column in self._columns("") if column.type == type_name]

    def _labels(self, enum):
        return self._db.value(f"SELECT enum_range(NULL::{enum})::text[]")

    def _indexes(self, table):
        query = "SELECT indexname FROM pg_indexes WHERE tablename = %s ORDER BY 1"
        return self._db.column(query, table)

    def _foreign_keys_to(self, table):
        query = """SELECT conrelid::regclass::text, conname FROM pg_constraint
                   WHERE confrelid = %s::regclass ORDER BY 2"""
        return self._db.rows(query, table)

    def _parent(self, owner):
        """A table for a new one to refer to, and the type of its key."""
        if not self._tables(owner):
            return None, None
        key = self._column(owner, "id")
        return key.table, key.type

    def _seed(self, table):
        return insert(self._db, self._random, table, 12)

    def _field(self):
        return self._name("field"), *self._random.choice(list(DEFAULTS.items()))

    def _require(self, column):
        if stem(column.name) in self._were_required:
            self.restored.add(stem(column.name))
        return value(self._db, self._random, column._replace(is_required=True))

    # Rails

    def rails_create_table(self):
        table, (parent, _) = self._name("orders"), self._parent(RAILS)
        reference = f""", "parent_id" bigint, CONSTRAINT "{self._name("fk_rails")}"
            FOREIGN KEY ("parent_id") REFERENCES "{parent}" ("id") ON DELETE CASCADE"""
        index = f'; CREATE INDEX "index_{table}_on_parent_id" ON "{table}" ("parent_id")'
        yield f"""CREATE TABLE "{table}" ("id" bigserial primary key, "note" text,
            "created_at" timestamp(6) NOT NULL{reference if parent else ""})
            {index if parent else ""}"""
        yield self._seed(table)

    def rails_create_join_table(self):
        table = self._name("links")
        yield f'CREATE TABLE "{table}" ("order_id" bigint NOT NULL, "note" text)'
        yield self._seed(table)

    def rails_rename_table(self):
        old = self._table(RAILS)
        new = f"{old}_r"
        indexes = "; ".join(
            f'ALTER INDEX "{index}" RENAME TO "{index.replace(old, new)}"'
            for index in self._indexes(old)
        )
        yield f"""ALTER TABLE "{old}" RENAME TO "{new}";
            ALTER TABLE "public"."{old}_id_seq" RENAME TO "{new}_id_seq"; {indexes}"""

    def rails_add_column(self):
        table, (name, kind, default) = self._table(f"{RAILS}|{EVENTS}"), self._field()
        rule = self._random.choice(["", f"DEFAULT {default} NOT NULL"])
        yield f'ALTER TABLE "{table}" ADD "{name}" {kind} {rule}'

    def rails_change_column(self):
        table, name, *_ = self._column(f"{RAILS}|{EVENTS}", "field")
        kind, using = self._random.choice(
            [("text", f'CAST("{name}" AS text)'), ("bigint", f'length("{name}"::text)')]
        )
        yield f"""ALTER TABLE "{table}" ALTER COLUMN "{name}" DROP DEFAULT;
            ALTER TABLE "{table}" ALTER COLUMN "{name}" TYPE {kind} USING {using}"""

    def rails_change_column_null(self):
        column = self._column(f"{RAILS}|{EVENTS}", "field", lambda each: not each.is_required)
        table, name, *_ = column
        # Without the lock, the application could write a null between the two statements.
        yield f"""LOCK "{table}";
            UPDATE "{table}" SET "{name}"={self._require(column)} WHERE "{name}" IS NULL;
            ALTER TABLE "{table}" ALTER COLUMN "{name}" SET NOT NULL"""

    def rails_add_enum(self):
        table, name = self._table(f"{RAILS}|{EVENTS}"), self._name("status")
        yield f"""CREATE TYPE "{name}" AS ENUM ('draft', 'sent', 'paid');
            ALTER TABLE "{table}" ADD "{name}" {name} DEFAULT 'draft' NOT NULL"""

    def rails_add_enum_value(self):
        enum = self._column(ANY, "status").type
        place = f"{self._random.choice(['BEFORE', 'AFTER'])} '{self._pick(self._labels(enum))}'"
        yield f"""ALTER TYPE "{enum}" ADD VALUE '{self._name("label")}' {place}"""

    def rails_rename_enum(self):
        enum = self._column(ANY, "status").type
        yield f'ALTER TYPE "{enum}" RENAME TO "{enum}_r"'

    def rails_rename_enum_value(self):
        enum = self._column(ANY, "status").type
        label = self._pick(self._labels(enum))
        yield f"""ALTER TYPE "{enum}" RENAME VALUE '{label}' TO '{self._name("label")}'"""

    def rails_add_check(self):
        table, name = self._table(f"{RAILS}|{EVENTS}"), self._name("stock")
        yield f"""ALTER TABLE "{table}" ADD "{name}" integer DEFAULT 0;
            ALTER TABLE "{table}" ADD CONSTRAINT chk_rails_{name} CHECK ({name} >= 0) NOT VALID"""
        yield f'ALTER TABLE "{table}" VALIDATE CONSTRAINT "chk_rails_{name}"'

    def rails_remove_check(self):
        table, name, *_ = self._column(ANY, "stock")
        check = f"chk_rails_{stem(name)}"
        yield f'ALTER TABLE "{table}" DROP CONSTRAINT "{check}"'
        yield f'UPDATE "{table}" SET "{name}" = -1 WHERE id % 2 = 0'
        if self._random.random() < 0.4:
            self.restored.add(check)
            yield f'UPDATE "{table}" SET "{name}" = 0 WHERE "{name}" < 0'
            yield f'ALTER TABLE "{table}" ADD CONSTRAINT {check} CHECK ({name} >= 0)'

    def rails_add_unique_index(self):
        table, name = self._table(RAILS), self._name("code")
        yield f"""ALTER TABLE "{table}" ADD "{name}" integer;
            CREATE UNIQUE INDEX "index_{table}_on_{name}" ON "{table}" ("{name}")"""

    def rails_remove_unique_index(self):
        table, name, *_ = self._column(RAILS, "code")
        how = self._random.choice(["", "CONCURRENTLY"])
        yield f'DROP INDEX {how} "index_{table}_on_{stem(name)}"'
        yield f'UPDATE "{table}" SET "{name}" = 1'

    def rails_add_index_concurrently(self):
        table = self._table(RAILS)
        yield f'CREATE INDEX CONCURRENTLY "index_{table}_on_created_at" ON "{table}" ("created_at")'

    def rails_add_generated_column(self):
        table, net, gross = self._table(RAILS), self._name("net"), self._name("gross")
        yield f"""ALTER TABLE "{table}" ADD "{net}" integer DEFAULT 5;
            ALTER TABLE "{table}" ADD "{gross}" integer GENERATED ALWAYS AS ({net} * 2) STORED"""

    def rails_enable_extension(self):
        self._pick(self._db.rows("SELECT FROM pg_available_extensions WHERE name = 'citext'"))
        yield f"""CREATE EXTENSION IF NOT EXISTS "citext";
            ALTER TABLE "{self._table(RAILS)}" ADD "{self._name("email")}" citext"""

    # Django

    def _django_foreign_key(self, table, parent, suffix):
        return f"""ALTER TABLE "{table}" ADD CONSTRAINT "{table}_parent_id_{suffix}"
            FOREIGN KEY ("parent_id") REFERENCES "{parent}" ("id") DEFERRABLE INITIALLY DEFERRED"""

    def django_create_model(self):
        table, (parent, kind) = self._name("shop_item"), self._parent(DJANGO)
        if not parent:  # As before Django 4.1.
            yield f'CREATE TABLE "{table}" ("id" serial NOT NULL PRIMARY KEY, "note" text NULL)'
        else:
            yield f"""CREATE TABLE "{table}" (
                "id" integer NOT NULL PRIMARY KEY GENERATED BY DEFAULT AS IDENTITY,
                "note" text NULL, "parent_id" {kind} NULL);
                {self._django_foreign_key(table, parent, f"fk_{parent}_id")};
                CREATE INDEX "{table}_parent_id" ON "{table}" ("parent_id")"""
        yield self._seed(table)

    def django_add_field(self):
        table, (name, kind, default) = self._table(DJANGO), self._field()
        null = self._random.choice(["NULL", "NOT NULL"])
        yield f"""ALTER TABLE "{table}" ADD COLUMN "{name}" {kind} DEFAULT {default} {null};
            ALTER TABLE "{table}" ALTER COLUMN "{name}" DROP DEFAULT"""

    def django_make_required(self):
        column = self._column(DJANGO, "field", lambda each: not each.is_required)
        table, name, default = column.table, column.name, self._require(column)
        yield f"""ALTER TABLE "{table}" ALTER COLUMN "{name}" SET DEFAULT {default};
            UPDATE "{table}" SET "{name}" = {default} WHERE "{name}" IS NULL;
            SET CONSTRAINTS ALL IMMEDIATE;
            ALTER TABLE "{table}" ALTER COLUMN "{name}" SET NOT NULL;
            ALTER TABLE "{table}" ALTER COLUMN "{name}" DROP DEFAULT"""

    def django_add_slug(self):
        table, name = self._table(DJANGO), self._name("slug")
        yield f"""ALTER TABLE "{table}" ADD COLUMN "{name}" varchar(20) DEFAULT '' NOT NULL;
            ALTER TABLE "{table}" ALTER COLUMN "{name}" DROP DEFAULT;
            CREATE INDEX "{table}_{name}" ON "{table}" ("{name}");
            CREATE INDEX "{table}_{name}_like" ON "{table}" ("{name}" varchar_pattern_ops)"""

    def django_widen_slug(self):
        table, name, *_ = self._column(DJANGO, "slug")
        alter, like = f'ALTER TABLE "{table}" ALTER COLUMN "{name}"', f"{table}_{stem(name)}_like"
        yield f"{alter} TYPE varchar(100)"
        yield f"""UPDATE "{table}" SET "{name}" = repeat('x', 100) WHERE id % 2 = 0"""
        if self._random.random() < 0.5:
            yield f"""DROP INDEX IF EXISTS "{like}"; {alter} TYPE text USING "{name}"::text;
                CREATE INDEX "{like}" ON "{table}" ("{name}" text_pattern_ops)"""

    def django_widen_id(self):
        table = self._table(DJANGO)
        keys = self._foreign_keys_to(table)
        steps = [
            f'SET CONSTRAINTS "{key}" IMMEDIATE; ALTER TABLE "{child}" DROP CONSTRAINT "{key}"'
            for child, key in keys
        ]
        steps += [
            f'ALTER TABLE "{table}" ALTER COLUMN "id" TYPE bigint USING "id"::bigint',
            f'ALTER SEQUENCE IF EXISTS "{table}_id_seq" AS bigint',
        ]
        retype = 'ALTER COLUMN "parent_id" TYPE bigint USING "parent_id"::bigint'
        steps += [f'ALTER TABLE "{child}" {retype}' for child, _ in keys]
        steps += [self._django_foreign_key(child, table, "fk") for child, _ in keys]
        yield ";\n ".join(steps)
        yield f"SELECT setval('{table}_id_seq', 5000000000)"

    def django_serial_to_identity(self):
        query = """SELECT attrelid::regclass::text FROM pg_attribute
                   WHERE attname = 'id' AND atthasdef AND attrelid::regclass::text ~ %s"""
        table = self._pick(self._db.column(query, DJANGO))
        yield f"""ALTER TABLE "{table}" ALTER COLUMN "id" DROP DEFAULT;
            DROP SEQUENCE IF EXISTS "{table}_id_seq" CASCADE;
            ALTER TABLE "{table}" ALTER COLUMN "id" ADD GENERATED BY DEFAULT AS IDENTITY;
            SELECT setval('{table}_id_seq', coalesce(max("id"), 1)) FROM "{table}" """

    # Prisma

    def _prisma_foreign_key(self, table, parent):
        return f"""ALTER TABLE {table} ADD CONSTRAINT "{bare(table)}_parent_id_fkey"
            FOREIGN KEY ("parent_id") REFERENCES {parent}("id")
            ON DELETE SET NULL ON UPDATE CASCADE"""

    def prisma_create_model(self):
        name, (parent, kind) = self._name("User"), self._parent(PRISMA)
        table = f'"{name}"'
        index = f'CREATE INDEX "{name}_parent_id_idx" ON {table}("parent_id")'
        yield f"""CREATE TABLE {table} ("id" SERIAL NOT NULL, "note" TEXT,
            "parent_id" {kind or "INTEGER"}, CONSTRAINT "{name}_pkey" PRIMARY KEY ("id"));
            {index}; {self._prisma_foreign_key(table, parent or table)}"""
        yield self._seed(table)

    def prisma_add_field(self):
        table, (name, kind, default) = self._table(PRISMA), self._field()
        yield f'ALTER TABLE {table} ADD COLUMN "{name}" {kind.upper()} NOT NULL DEFAULT {default}'

    def prisma_add_enum(self):
        table, enum = self._table(PRISMA), self._name("Role")
        yield f"""CREATE TYPE "{enum}" AS ENUM ('USER', 'EDITOR', 'ADMIN');
            ALTER TABLE {table} ADD COLUMN "{enum.lower()}" "{enum}" NOT NULL DEFAULT 'USER'"""

    def prisma_add_enum_value(self):
        yield f"ALTER TYPE {self._column(PRISMA, 'role').type} ADD VALUE '{self._name('ROLE')}'"

    def prisma_remove_enum_value(self):
        table, name, kind, *_ = self._column(PRISMA, "role")
        enum, labels = bare(kind), self._labels(kind)
        removed = self._pick(labels[1:])
        kept = ", ".join(f"'{label}'" for label in labels if label != removed)
        alter = f'ALTER TABLE {table} ALTER COLUMN "{name}"'
        yield f"""BEGIN;
            CREATE TYPE "{enum}_new" AS ENUM ({kept}, '{self._name("ROLE")}');
            {alter} DROP DEFAULT;
            UPDATE {table} SET "{name}" = 'USER' WHERE "{name}" = '{removed}';
            {alter} TYPE "{enum}_new" USING ("{name}"::text::"{enum}_new");
            ALTER TYPE "{enum}" RENAME TO "{enum}_old";
            ALTER TYPE "{enum}_new" RENAME TO "{enum}";
            DROP TYPE "{enum}_old";
            {alter} SET DEFAULT 'USER';
            COMMIT"""

    def prisma_recreate_keys(self):
        yield self._prisma_replace_key(self._table(PRISMA), as_text=False)

    def prisma_make_id_a_string(self):
        yield self._prisma_replace_key(self._table(PRISMA), as_text=True)

    def _prisma_replace_key(self, table, as_text):
        keys, primary = self._foreign_keys_to(table), f"{bare(table)}_pkey"
        retype = 'ALTER COLUMN "id" DROP DEFAULT, ALTER COLUMN "id" SET DATA TYPE TEXT,'
        steps = [f'ALTER TABLE {child} DROP CONSTRAINT "{key}"' for child, key in keys]
        steps.append(
            f"""ALTER TABLE {table} DROP CONSTRAINT "{primary}", {retype if as_text else ""}
                ADD CONSTRAINT "{primary}" PRIMARY KEY ("id")"""
        )
        if as_text:
            steps.append(f'DROP SEQUENCE "{bare(table)}_id_seq"')
            steps += [
                f'ALTER TABLE {child} ALTER COLUMN "parent_id" SET DATA TYPE TEXT'
                for child, _ in keys
            ]
        steps += [self._prisma_foreign_key(child, table) for child, _ in keys]
        return ";\n ".join(steps)

    # What all three write alike, or leave to raw SQL

    def make_optional(self):
        table, name, *_ = self._column(ANY, "field", lambda each: each.is_required)
        self._were_required.add(stem(name))
        yield f'ALTER TABLE {table} ALTER COLUMN "{name}" DROP NOT NULL'
        yield f'UPDATE {table} SET "{name}" = NULL WHERE hashtext(id::text) % 2 = 0'

    def rename_column(self):
        table, name, *_ = self._column(ANY, r"[a-z]+_\d")
        yield f'ALTER TABLE {table} RENAME COLUMN "{name}" TO "{name}_r"'

    def drop_column(self):
        table, name, *_ = self._column(ANY, "field|slug|code|stock|gross")
        yield f'ALTER TABLE {table} DROP COLUMN "{name}" CASCADE'

    def drop_table(self):
        owner = self._pick([each for each in (RAILS, DJANGO, PRISMA) if self._tables(each)[1:]])
        viewed = {each.table for each in self._columns(owner) if each.name.startswith("shown")}
        table = self._pick([table for table in self._tables(owner) if table not in viewed])
        yield f"DROP TABLE {table} CASCADE"

    def drop_expression(self):
        table, name, *_ = self._column(RAILS, "gross", lambda each: each.is_generated)
        yield f'ALTER TABLE {table} ALTER COLUMN "{name}" DROP EXPRESSION'
        yield f'UPDATE {table} SET "{name}" = 1 WHERE id % 2 = 0'

    def add_domain(self):
        table, name = self._table(ANY), self._name("price")
        yield f"""CREATE DOMAIN {name} AS numeric(10,2) CHECK (VALUE >= 0);
            ALTER TABLE {table} ADD {name} {name} DEFAULT 1.25"""

    def replace_domain(self):
        table, name, domain, *_ = self._column(ANY, "price")
        retypes = "; ".join(
            f"ALTER TABLE {user.table} ALTER {user.name} DROP DEFAULT, "
            f"ALTER {user.name} TYPE {domain}"
            for user in self._users(domain)
        )
        yield f"""ALTER DOMAIN {domain} RENAME TO {domain}_old;
            CREATE DOMAIN {domain} AS numeric(12,4); {retypes}; DROP DOMAIN {domain}_old"""
        yield f"UPDATE {table} SET {name} = -0.1234 WHERE hashtext(id::text) % 2 = 0"

    def add_view(self):
        table, name = self._table(f"{RAILS}|{DJANGO}|{PRISMA}"), self._name("shown")
        yield f"""ALTER TABLE {table} ADD {name} integer;
            CREATE VIEW report_{name} AS SELECT {name} FROM {table}"""

    def retype_under_view(self):
        table, name, *_ = self._column(ANY, "shown")
        yield f"""DROP VIEW report_{stem(name)};
            ALTER TABLE {table} ALTER COLUMN {name} TYPE bigint;
            CREATE VIEW report_{stem(name)} AS SELECT {name} FROM {table}"""

    def create_events(self):
        yield """CREATE TABLE events (id bigserial, day date, note text, PRIMARY KEY (id, day))
            PARTITION BY RANGE (day)"""

    def _next_partition(self):
        year = next(self._years)
        return f"events_{year}", f"FOR VALUES FROM ('{year}-01-01') TO ('{year + 1}-01-01')"

    def create_partition(self):
        name, bounds = self._next_partition()
        yield f"CREATE TABLE {name} PARTITION OF events {bounds}"
        yield self._seed(name)

    def attach_partition(self):
        name, bounds = self._next_partition()
        yield f"CREATE TABLE {name} (LIKE events INCLUDING ALL)"
        if self._random.random() < 0.7:
            yield self._seed(name)
        yield f"ALTER TABLE events ATTACH PARTITION {name} {bounds}"

    def detach_partition(self):
        name, how = self._pick(partitions(self._db)), self._random.choice(["", "CONCURRENTLY"])
        yield f"ALTER TABLE events DETACH PARTITION {name} {how}"

    def rename_partition(self):
        name = self._pick(partitions(self._db))
        yield f"ALTER TABLE {name} RENAME TO {name}_r"

    def drop_partition(self):
        yield f"DROP TABLE {self._pick(partitions(self._db))}"
