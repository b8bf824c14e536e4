"""PostgreSQL alone fails for good on this transaction, with any plugin."""

import pytest

from support import ops


@pytest.mark.database(two_phase=True)
def test_a_rolled_back_prepare_with_ddl_in_its_first_savepoint_does_not_stop_the_slot(db, reader):
    db.run(
        "CREATE TABLE t (a int PRIMARY KEY)",
        "BEGIN; SAVEPOINT s; TRUNCATE t; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'g'",
        "ROLLBACK PREPARED 'g'",
        "SELECT count(*) FROM pg_class",  # Marks the transaction's catalog rows as dead.
        "INSERT INTO t VALUES (2)",
    )
    events = reader.events()
    assert ops(events)[-5:] == ["prepare", "rollback_prepared", "begin", "insert", "commit"]
    assert events[-2]["new"] == {"a": 2}
