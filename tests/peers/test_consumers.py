"""Debezium's own consumers rebuild the tables from walfeed's topics."""

import subprocess
from collections import Counter
from pathlib import Path
from random import Random

import pytest

from scripts.peers import JSON_CONVERTER, QUICK_START, class_path
from support import wait_until

ORDERS = """CREATE EXTENSION walfeed; DROP TABLE t;
    CREATE TABLE orders (region text, id bigint, amount numeric(12,2), weight float8, paid bool,
        due date, placed timestamptz, buyer uuid, meta jsonb, seal bytea, n int DEFAULT 0,
        body text, PRIMARY KEY (id));
    ALTER TABLE orders ALTER body SET STORAGE EXTERNAL"""
NEW_ROWS = """INSERT INTO orders SELECT 'région ' || i % 3, i, i * -1.01, i / 4.0,
        nullif(i % 3, 2) = 1, date '2026-01-01' + i,
        timestamptz '2026-01-01' + i * interval '1.000001 s', md5(i::text)::uuid,
        jsonb_build_object('a "b"', i), sha256(i::text::bytea), 0, repeat(md5(i::text), 80)
    FROM generate_series({}, {}) i"""


@pytest.fixture
def source(db, tail):
    db.run(ORDERS, NEW_ROWS.format(1, 100))
    db.drop_slot(db.slot)
    return db


def write_history(db, first=1000):
    random = Random(first)
    for number in range(first, first + 300, 3):
        row = f"id = (SELECT min(id) FROM orders WHERE id >= {random.randrange(first + 300)})"
        some = f"id % 9 = {number % 9}"
        db.run(
            random.choice(
                [
                    NEW_ROWS.format(number, number + 2),
                    f"UPDATE orders SET n = nullif(n + 1, 2), amount = NULL WHERE {some}",
                    f"UPDATE orders SET id = {number} WHERE {row}",
                    f"DELETE FROM orders WHERE {row}",
                ]
            )
        )


def run_java(program, profile, *arguments, **options):
    source = Path(__file__).with_name(program)
    command = [
        "java",
        *QUICK_START,
        "-Dfile.encoding=UTF-8",
        "-cp",
        class_path(profile),
        source,
        *arguments,
    ]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize(
    "more", [["--snapshot"], ["--snapshot=incremental", "--exactly-once"]], ids=["plain", "exact"]
)
def test_debeziums_jdbc_sink(source, tail, kafka, connect, make_db, stack, more):
    target = make_db()
    properties = ["schemas.enable=true", "replace.null.with.default=false"]
    flags = (
        *kafka.debezium_flags,
        *(f"--debezium={each}" for each in properties),
        "--unchanged=fetch",
        *more,
    )
    tail.run(*flags)
    write_history(source)
    source.run("ALTER TABLE orders ADD added text", "UPDATE orders SET added = id WHERE id % 2 = 0")
    tail.run(*flags)
    connect.add(
        kafka.prefix,
        {
            "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
            "topics": kafka.name("public.orders"),
            "connection.url": f"jdbc:postgresql://127.0.0.1:{target.server.port}/{target.name}",
            "connection.username": "postgres",
            "connection.password": "unused",
            "collection.name.format": "orders",
            "insert.mode": "upsert",
            "delete.enabled": "true",
            "primary.key.mode": "record_key",
            "schema.evolution": "basic",
            "value.converter": JSON_CONVERTER,
            "value.converter.replace.null.with.default": "false",
            "consumer.override.isolation.level": "read_committed",
        },
    )
    stack.callback(connect.remove, kafka.prefix)

    def rows(db):
        # The sink makes a column of type json.
        whole = "to_jsonb(orders) || jsonb_build_object('meta', meta::jsonb)"
        return db.value("SELECT to_regclass('orders')") and db.column(
            f"SELECT {whole} FROM orders ORDER BY id"
        )

    expected = rows(source)
    assert len(expected) > 100
    try:
        wait_until(
            lambda: connect.check(kafka.prefix) or rows(target) == expected, "they are equal"
        )
    finally:
        assert rows(target) == expected


def test_flink(source, tail, kafka):
    source.run("ALTER TABLE orders REPLICA IDENTITY FULL")
    properties = ["decimal.handling.mode=string", "replace.null.with.default=false"]
    flags = (*kafka.debezium_flags, *(f"--debezium={each}" for each in properties), "--snapshot")
    tail.run(*flags)
    write_history(source)
    tail.run(*flags)
    table = f"""CREATE TABLE orders (region STRING, id BIGINT, amount DECIMAL(12,2), weight DOUBLE,
            paid BOOLEAN, due INT, placed TIMESTAMP_LTZ(6), buyer STRING, meta STRING, seal BYTES,
            n INT, body STRING)
        WITH ('connector' = 'kafka', 'topic' = '{kafka.name("public.orders")}',
            'properties.bootstrap.servers' = '{kafka.brokers}', 'format' = 'debezium-json',
            'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset',
            'debezium-json.timestamp-format.standard' = 'ISO-8601')"""
    # Each column in Flink's SQL, and in PostgreSQL's.
    columns = {name: name for name in ("region", "id", "amount", "buyer", "meta", "n", "body")} | {
        "CAST(weight * 4 AS INT)": "(weight * 4)::int",
        "paid": "upper(paid::text)",
        "due": "due - date '1970-01-01'",
        "placed": "to_char(placed, 'YYYY-MM-DD HH24:MI:SS.US')",
        "TO_BASE64(seal)": "encode(seal, 'base64')",
    }
    texts = ", ".join(f"CAST({each} AS STRING)" for each in columns)
    rows = Counter()
    for line in run_java(
        "Flink.java", "flink", table, f"SELECT CONCAT_WS('|', {texts}) FROM orders"
    ).splitlines():
        rows[line[2:]] += 1 if line[0] == "+" else -1
    expected = source.column(f"SELECT concat_ws('|', {', '.join(columns.values())}) FROM orders")
    assert rows == Counter(expected) and len(expected) > 100


@pytest.mark.parametrize("form", ["native", "debezium"])
def test_the_java_client_picks_the_same_partitions(source, tail, kafka, form):
    source.run("ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (id, region)")
    source.run(NEW_ROWS.format(101, 2000))
    flags = kafka.flags if form == "native" else kafka.debezium_flags
    tail.run(*flags, "--create-topics=7", "--snapshot")
    ours = {
        each.raw_key: each.partition for each in kafka.read("public.orders") if "id" in each.key
    }
    kafka.create_topic("java", 7)
    keys = "\n".join(key.hex() for key in ours)
    run_java("Partitions.java", "kafka", kafka.brokers, kafka.name("java"), input=keys)
    assert {each.raw_key: each.partition for each in kafka.read("java")} == ours
    assert len(ours) == 2000 and len(set(ours.values())) == 7
