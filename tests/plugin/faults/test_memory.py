"""A reading backend's memory stays flat.

Rust allocates outside the server's memory contexts, so this asks the kernel.
"""

import pytest

from plugin.faults.processes import MB, private_bytes
from support import ReplicationReader, raises_sqlstate

TOLERANCE = 2 * MB
WIDE_COLUMNS = ", ".join(f"column_with_a_long_name_{n} int" for n in range(200))


def test_rows_leave_nothing_behind(db):
    db.run("CREATE TABLE t (i interval, s text, j jsonb, n numeric[])")
    insert = """INSERT INTO t SELECT '1 day', repeat('x', 4000), '{{"k": [1]}}', '{{1.5}}'
                FROM generate_series(1, {})"""

    def growth(plugin, frames, **options):
        walsender = ReplicationReader(db, db.create_slot(f"{db.slot}_{plugin}", plugin))
        # Keep the server's own buffer of changes from growing.
        walsender.settings = {"logical_decoding_work_mem": "64kB"}
        with walsender.stream(**options) as stream:
            db.run(insert.format(5000))
            stream.frames()
            before = private_bytes(stream.pid)
            # Too large for the socket, so the walsender is caught in mid-transaction.
            db.run(insert.format(20000))
            for _ in range(frames):
                stream.next_frame()
            return private_bytes(stream.pid) - before

    # The walsender of 14.12 grows with a transaction under any plugin.
    assert growth("walfeed", 1000, batch_bytes="64kB") - growth("test_decoding", 16000) < TOLERANCE


def test_filtered_rows_and_passing_tables_leave_nothing_behind(db, walsender):
    db.run("CREATE TABLE noise (a int)")
    walsender.settings = {"logical_decoding_work_mem": "64kB"}

    def churn(stream):
        # In pieces, since the walsender of 14.12 grows with the size of a transaction.
        db.run(*["INSERT INTO noise SELECT generate_series(1, 1000)"] * 50)
        for _ in range(150):
            db.run(f"CREATE TABLE t ({WIDE_COLUMNS}); INSERT INTO t DEFAULT VALUES; DROP TABLE t")
        assert len(stream.frames()) == 150 * 4
        return private_bytes(stream.pid)

    with walsender.stream(exclude_tables="noise", relations=True) as stream:
        before = churn(stream)
        assert churn(stream) - before < TOLERANCE


@pytest.mark.database(encoding="SQL_ASCII")
def test_failed_reads_leave_nothing_behind(db, sql_reader):
    db.run(
        f"CREATE TABLE t (big text, {WIDE_COLUMNS}, bad text)",
        r"INSERT INTO t (big, bad) VALUES (repeat('x', 100000), E'\xff')",
    )
    pid = sql_reader.connection.value("SELECT pg_backend_pid()")

    def fail(times):
        for _ in range(times):
            with raises_sqlstate("22"):
                sql_reader.frames()
        return private_bytes(pid)

    before = fail(10)
    assert fail(100) - before < TOLERANCE
