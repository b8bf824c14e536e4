"""Random tables, changes, options and settings, clear of the differences that the docs list."""

from dataclasses import dataclass, field

from support.samples import ENUM_LABELS, SAMPLES, Samples, text

_TYPES_SQL = """
    CREATE SCHEMA "Other place";
    CREATE SCHEMA aside;
    CREATE TYPE label AS ENUM %s;
    CREATE TYPE "Big Mood" AS ENUM ('up');
    CREATE TYPE aside."Far" AS ENUM ('off');
    CREATE TYPE pair AS (n float8, t text, at timestamptz, raw bytea);
    CREATE DOMAIN price AS numeric(8,2);
    CREATE DOMAIN dear AS price;
    CREATE DOMAIN flag AS bool;
    CREATE DOMAIN blob AS bytea;
    CREATE DOMAIN ratio AS float8;
    CREATE DOMAIN aside.day AS date;
"""
_TYPES = SAMPLES | {
    '"Big Mood"': Samples(["up"]),
    'aside."Far"': Samples(["off"]),
    "pair": Samples(['(0.1,"a ""b",2031-02-03 04:05+00,"\\\\x00")', "(,,,)"]),
    "price": Samples(["1.5", "NaN"]),
    "dear": Samples(["-2"]),
    "flag": SAMPLES["bool"],
    "blob": SAMPLES["bytea"],
    "ratio": SAMPLES["float8"],
    "aside.day": SAMPLES["date"],
    "money": Samples(["1234.5"]),
    "regclass": Samples(["pg_class"]),
    "varchar(200)": Samples([""], text),
    "timestamptz(2)": SAMPLES["date"]._replace(edges=["infinity"]),
}
_KEY_TYPES = ["int8", "text", "numeric(12,2)", "price", "float8", "uuid", "oid", "label"]
_DEFAULTS = {
    "int4": "nextval('counter')",
    "text": "'it''s ' || 'é'",
    "date": "'2031-02-03'",
    "timestamptz": "now()",
    "bool": "true",
    "label": "'plain'",
}
_NAMES = ["plain", "Mixed Case", 'quo"te', "back\\slash", "é", "a.b", "a,b", "*", "tab\t"]
_PREFIXES = ["outbox", "Outbox", "audit", "", 'a"b']

SWITCHES = [
    *(f"include-{name}" for name in ("xids", "timestamp", "pk", "origin", "schemas", "types")),
    *(f"include-{name}" for name in ("type-oids", "typmod", "domain-data-type", "not-null")),
    *(f"include-{name}" for name in ("column-positions", "default", "lsn", "transaction")),
    "numeric-data-types-as-string",
    "pretty-print",
    "write-in-chunks",
]
# The first value of each is the default.
_SETTINGS = {
    "TimeZone": ["UTC", "Asia/Kolkata", "Europe/London", "Etc/GMT"],
    "DateStyle": ["ISO, MDY", "ISO, DMY", "SQL, DMY", "German", "Postgres"],
    "IntervalStyle": ["postgres", "iso_8601"],
    "extra_float_digits": ["1", "3", "0", "-2"],
    "search_path": ["public", "aside", "aside, public"],
}


def _identifier(name):
    return '"' + name.replace('"', '""') + '"'


@dataclass
class _Table:
    schema: str
    name: str
    # By name, the type and whether it is an array.
    columns: dict[str, tuple[str, bool]]
    ids: list[int] = field(default_factory=list)

    def __str__(self):
        return f"{_identifier(self.schema)}.{_identifier(self.name)}"


