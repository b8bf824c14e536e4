"""What the end-to-end tests share. The fixtures are in conftest.py."""

from .database import Connection, Database, parse_lsn
from .errors import raises_sqlstate
from .events import ops, parse_event, parse_exact, without_framing
from .readers import Frame, ReplicationReader, SqlReader, pg_recvlogical
from .waiting import wait_until

__all__ = [
    "Connection",
    "Database",
    "Frame",
    "ReplicationReader",
    "SqlReader",
    "ops",
    "parse_event",
    "parse_exact",
    "parse_lsn",
    "pg_recvlogical",
    "raises_sqlstate",
    "wait_until",
    "without_framing",
]
