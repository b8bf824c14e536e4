from contextlib import closing

from docs.pages import examples
from docs.user import new_rows
from support import Connection

COMMAND = "docs/guides/initial-load.md"
PAGE = "docs/guides/loading-through-sql.md"
CREATE = "CREATE TABLE orders"


@examples(COMMAND, create=CREATE, tail="=incremental", shown="load_begin", ask="request_reload")
def test_an_incremental_load(user, example):
    user.sql(example.create)
    user.sh(example.tail)
    example.shown.assert_shows((user.folder / "orders.jsonl").read_text())
    user.sql(example.ask)
    user.sh(example.tail)
    assert (user.folder / "orders.jsonl").read_text().count('"orders","reason":"request"') == 3


@examples(COMMAND, create=CREATE, tail="-S once")
def test_a_bare_snapshot(user, example):
    user.sql(example.create)
    assert new_rows(user.sh(example.tail)) == [{"order_id": 1, "region": "east"}]
    user.sql("UPDATE orders SET region = 'west'")
    assert new_rows(user.sh(example.tail)) == [{"order_id": 1, "region": "west"}]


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