class History:
    def __init__(self, db, rng):
        self.db, self.rng = db, rng
        self._count = 0
        self._origin = db.name
        db.rows(_TYPES_SQL, tuple(ENUM_LABELS))
        db.run("CREATE SEQUENCE counter")
        self.origin_id = db.value("SELECT pg_replication_origin_create(%s)", self._origin)
        # Each type is in some table.
        types = rng.sample(list(_TYPES), len(_TYPES))
        identities = ["key", "key", "two", "full", "full key", "index", "none", "nothing", "parts"]
        identities += ["deferrable", "key as index"]
        self.tables = [
            self._create(identity, types[number :: len(identities)])
            for number, identity in enumerate(identities)
        ]

    def close(self):
        self.db.rows("SELECT pg_replication_origin_drop(%s)", self._origin)

    def transaction(self):
        db, rng = self.db, self.rng
        has_origin = rng.random() < 0.15
        if has_origin:
            db.rows("SELECT pg_replication_origin_session_setup(%s)", self._origin)
        db.run("BEGIN")
        steps = {self._insert: 10, self._update: 9, self._delete: 3, self._message: 2}
        steps |= {self._truncate: 0.4, self._alter: 1, self._savepoint: 1}
        for step in rng.choices(list(steps), list(steps.values()), k=rng.choice([1, 1, 4, 14])):
            step(rng.choice(self.tables))
        prepared = [f"PREPARE TRANSACTION '{db.name}'", f"COMMIT PREPARED '{db.name}'"]
        db.run(*rng.choice([["COMMIT"]] * 6 + [prepared]))
        if has_origin:
            db.run("SELECT pg_replication_origin_session_reset()")

    def options(self):
        rng = self.rng
        spellings = ["1", "0", "on", "off", "true", "False"]
        pairs = [(name, rng.choice(spellings)) for name in SWITCHES if rng.random() < 0.6]
        pairs.append(("format-version", rng.choice("12")))
        lists = {
            "actions": lambda: rng.choice(["insert", "update", "delete", "truncate"]),
            "add-tables": self._pattern,
            "filter-tables": self._pattern,
            "add-msg-prefixes": lambda: rng.choice(_PREFIXES[:3]),
            "filter-msg-prefixes": lambda: rng.choice(_PREFIXES[:3]),
            "filter-origins": lambda: str(rng.choice([0, self.origin_id, 999])),
        }
        for name, item in lists.items():
            while rng.random() < 0.15:
                items = (item() for _ in range(rng.randrange(4)))
                pairs.append((name, rng.choice([",", " , "]).join(items)))
        return rng.sample(pairs, len(pairs))

    def settings(self):
        rate = self.rng.choice([0, 0.5])
        return {
            name: self.rng.choice(values) if self.rng.random() < rate else values[0]
            for name, values in _SETTINGS.items()
        }

    def _pattern(self):
        def part(name):
            escaped = "".join("\\" + c if c in " \t.,*\\" else c for c in name)
            return "*" if self.rng.random() < 0.3 else escaped

        table = self.rng.choice(self.tables)
        return f"{part(table.schema)}.{part(table.name)}"

    def _number(self):
        self._count += 1
        return self._count

    def _name(self):
        return f"{self.rng.choice(_NAMES)}{self._number()}"

    def _column(self, kind):
        is_array = self.rng.random() < 0.2
        default = "" if is_array or kind not in _DEFAULTS else f" DEFAULT {_DEFAULTS[kind]}"
        name = self._name()
        return name, (kind, is_array), f"{_identifier(name)} {kind}{'[]' * is_array}{default}"

    def _create(self, identity, types):
        rng = self.rng
        columns = [self._column(kind) for kind in types + rng.sample(list(_TYPES), 2)]
        table = _Table(
            rng.choice(["public", "public", "Other place"]),
            self._name(),
            {name: kind for name, kind, _ in columns},
        )
        key_type = rng.choice(_KEY_TYPES)
        part = {"label": "'plain'", "uuid": f"'{'a' * 32}'"}.get(key_type, "'1'")
        definitions = [sql for _, _, sql in columns] + [
            "id int NOT NULL",
            "other int NOT NULL",
            f"part {key_type} NOT NULL DEFAULT {part}",
            "large text",
            "twice int GENERATED ALWAYS AS (id * 2) STORED",
        ]
        rng.shuffle(definitions)
        key = {
            "two": "PRIMARY KEY (part, id) INCLUDE (other)",
            "deferrable": "PRIMARY KEY (id) DEFERRABLE",
            "full": "",
            "none": "",
            "key as index": "",
        }.get(identity, "PRIMARY KEY (id)")
        partitioning = "PARTITION BY HASH (id)" * (identity == "parts")
        body = ", ".join(filter(None, [*definitions, key]))
        self.db.run(f"CREATE TABLE {table} ({body}) {partitioning}")
        self.db.run(f"ALTER TABLE {table} ALTER large SET STORAGE EXTERNAL")
        index = f"index_{self._number()}"
        if identity == "parts":
            for rest in (0, 1):
                self.db.run(
                    f"CREATE TABLE part_{rest} PARTITION OF {table} "
                    f"FOR VALUES WITH (MODULUS 2, REMAINDER {rest})"
                )
        elif identity == "index":
            self.db.run(f"CREATE UNIQUE INDEX {index} ON {table} (other, part)")
            self.db.run(f"ALTER TABLE {table} REPLICA IDENTITY USING INDEX {index}")
        elif identity == "key as index":
            self.db.run(f"ALTER TABLE {table} ADD CONSTRAINT {index} PRIMARY KEY (id)")
            self.db.run(f"ALTER TABLE {table} REPLICA IDENTITY USING INDEX {index}")
        elif identity in ("full", "full key", "nothing"):
            self.db.run(f"ALTER TABLE {table} REPLICA IDENTITY {identity.split()[0]}")
        return table

    def _value(self, kind, is_array):
        rng = self.rng
        if rng.random() < 0.15:
            return "NULL"
        if is_array:
            items = ", ".join(self._value(kind, False) for _ in range(rng.randrange(4)))
            return f"ARRAY[{items}]::{kind}[]"
        edges, random_value = _TYPES[kind]
        value = random_value(rng) if random_value and rng.random() < 0.6 else rng.choice(edges)
        return "'" + value.replace("'", "''") + f"'::{kind}"

    def _large(self):
        return self.rng.choice(["NULL", "'small'", f"repeat('{self._number()} \"', 900)"])

    def _insert(self, table):
        table.ids.append(self._number())
        row = {_identifier(name): self._value(*kind) for name, kind in table.columns.items()}
        row |= {"id": str(table.ids[-1]), "other": str(self._number()), "large": self._large()}
        self.db.run(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join(row.values())})")

    def _update(self, table):
        if not table.ids:
            self._insert(table)
        name, kind = self.rng.choice(list(table.columns.items()))
        target = self.rng.choice(table.ids)
        assignment = self.rng.choice(
            [f"{_identifier(name)} = {self._value(*kind)}"] * 3
            + [f"large = {self._large()}", f"other = {self._number()}", "id = -id"]
        )
        self.db.run(f"UPDATE {table} SET {assignment} WHERE abs(id) = {target}")

    def _delete(self, table):
        if not table.ids:
            self._insert(table)
        self.db.run(f"DELETE FROM {table} WHERE abs(id) = {table.ids.pop(0)}")

    def _truncate(self, table):
        self.db.run("SET CONSTRAINTS ALL IMMEDIATE", f"TRUNCATE {table}, {self.tables[0]}")
        table.ids.clear()
        self.tables[0].ids.clear()

    def _message(self, _):
        rng = self.rng
        self.db.rows(
            "SELECT pg_logical_emit_message(%s, %s, %s::text)",
            rng.random() < 0.6,
            rng.choice(_PREFIXES),
            text(rng),
        )

    def _savepoint(self, table):
        self.db.run("SAVEPOINT s")
        self._insert(table)
        self.db.run(self.rng.choice(["RELEASE s", "ROLLBACK TO s"]))

    def _alter(self, table):
        rng = self.rng
        self.db.run("SET CONSTRAINTS ALL IMMEDIATE")
        match rng.randrange(4):
            case 0:
                name, kind, sql = self._column(rng.choice(["date", "bool", "label", "jsonb"]))
                self.db.run(f"ALTER TABLE {table} ADD {sql}")
                table.columns[name] = kind
            case 1 if len(table.columns) > 2:
                self.db.run(f"ALTER TABLE {table} DROP {_identifier(table.columns.popitem()[0])}")
            case 2:
                name = self._name()
                self.db.run(f"ALTER TABLE {table} RENAME TO {_identifier(name)}")
                table.name = name
            case _:
                self.db.run(f"ALTER TABLE {table} ALTER other SET DEFAULT {self._number()}")
