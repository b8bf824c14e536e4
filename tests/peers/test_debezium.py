"""Debezium is the oracle: keys, values and tombstones are equal."""

import re
import time
from collections import defaultdict
from contextlib import closing

import pytest

from peers.oracle import Oracle
from peers.samples import DEFAULTS, TYPES, VALUES
from scripts.peers import JSON_CONVERTER, debezium_source
from support import wait_until
from support.tailing import insert

SCHEMAS = {"schemas.enable": "true"}
# Together they have every value of every property.
PROPERTIES = {
    "defaults": {},
    "schemas": SCHEMAS | {"include.unknown.datatypes": "true"},
    "strings": SCHEMAS
    | {
        "decimal.handling.mode": "string",
        "time.precision.mode": "isostring",
        "interval.handling.mode": "string",
        "binary.handling.mode": "hex",
        "include.unknown.datatypes": "true",
        "unavailable.value.placeholder": "né",
    },
    "connect": SCHEMAS
    | {
        "decimal.handling.mode": "double",
        "time.precision.mode": "connect",
        "hstore.handling.mode": "map",
        "binary.handling.mode": "base64",
        "tombstones.on.delete": "false",
    },
    "nanoseconds": SCHEMAS
    | {
        "time.precision.mode": "nanoseconds",
        "binary.handling.mode": "base64-url-safe",
        "replace.null.with.default": "false",
    },
    "microseconds": SCHEMAS
    | {"time.precision.mode": "microseconds", "unavailable.value.placeholder": "hex:41ff"},
    "adaptive_time": SCHEMAS | {"time.precision.mode": "adaptive_time_microseconds"},
}
LARGE = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 200) i)"


@pytest.fixture
def oracle(db, tail, kafka, connect):
    with closing(Oracle(db, tail, kafka, connect)) as oracle:
        yield oracle


def column(kind):
    return re.sub(r"\W", "_", kind)


def insert_samples(db, first):
    """A row has one value: alone, in an array, and in an array beside a null."""
    number = first
    for kind, values in VALUES.items():
        name, cast = column(kind), f"%(value)s::{kind}"
        statement = f"""INSERT INTO "{table_of(kind)}" (id, "{name}", "{name}_a", "{name}_n")
            VALUES (%(id)s, {cast}, ARRAY[{cast}, {cast}], ARRAY[NULL::{kind}, {cast}])"""
        for value in values:
            number += 1
            db.raw.cursor().execute(statement, {"id": number, "value": value})


def table_of(kind):
    return f"types_{list(VALUES).index(kind) // 8}"


