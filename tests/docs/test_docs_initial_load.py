from contextlib import closing

from docs.pages import examples
from docs.user import new_rows
from support import Connection

PAGE = "docs/guides/initial-load.md"
CREATE = "CREATE TABLE orders"


@examples(PAGE, create=CREATE, tail="walfeed tail")
def test_with_the_command(user, example):
    user.sql(example.create)
    assert new_rows(user.sh(example.tail)) == [{"order_id": 1, "region": "east", "amount": 9.5}]
    user.sql("UPDATE orders SET amount = 3")
    assert new_rows(user.sh(example.tail)) == [{"order_id": 1, "region": "east", "amount": 3}]


@examples(PAGE, create=CREATE, call="(order_id, region)", shown='"op":"snapshot_begin"')
def test_the_events(user, example):
    user.sql(example.create)
    example.shown.assert_shows(user.sql(example.call))


@examples(PAGE, create=CREATE, export="EXPORT_SNAPSHOT", load="SET TRANSACTION SNAPSHOT")
def test_meeting_the_stream(user, example, server):
    user.sql(example.create)
    with closing(Connection(server.dsn("shop") + " replication=database")) as connection:
        [(slot, _, snapshot, _)] = connection.rows(example.export.use())
        user.sql("INSERT INTO orders VALUES (3, 'west', 1)")
        loaded = user.sql(example.load, replace={"00000003-00000002-1": snapshot})
    assert [row["order_id"] for row in new_rows(loaded)] == [2]
    assert [row["order_id"] for row in new_rows(user.changes(slot))] == [3]
