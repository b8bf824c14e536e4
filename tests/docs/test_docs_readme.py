from docs.pages import examples, normalised
from docs.user import ORDERS, new_rows
from scripts.demo import STEPS

PAGE = "README.md"


@examples(PAGE, shown="$ pg_recvlogical")
def test_the_demo(user, example):
    """The page shows the commands, and the events of the demo's last step."""
    create, read, *shown = example.shown.use().splitlines()
    user.sql(STEPS[0])
    user.sh(create.removeprefix("$ "))
    user.sql(STEPS[-1])
    assert normalised(user.sh(read.removeprefix("$ "))) == normalised("\n".join(shown))


@examples(PAGE, read="pg_logical_slot_peek_changes")
def test_reading_with_sql(user, example):
    printed = user.sql(example.read)
    assert new_rows(printed) == [{"order_id": 1, "region": "east", "amount": 5}]


@examples(PAGE, tail="walfeed tail")
def test_reading_with_the_command(user, example):
    user.sql(ORDERS + "CREATE EXTENSION walfeed; INSERT INTO orders VALUES (1, 'east', 5)")
    user.sh(example.tail)
    user.sql("UPDATE orders SET amount = 6; CREATE TABLE other AS SELECT 1 AS n")
    user.sh(example.tail)
    written = (user.folder / "orders.jsonl").read_text()
    assert [row["amount"] for row in new_rows(written)] == [5, 6]
