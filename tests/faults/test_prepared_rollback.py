"""The way past a defect of PostgreSQL that stops a two-phase slot; see docs/limits.md."""

import pytest

from support import SqlReader


@pytest.mark.database(two_phase=True)
def test_a_copy_of_the_slot_gets_past_ddl_in_a_first_savepoint(db):
    db.run(
        "CREATE TABLE t (a int PRIMARY KEY)",
        "BEGIN; SAVEPOINT s; TRUNCATE t; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'g'",
        "ROLLBACK PREPARED 'g'",
        "SELECT count(*) FROM pg_class",  # Marks the transaction's catalog rows as dead.
        "INSERT INTO t VALUES (2)",
    )
    db.rows("SELECT pg_copy_logical_replication_slot(%s, 'copied')", db.slot)
    assert SqlReader(db, "copied").new_rows() == [{"a": 2}]
