"""A reading backend's memory stays flat.

Rust allocates outside the server's memory contexts, so this asks the kernel.
"""

import re
from pathlib import Path

import pytest

from support import raises_sqlstate

TOLERANCE_KB = 2048
WIDE_COLUMNS = ", ".join(f"column_with_a_long_name_{n} int" for n in range(200))


def memory_kb(pid):
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def test_rows_leave_nothing_behind(db, walsender):
    db.run("CREATE TABLE t (i interval, s text, j jsonb, n numeric[])")
    insert = """INSERT INTO t SELECT '1 day', repeat('x', 4000), '{{"k": [1]}}', '{{1.5}}'
                FROM generate_series(1, {})"""
    # Keep the server's own buffer of changes from growing.
    walsender.settings = {"logical_decoding_work_mem": "64kB"}
    with walsender.stream(batch_bytes="64kB") as stream:
        db.run(insert.format(5000))
        stream.frames()
        before = memory_kb(stream.pid)
        # Too large for the socket, so the walsender is caught in mid-transaction.
        db.run(insert.format(20000))
        for _ in range(1000):
            stream.next_frame()
        assert memory_kb(stream.pid) - before < TOLERANCE_KB


def test_filtered_rows_and_passing_tables_leave_nothing_behind(db, walsender):
    db.run("CREATE TABLE noise (a int)")
    walsender.settings = {"logical_decoding_work_mem": "64kB"}

    def churn(stream):
        db.run("INSERT INTO noise SELECT generate_series(1, 50000)")
        for _ in range(150):
            db.run(f"CREATE TABLE t ({WIDE_COLUMNS}); INSERT INTO t DEFAULT VALUES; DROP TABLE t")
        assert len(stream.frames()) == 150 * 4
        return memory_kb(stream.pid)

    with walsender.stream(exclude_tables="noise", relations=True) as stream:
        before = churn(stream)
        assert churn(stream) - before < TOLERANCE_KB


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
        return memory_kb(pid)

    before = fail(10)
    assert fail(100) - before < TOLERANCE_KB