@pytest.mark.parametrize("name", PROPERTIES)
def test_every_type(db, oracle, name):
    db.run(TYPES)
    for kind in VALUES:
        own = column(kind)
        db.run(f"""CREATE TABLE IF NOT EXISTS {table_of(kind)} (id int PRIMARY KEY);
                   ALTER TABLE {table_of(kind)}
                   ADD "{own}" {kind}, ADD "{own}_a" {kind}[], ADD "{own}_n" {kind}[]""")
    # Of a deleted row, Debezium makes up the values that are required and not in the log.
    required = ", ".join(f'"{column(kind)}" {kind} NOT NULL' for kind in VALUES)
    db.run(f"CREATE TABLE required (id int PRIMARY KEY, {required})")
    defaults = (f"c{at} {text}" for at, text in enumerate(DEFAULTS))
    db.run(f"CREATE TABLE defaults (id int PRIMARY KEY, {', '.join(defaults)})")
    db.run("""CREATE TABLE large (id int PRIMARY KEY, n int, a text, b bytea, c jsonb, d hstore,
                  e text[], f int[], g bigint[], h uuid[], i bytea[], j date[], k float8[], l label,
                  m varchar(9000)[], o xml, p numeric, q tallies, r pair, s tsvector, t varbit);
              CREATE TABLE shapes (id int PRIMARY KEY, a int[], b text[], c int[], d numeric[])""")
    for letter in "abcdefghijklmopqrst":
        db.run(f"ALTER TABLE large ALTER {letter} SET STORAGE EXTERNAL")
    insert_samples(db, 0)
    oracle.start(PROPERTIES[name])
    insert_samples(db, 1000)
    firsts = ", ".join(f"%s::{kind}" for kind in VALUES)
    db.rows(f"INSERT INTO required VALUES (1, {firsts})", *(each[0] for each in VALUES.values()))
    db.run("INSERT INTO defaults VALUES (1)")
    # In this mode Debezium stops at a made-up timestamp.
    deletes = [] if name == "nanoseconds" else ["DELETE FROM required", "DELETE FROM defaults"]
    nulls = (
        f"c{at} = NULL"
        for at, text in enumerate(DEFAULTS)
        if not re.search("NOT NULL|serial", text)
    )
    db.run(f"UPDATE defaults SET {', '.join(nulls)}", *deletes)
    many = "ARRAY(SELECT generate_series(1, 900))"
    db.run(
        f"""INSERT INTO large SELECT 1, 0, x, x::bytea, to_jsonb(x), hstore('k', x), ARRAY[x],
                {many}, {many}, array_fill(md5('')::uuid, '{{200}}'), ARRAY[x::bytea],
                array_fill(current_date, '{{900}}'), {many}, x, ARRAY[x], x::xml,
                repeat('1', 6000)::numeric, {many}, (1, x)::pair,
                array_to_tsvector({many}::text[]), repeat('1', 30000)::varbit
            FROM {LARGE} AS large (x)""",
        "UPDATE large SET n = 1",
        "INSERT INTO shapes VALUES (1, '{}', '{}', '[3:4]={1,2}', '{}')",
        "INSERT INTO shapes VALUES (2, '{{1,2},{3,4}}', NULL, '{NULL}', '{{1.5}}')",
        "SELECT pg_logical_emit_message(true, 'né', '\\x00fbff'::bytea)",
        "SELECT pg_logical_emit_message(false, 'plain', '{\"a\": 1}')",
    )
    records = oracle.compare()
    assert sum(map(len, records.values())) > 2 * sum(map(len, VALUES.values()))


