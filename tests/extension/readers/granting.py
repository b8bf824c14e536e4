"""A granted reader, as the tests use it."""

from support import parse_event, parse_lsn

PEOPLE = "CREATE TABLE people (id int PRIMARY KEY, name text, ssn text)"
SHARED = ("tables", "people (id, name) WHERE (id > 0)", "strict", "on")


class Analyst:
    def __init__(self, db, role):
        self.db, self.role, self.slot = db, role, f"{db.name}_shared"
        self.connection = self.connect()

    def connect(self):
        connection = self.db.connect()
        connection.run(f"SET SESSION AUTHORIZATION {self.role}")
        return connection

    def grant(self, *options, by=None):
        (by or self.db).rows(
            "SELECT walfeed.grant_reader(%s, %s, VARIADIC %s::text[])",
            self.slot,
            self.role,
            list(options or SHARED),
        )

    def peek(self, limit=10_000):
        """The events, and the position of the `progress` that ends them."""
        self.db.flush_wal()
        rows = self.connection.rows("SELECT lsn, data FROM walfeed.peek(%s, %s)", self.slot, limit)
        *events, progress = [parse_event(data) for _, data in rows]
        assert progress == {"op": "progress", "end_lsn": rows[-1][0]}
        assert all(parse_lsn(lsn) <= parse_lsn(rows[-1][0]) for lsn, _ in rows)
        return events, rows[-1][0]

    def confirm(self, lsn):
        self.connection.rows("SELECT walfeed.confirm(%s, %s)", self.slot, lsn)

    def read(self, limit=10_000):
        events, position = self.peek(limit)
        self.confirm(position)
        return events

    def load(self, tables=None):
        lines = self.connection.column("SELECT walfeed.load(%s, %s)", self.slot, tables)
        return [parse_event(line) for line in lines]

    def calls(self):
        return [self.peek, self.load, lambda: self.confirm("0/1")]


def new_rows(events):
    return [event["new"] for event in events if "new" in event]
