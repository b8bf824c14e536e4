"""A consumer that loses nothing and needs no replication connection, with psycopg 3.

python3 polling_consumer.py 'dbname=shop user=analyst' my_feed
"""

import json
import sys
import time
from decimal import Decimal
from typing import Any

import psycopg

Event = dict[str, Any]

IDLE_SECONDS = 1


def store(events: list[Event]) -> None:
    """Your work goes here. It must be durable on return, and may be repeated after a crash."""
    print(json.dumps(events, default=str), flush=True)


def poll(connection: psycopg.Connection[Any], slot: str) -> bool:
    """Returns whether there were events."""
    # The last row is always a `progress` event, at the position that the call has reached.
    *rows, (reached, _) = connection.execute("SELECT lsn, data FROM walfeed.peek(%s)", (slot,))
    pending: list[Event] = []
    for _, line in rows:
        pending.append(json.loads(line, parse_float=Decimal))
        # Only the last event of a transaction, or one that stands alone, has this field.
        if "end_lsn" in pending[-1]:
            store(pending)
            pending = []
    if pending:  # Under transactions=off there is no commit.
        store(pending)
    # Also when nothing came, which moves the slot while the tables are idle.
    connection.execute("SELECT walfeed.confirm(%s, %s)", (slot, reached))
    return bool(rows)


def follow(conninfo: str, slot: str) -> None:
    with psycopg.connect(conninfo, autocommit=True, client_encoding="UTF8") as connection:
        while True:
            if not poll(connection, slot):
                time.sleep(IDLE_SECONDS)


if __name__ == "__main__":
    follow(*sys.argv[1:])