@pytest.mark.parametrize(
    "properties",
    [
        {},
        SCHEMAS | {"skipped.operations": "none"},
        {"skipped.operations": "c,t"},
        {"skipped.operations": "u, d"},
    ],
    ids=["defaults", "schemas", "no creates", "no updates"],
)
def test_keys_identities_and_schema_changes(db, oracle, properties):
    columns = "a int NOT NULL, b text NOT NULL, n int, body text"
    tables = {
        "plain": ", PRIMARY KEY (a)",
        "reversed": ", PRIMARY KEY (b, a) INCLUDE (n)",
        "full_key": ", PRIMARY KEY (a)",
        "full_bare": "",
        "full_unique": ", CONSTRAINT z UNIQUE (a), CONSTRAINT y UNIQUE (b, a)",
        "full_deferred": ", PRIMARY KEY (a) DEFERRABLE",
        "by_index": ", CONSTRAINT own UNIQUE (b)",
        "by_other_index": ", PRIMARY KEY (a), CONSTRAINT other UNIQUE (b)",
        "generated": ", twice int GENERATED ALWAYS AS (a * 2) STORED, PRIMARY KEY (a)",
    }
    for table, constraints in tables.items():
        db.run(f"""CREATE TABLE {table} ({columns}{constraints});
                   ALTER TABLE {table} ALTER body SET STORAGE EXTERNAL""")
        if table.startswith("full"):
            db.run(f"ALTER TABLE {table} REPLICA IDENTITY FULL")
    db.run(f"""ALTER TABLE by_index REPLICA IDENTITY USING INDEX own;
               ALTER TABLE by_other_index REPLICA IDENTITY USING INDEX other;
               CREATE TABLE parted ({columns}, PRIMARY KEY (a)) PARTITION BY RANGE (a);
               CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
               CREATE TABLE high PARTITION OF parted DEFAULT;
               CREATE TABLE no_identity ({columns}, PRIMARY KEY (a));
               ALTER TABLE no_identity REPLICA IDENTITY NOTHING;
               CREATE TABLE bare ({columns});
               CREATE TYPE mood AS ENUM ('sad', 'glad');
               CREATE TABLE changing (id serial PRIMARY KEY, m mood);
               CREATE TABLE odd_keys (f float8, d numeric(6,2), v numeric, at timestamptz, u uuid,
                   b bytea, "né ""x""\" text, PRIMARY KEY ("né ""x""\", f, d, v, at, u, b))""")
    for table in [*tables, "parted", "no_identity", "bare"]:
        db.run(f"INSERT INTO {table} VALUES (1, 'one', 0, 'short')")
    oracle.start(properties)
    for table in [*tables, "parted"]:
        db.run(
            f"INSERT INTO {table} VALUES (2, 'two', NULL, {LARGE})",
            f"UPDATE {table} SET n = 5",
            f"UPDATE {table} SET a = 3 WHERE a = 2",
            f"UPDATE {table} SET b = 'three' WHERE a = 3",
            f"UPDATE {table} SET a = 30 WHERE a = 3; DELETE FROM {table} WHERE a = 1",
        )
    db.run("INSERT INTO no_identity VALUES (2, 'two')", "INSERT INTO bare VALUES (2, 'two')")
    db.rows(
        "INSERT INTO odd_keys VALUES (1e10, 1.5, 2.50, '2026-01-01', md5('')::uuid, 'x', %s)",
        'é 😀 \x1f \x7f \u2028 "\\/\b\n',
    )
    db.run("UPDATE odd_keys SET f = 0.0001", "DELETE FROM odd_keys", "TRUNCATE plain, changing")
    for statement in [
        "ALTER TABLE changing ADD note text DEFAULT 'none'",
        "ALTER TABLE changing ADD price numeric(6,2) NOT NULL DEFAULT 1.5",
        "ALTER TABLE changing ALTER price TYPE numeric(8,3)",
        "ALTER TABLE changing RENAME note TO remark",
        "ALTER TABLE changing DROP remark",
        "ALTER TYPE mood ADD VALUE 'calm' BEFORE 'glad'",
    ]:
        db.run(statement, "INSERT INTO changing (m) VALUES ((enum_range(NULL::mood))[2])")
        oracle.catch_up()
    db.run(
        "SELECT pg_replication_origin_create('west')",
        "SELECT pg_replication_origin_session_setup('west')",
    )
    db.run("SELECT pg_replication_origin_xact_setup('0/1', now()); UPDATE full_key SET n = 6")
    db.run("SELECT pg_replication_origin_session_reset()")
    try:
        assert len(oracle.compare(partitioned=["public.parted"])) >= len(tables) + 4
    finally:
        db.run("SELECT pg_replication_origin_drop('west')")


def test_taking_over_its_slot_leaves_no_gap(db, tail, kafka, connect):
    """Under writes, into the same topic, whose keys stay in their partitions."""
    kafka.create_topic("public.t", 5)
    db.run(insert(1, 20, width=0))
    bare = {f"{side}.converter.schemas.enable": "false" for side in ("key", "value")}
    bare |= {f"{side}.converter": JSON_CONVERTER for side in ("key", "value")}
    config = debezium_source(db.server.port, db.name, "debezium") | {"topic.prefix": kafka.prefix}
    connect.add("debezium", config | bare | {"poll.interval.ms": 20})

    def write():
        db.run("UPDATE t SET note = note || 'x'")

    started = db.flush_wal()
    streams = "SELECT FROM pg_replication_slots WHERE slot_name = 'debezium' AND active"
    wait_until(lambda: db.rows(streams) and kafka.read("public.t"), "Debezium streams")
    wait_until(
        lambda: write() or time.sleep(0.02) or db.confirmed_lsn("debezium") > started + 20_000,
        "it confirms",
    )
    connect.remove("debezium")
    write()
    db.wait_for_release("debezium")
    db.run("SELECT pg_copy_logical_replication_slot('debezium', 'takeover', false, 'walfeed')")
    write()
    tail.slot = "takeover"
    tail.run(*kafka.debezium_flags)
    records, lengths = kafka.read("public.t"), defaultdict(list)
    for record in records:
        lengths[record.raw_key, record.partition].append(len(record.value["after"]["note"]))
    every = list(range(db.value("SELECT max(length(note)) FROM t") + 1))
    assert [list(dict.fromkeys(each)) for each in lengths.values()] == [every] * 20
    assert len({each.value["source"]["version"] for each in records}) == 2
