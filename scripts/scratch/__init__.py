"""Throw-away PostgreSQL servers that have the plugin installed.

    with Server(settings={"work_mem": "64MB"}) as server:
        server.psql("SELECT pg_create_logical_replication_slot('s', 'walfeed')")

`PG_CONFIG` chooses the installation and `WALFEED_LIBRARY` the built plugin. Neither
that installation nor any of its clusters is changed. Only the standard library is used.
"""

from .commands import CommandError
from .installation import CHECKOUT, Installation
from .server import Server

__all__ = ["CHECKOUT", "CommandError", "Installation", "Server"]
