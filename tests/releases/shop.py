"""A table, changes to it, and the table as a consumer of its events would have it."""

import json

TABLE = """CREATE TABLE t (id int PRIMARY KEY, region text, amount int);
           ALTER TABLE t REPLICA IDENTITY FULL"""
EAST = "t WHERE (region = $$east$$)"


def write(db):
    """Transactions that add, change and remove rows, and move some between the regions."""
    db.run(
        """INSERT INTO t (id, region, amount)
           SELECT id, (ARRAY['east', 'west'])[id % 2 + 1], 0
           FROM (SELECT coalesce(max(id), 0) AS last FROM t) AS t,
                generate_series(last + 1, last + 10) AS id""",
        "UPDATE t SET amount = amount + 1 WHERE id % 3 = 0",
        """UPDATE t SET region = CASE region WHEN 'east' THEN 'west' ELSE 'east' END
           WHERE id % 5 = 1""",
        "DELETE FROM t WHERE id = (SELECT min(id) FROM t)",
    )


def table(db, where="true"):
    rows = {row["id"]: row for row in db.column(f"SELECT to_json(t) FROM t WHERE {where}")}
    assert rows
    return rows


def parse(text):
    return [json.loads(line) for line in text.splitlines()]


def read_files(path):
    """The events of the rotated files and then the current one."""
    files = [*sorted(path.parent.glob(f"{path.name}.[0-9A-F]*")), path]
    return [event for file in files for event in parse(file.read_text())]


def replay(events):
    """The rows by id. A change that is repeated, or whose row is missing, fails."""
    rows = {}
    for event in events:
        if event["op"] in ("update", "delete"):
            assert rows.pop(event["key"]["id"]) == event["old"]
        if event["op"] in ("read", "insert", "update"):
            assert event["new"]["id"] not in rows
            rows[event["new"]["id"]] = event["new"]
        if event["op"] == "ddl":
            for column in event["tables"][0]["columns"]:
                for row in rows.values():
                    row.setdefault(column["name"], column.get("backfill"))
    return rows


def take(db, slot, *options, function="pg_logical_slot_get_changes"):
    """The lines that the slot holds, read in the session of `db`, so with its library."""
    db.flush_wal()
    query = f"SELECT data FROM {function}(%s, NULL, NULL, VARIADIC %s::text[])"
    return "".join(f"{line}\n" for line in db.column(query, slot, list(options)))


def peek(db, slot, *options):
    return take(db, slot, *options, function="pg_logical_slot_peek_changes")
