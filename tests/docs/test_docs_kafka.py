import json

from docs.pages import examples

KAFKA, DEBEZIUM = "docs/guides/kafka.md", "docs/guides/debezium.md"
ORDERS = """CREATE EXTENSION walfeed; CREATE TABLE orders (id int PRIMARY KEY, amount numeric);
            INSERT INTO orders VALUES (1, 5);"""


def run(user, block, kafka):
    user.sh(block, {"kafka1:9092": kafka.brokers})


@examples(KAFKA, tail="-S topics", shown='"seq":2')
def test_to_kafka(user, example, kafka):
    user.sql(ORDERS)
    run(user, example.tail, kafka)
    user.sql("BEGIN; UPDATE orders SET amount = 7; UPDATE orders SET amount = 9.50; COMMIT")
    run(user, example.tail, kafka)
    rows = [each for each in kafka.read("/shop.orders") if "new" in each.value]
    assert [each.value["new"]["amount"] for each in rows] == [5, 7, 9.5]
    example.shown.assert_shows(rows[-1].raw_value.decode())


@examples(KAFKA, once="-S once", latest="-S latest")
def test_exactly_once_and_compacted(user, example, kafka):
    user.sql(ORDERS)
    for change in ("SELECT", "DELETE FROM orders"):
        user.sql(change)
        run(user, example.once, kafka)
        run(user, example.latest, kafka)
    assert [each.value["op"] for each in kafka.read("/once.orders") if "id" in each.key] == [
        "read",
        "delete",
    ]
    assert [each.value and each.value["op"] for each in kafka.read("/latest.orders")] == [
        "read",
        "delete",
        None,
    ]


@examples(KAFKA, tail="--outbox outbox", emit="pg_logical_emit_message")
def test_the_outbox(user, example, kafka):
    user.sql(ORDERS)
    run(user, example.tail, kafka)
    user.sql(example.emit)
    run(user, example.tail, kafka)
    [record] = kafka.read("/outbox.orders")
    assert (record.raw_key, record.headers) == (b"1", [("type", b"paid")])
    assert json.loads(record.raw_value) == {"id": 1, "amount": 9.5}


@examples(DEBEZIUM, tail="-S orders")
def test_debeziums_format(user, example, kafka):
    user.sql(ORDERS)
    run(user, example.tail, kafka)
    [record] = kafka.read("/shop.public.orders")
    assert (record.key, record.value["op"]) == ({"id": 1}, "r")


@examples(DEBEZIUM, tail="-S feed")
def test_taking_over_a_slot(user, example, kafka):
    user.sql(ORDERS)
    user.create_slot("debezium", "pgoutput")
    user.sql("INSERT INTO orders VALUES (2)")
    user.sql("SELECT pg_copy_logical_replication_slot('debezium', 'feed', false, 'walfeed')")
    run(user, example.tail, kafka)
    assert [each.key for each in kafka.read("/shop.public.orders")] == [{"id": 2}]
