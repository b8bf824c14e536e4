import json

from docs.pages import examples
from docs.user import ORDERS, new_rows

PAGE = "docs/guides/tail.md"


def ids(rows):
    return [row["order_id"] for row in rows]


@examples(PAGE, tails="-S watch")
def test_the_three_destinations(user, example, kafka):
    user.sql(ORDERS + "CREATE EXTENSION walfeed; INSERT INTO orders VALUES (1)")
    brokers = {"kafka1:9092,kafka2:9092": kafka.brokers}
    user.sh(example.tails, brokers)
    user.sql("INSERT INTO orders VALUES (2)")
    assert ids(new_rows(user.sh(example.tails, brokers))) == [2]
    assert ids(new_rows((user.folder / "orders.jsonl").read_text())) == [1, 2]
    [record] = kafka.read("/public.orders")
    assert record.key == {"order_id": 2}


@examples(PAGE, tail="--rotate-size")
def test_to_a_file(user, example):
    user.sql(ORDERS)
    user.sh(example.tail)
    user.sql("INSERT INTO orders VALUES (1)")
    user.sh(example.tail)
    assert ids(new_rows((user.folder / "events.jsonl").read_text())) == [1]
    assert json.loads((user.folder / "events.jsonl.state").read_text())["version"] == 1
