"""A copy that is kept by applying the events equals SELECT columns FROM table WHERE filter."""

import itertools
import random

import pytest

from plugin.filtering.checks import case
from support import ReplicationReader, SqlReader

FILTERS = [
    "region = 'east'",
    "amount BETWEEN 20 AND 70 OR region IS NULL",
    "NOT (amount < 50) AND id % 3 <> 0",
    "state IN ('open', 'paid')",
    "state > 'open' AND region <> 'west'",
]
KEY_FILTERS = ["id % 2 = 0", "id % 5 IN (1, 2)"]
NOT_FETCHED = object()


class Copy:
    """An exact consumer fails on any event that does not fit; an upserting one takes them all."""

    def __init__(self, upserts):
        self.upserts = upserts
        self.rows = {}

    def apply(self, event):
        if event["op"] == "truncate":
            self.rows.clear()
            return
        row = {}
        if event["op"] != "insert":
            assert self.upserts or event["key"]["id"] in self.rows
            row = self.rows.pop(event["key"]["id"], {})
        if "new" in event:
            row = dict.fromkeys(event.get("unchanged", []), NOT_FETCHED) | row | event["new"]
            assert row["id"] not in self.rows
            self.rows[row["id"]] = row

    def fetch_missing(self, source):
        for key, row in self.rows.items():
            if row.get("note") is NOT_FETCHED:
                row["note"] = source[key]["note"]


def random_statement(chance, keys):
    values = {
        "region": lambda: chance.choice(["'east'", "'west'", "'north'", "NULL"]),
        "amount": lambda: chance.choice([str(chance.randrange(100)), "NULL"]),
        "state": lambda: chance.choice(["'new'", "'open'", "'paid'", "NULL"]),
        "note": lambda: chance.choice(["'short'", f"repeat('{chance.random()}', 200)"]),
    }
    some = f"WHERE id % 3 = {chance.randrange(3)}"
    kind = chance.random()
    if kind < 0.3:
        rows = (
            f"({next(keys)}, {', '.join(value() for value in values.values())})" for _ in range(5)
        )
        return f"INSERT INTO t VALUES {', '.join(rows)}"
    if kind < 0.7:
        column = chance.choice(list(values))
        return f"UPDATE t SET {column} = {values[column]()} {some}"
    if kind < 0.85:
        return f"UPDATE t SET id = {next(keys)} WHERE id = (SELECT min(id) FROM t)"
    if kind < 0.9:
        return f"SAVEPOINT s; UPDATE t SET region = 'east' {some}; ROLLBACK TO s"
    return f"DELETE FROM t {some} AND amount > 30" if kind < 0.99 else "TRUNCATE t"


@pytest.mark.parametrize("partitioned", [False, True], ids=["plain", "partitioned"])
@pytest.mark.parametrize(
    ("identity", "filters", "options"),
    [
        ("FULL", [*FILTERS, "length(note) > 10"], {}),
        ("FULL", FILTERS, {"updates": "changed"}),
        ("DEFAULT", KEY_FILTERS, {}),
        ("DEFAULT", FILTERS, {"filter_mode": "upsert"}),
    ],
    ids=["exact", "changed", "on the key", "upsert"],
)
def test_the_copy_equals_the_query(db, request, partitioned, identity, filters, options):
    chance, keys = random.Random(request.node.name), itertools.count()
    db.run(
        "CREATE TYPE state AS ENUM ('new', 'open', 'paid')",
        "CREATE TABLE t (id int PRIMARY KEY, region text, amount int, state state, note text)"
        + (" PARTITION BY HASH (id)" if partitioned else ""),
        f"ALTER TABLE t ALTER note SET STORAGE EXTERNAL, REPLICA IDENTITY {identity}",
    )
    for part in range(2 if partitioned else 0):
        db.run(
            f"CREATE TABLE t{part} PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER {part})",
            f"ALTER TABLE t{part} REPLICA IDENTITY {identity}",
        )
    reader = (ReplicationReader if partitioned else SqlReader)(db)
    copies = {where: Copy(upserts="filter_mode" in options) for where in filters}
    columns = {
        where: ", ".join(["id", "note", *chance.sample(["region", "amount", "state"], 1)])
        for where in filters
    }
    compared = 0
    for _ in range(3):
        for _ in range(12):
            statements = "; ".join(random_statement(chance, keys) for _ in range(3))
            db.run(f"BEGIN; {statements}; COMMIT")
        for where, copy in copies.items():
            with case(where):
                tables = f"t ({columns[where]}) WHERE ({where})"
                for event in reader.changes(peek=True, tables=tables, **options):
                    copy.apply(event)
                query = (
                    f"SELECT id, to_json(r) FROM (SELECT {columns[where]} FROM t WHERE {where}) r"
                )
                expected = dict(db.rows(query))
                if identity != "FULL":
                    copy.fetch_missing(expected)
                assert copy.rows == expected
                compared += len(expected)
        reader.events()
    assert compared > 30
