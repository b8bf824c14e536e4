"""Reading a slot in a backend that is short of memory."""

import psycopg2
import pytest

from plugin.faults.processes import memory_limit

DIGEST = """SELECT string_agg(md5(data), '')
            FROM pg_logical_slot_peek_changes(%s, NULL, NULL, VARIADIC %s::text[])"""


def read_under_growing_memory_limit(db, options, step):
    """Reads under a memory limit that grows by `step` bytes, and returns how many reads failed.

    The first read that succeeds must give the same events as one without a limit.
    """
    connection = db.connect()
    pid = connection.raw.get_backend_pid()
    # This loads the library, whose file takes address space too.
    connection.rows("SELECT pg_logical_slot_peek_changes(%s, '0/1', NULL)", db.slot)
    db.flush_wal()
    for failures in range(200):
        try:
            with memory_limit(pid, (failures + 1) * step):
                digest = connection.value(DIGEST, db.slot, list(options))
        except psycopg2.errors.OutOfMemory:
            continue
        assert digest == connection.value(DIGEST, db.slot, list(options))
        return failures
    pytest.fail("no amount of memory was enough")
