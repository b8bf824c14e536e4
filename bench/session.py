"""A connection that commits each statement."""

from typing import Any

import psycopg2


class Session:
    def __init__(self, dsn: str) -> None:
        self._connection = psycopg2.connect(dsn, client_encoding="UTF8")
        self._connection.autocommit = True
        self._cursor = self._connection.cursor()

    def execute(self, query: str, *arguments: object) -> None:
        # Without arguments a percent sign is SQL's, not a placeholder.
        self._cursor.execute(query, arguments or None)

    def value(self, query: str, *arguments: object) -> Any:
        """The first column of the first row, or None when there is no row."""
        self.execute(query, *arguments)
        row = self._cursor.fetchone()
        return row[0] if row else None

    def render(self, query: str, *arguments: object) -> str:
        """The query with its arguments filled in."""
        return self._cursor.mogrify(query, arguments).decode()

    def close(self) -> None:
        self._connection.close()
