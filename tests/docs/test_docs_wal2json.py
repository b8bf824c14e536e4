from docs.pages import examples
from docs.user import ORDERS, events

PAGE = "docs/guides/wal2json.md"
INSERT = "INSERT INTO orders VALUES (1, 'east', 5)"


def inserted(printed):
    """The values of each insert in format 2."""
    inserts = [record for record in events(printed) if record["action"] == "I"]
    return [[column["value"] for column in record["columns"]] for record in inserts]


@examples(PAGE, read="--create-slot")
def test_moving_by_name(user, example):
    user.sql(ORDERS + "CREATE SCHEMA other")
    writes = f"{INSERT}; CREATE TABLE other.t AS SELECT 1"
    assert inserted(user.sh(example.read, writes=writes)) == [[1, "east", 5]]


@examples("docs/guides/switching.md", copy="pg_copy_logical")
def test_a_copy_under_the_other_name(user, example):
    user.create_slot("old_feed", "pgoutput")  # Any plugin will do, and wal2json may be absent.
    user.sql(ORDERS + INSERT)
    user.sql(example.copy, replace={"'walfeed'": "'walfeed_wal2json'"})
    assert inserted(user.changes("feed", "format-version", "2")) == [[1, "east", 5]]


@examples(PAGE, take="cdc SET", hand_back="cdc RESET")
def test_taking_over_and_handing_back(user, example):
    user.create_role("cdc", "REPLICATION")
    user.sql(example.take)
    client = "PGUSER=cdc pg_recvlogical -d shop -S feed"
    user.sh(f"{client} --create-slot -P wal2json")
    user.sql(ORDERS + INSERT)
    read = f"{client} --start -f - -o format-version=2 -o 'tables=orders (order_id)'"
    assert inserted(user.sh(read)) == [[1]]

    user.sql(example.hand_back)
    refusal = user.sh(f"! {read} 2>&1")
    assert 'option "tables"' in refusal or 'could not access file "wal2json"' in refusal


@examples(PAGE, read="MASK")
def test_adding_filters(user, example):
    user.sql("""CREATE TABLE orders (id int PRIMARY KEY, region text, card text, note text);
                ALTER TABLE orders REPLICA IDENTITY FULL""")
    user.create_slot("feed", "walfeed_wal2json")
    user.sql("""INSERT INTO orders VALUES (1, 'west', '40001111', 'x'), (2, 'west', NULL, NULL);
                UPDATE orders SET region = 'east' WHERE id = 1""")
    assert inserted(user.sh(example.read)) == [[1, "east", "****1111"]]
