import pytest

from docs.pages import examples
from docs.user import ORDERS, new_rows

PAGE = "docs/guides/standbys.md"


@pytest.mark.since(17)
@examples(PAGE, create="failover => true")
def test_a_failover_slot(user, example):
    user.sql(example.create)
    assert user.sql("SELECT plugin, failover FROM pg_replication_slots") == "walfeed|t"


@pytest.mark.since(17)
@examples(PAGE, tail="--failover")
def test_a_failover_slot_on_one_of_two_hosts(user, example):
    user.sql(ORDERS + "CREATE EXTENSION walfeed; INSERT INTO orders VALUES (1)")
    user.sh(example.tail, {"db1,db2": f"{user.folder},{user.server.folder}"})
    assert user.sql("SELECT slot_name, failover FROM pg_replication_slots") == "audit|t"
    [row] = new_rows((user.folder / "orders.jsonl").read_text())
    assert row["order_id"] == 1
