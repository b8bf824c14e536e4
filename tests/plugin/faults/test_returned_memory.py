"""A walsender lives for months, so it gives back what one large value took."""

import pytest

from plugin.faults.large_values import CASES
from plugin.faults.processes import MB, private_bytes
from support import ReplicationReader

# Above the size from which glibc always returns a block to the kernel.
SIZE = 34 * MB
TOLERANCE = 12 * MB


@pytest.mark.parametrize("name", ["text", "masked-composite"])
def test_a_walsender_shrinks_after_a_large_value(make_db, name):
    case = CASES[name]
    db = make_db(encoding=case.encoding)
    options = [case.options] if case.options else []
    # The server keeps some of what it gathered the value in, even if nothing is sent.
    idle = ReplicationReader(db, db.create_slot("idle")).stream(exclude_tables="t")
    with ReplicationReader(db).stream(*options) as stream, idle as baseline:
        case.write(db, SIZE)
        db.run("INSERT INTO t VALUES (NULL)")
        largest = max(len(frame.payload) for frame in stream.frames())
        assert baseline.frames() == []
        # Its socket buffer also grows to the largest message, and never shrinks.
        assert private_bytes(stream.pid) - private_bytes(baseline.pid) < largest + TOLERANCE
