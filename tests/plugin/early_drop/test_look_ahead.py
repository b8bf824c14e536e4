"""Reading the catalogs ahead of the replay, where that is hard."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from extension.calls import set_feed, wait_for_lock
from plugin.early_drop.comparing import LONG, agreed, create_table, start_here
from plugin.streaming.steps import current_xid, fill
from support import raises_sqlstate, wait_until


@pytest.fixture(autouse=True)
def _tables(db):
    db.run("CREATE TABLE wanted (id int)", create_table("bulk"))
    db.run("CREATE PUBLICATION p FOR TABLE wanted")
    start_here(db)


def test_a_feed_and_a_publication_together(db, reader):
    db.run("CREATE EXTENSION walfeed")
    set_feed(db, "wanted, bulk")
    start_here(db)
    db.run("BEGIN", f"INSERT INTO bulk VALUES (1, '{LONG}'), (2, '{LONG}') ON CONFLICT DO NOTHING")
    db.run("ALTER PUBLICATION p ADD TABLE bulk", fill("bulk", 3, 2), "COMMIT")
    assert agreed(reader, feed="f", publications="p").ids() == [3, 4]


def test_a_publication_is_made_anew(db, reader):
    db.run(fill("bulk", 1, 3), "DROP PUBLICATION p; CREATE PUBLICATION p FOR ALL TABLES")
    db.run(fill("bulk", 4, 3))
    assert agreed(reader, publications="p").ids() == [4, 5, 6]


def test_a_cancel_is_not_swallowed(db, sql_reader):
    db.run(fill("bulk", 1, 3), "BEGIN", "LOCK pg_publication_rel")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(sql_reader.events, publications="p")
        wait_for_lock(db, sql_reader.connection)
        db.rows("SELECT pg_cancel_backend(%s)", sql_reader.connection.raw.get_backend_pid())
        db.run("ROLLBACK")
        with raises_sqlstate("57014"):
            read.result()
    db.run(fill("wanted", 1, 1))
    assert sql_reader.new_rows(publications="p") == [{"id": 1}]


def test_ddl_that_holds_a_catalogs_lock_does_not_stop_the_reader(db, sql_reader):
    """As `VACUUM FULL` of it would, while its commit waits for this reader's confirmation."""
    sql_reader.settings["statement_timeout"] = "10s"
    db.run("BEGIN", "LOCK pg_publication", "ALTER TABLE bulk RENAME TO other")
    assert sql_reader.events(publications="p") == []


def test_the_callers_transaction_goes_on_after_a_look_that_failed(db, sql_reader):
    """No row is replayed, so the missing publication is no error yet."""
    db.run("BEGIN", fill("bulk", 1, 3), "ROLLBACK")
    caller = sql_reader.connection
    caller.run("BEGIN")
    assert sql_reader.events(publications="typo") == []
    caller.run(fill("wanted", 1, 1), "COMMIT")
    assert sql_reader.new_rows(publications="p") == [{"id": 1}]


def test_rows_from_before_the_slot_was_consistent(db, reader):
    """A new slot waits for the open transactions twice, and decodes those that start in between."""
    first, second, third, creator = (db.connect() for _ in range(4))
    db.drop_slot(db.slot)

    def start(session):
        session.run("BEGIN")
        return current_xid(session)

    def is_waiting_for(xid):
        query = "SELECT FROM pg_locks WHERE NOT granted AND transactionid::text = %s"
        wait_until(lambda: db.rows(query, str(xid)), "the new slot waits")

    with ThreadPoolExecutor() as pool:
        xid = start(first)
        created = pool.submit(
            creator.rows, "SELECT pg_create_logical_replication_slot(%s, 'walfeed')", db.slot
        )
        is_waiting_for(xid)
        xid = start(second)
        first.run("COMMIT")
        is_waiting_for(xid)
        third.run("BEGIN", fill("wanted", 1, 3), f"INSERT INTO bulk VALUES (0, '{LONG}')")
        second.run("ALTER PUBLICATION p ADD TABLE bulk", "COMMIT")
        created.result()
    third.run(fill("bulk", 4, 3), "COMMIT")
    assert agreed(reader, publications="p").ids() == [1, 2, 3, 4, 5, 6]


def test_values_whose_rows_never_came(db, reader):
    """Each failed insert leaves its chunks behind. Forgetting those must spare an open row's."""
    db.run("ALTER TABLE bulk ADD fixed text; ALTER TABLE bulk ALTER fixed SET STORAGE PLAIN")
    for id in range(40):
        with raises_sqlstate("54000"):
            db.run(f"INSERT INTO bulk VALUES ({id}, '{LONG}', repeat('x', 9000))")
        db.run(f"INSERT INTO bulk VALUES ({id}, '{LONG}'); INSERT INTO wanted VALUES ({id})")
    assert agreed(reader, tables="wanted").ids() == list(range(40))
