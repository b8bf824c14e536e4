"""For random publications and changes, walfeed sends what pgoutput sends."""

import itertools
import random

import psycopg2
import pytest

from plugin.filtering import pgoutput
from plugin.filtering.checks import case, refused
from support import ReplicationReader, SqlReader

ACTIONS = ["insert", "update", "delete", "truncate"]
COLUMNS = ["id int NOT NULL", "part int NOT NULL", "region text", "amount numeric", "note text"]
KEY_FILTERS = ["id % 2 = 0", "id % 3 <> 1", "part > 0", "part IN (0, 2) OR id < 20", "false"]
OTHER_FILTERS = ["region = 'east'", "amount > 40", "region IS NULL", "length(note) > 100"]

# The tables that are written to, each with those that share its rows.
LEAVES = ["low", "far.young", "old"]
FAMILIES = {
    "plain": ["plain"],
    "far.other": ["far.other"],
    "root": ["root", "far.middle", *LEAVES],
}
TABLES = [table for family in FAMILIES.values() for table in family]


class Scenario:
    def __init__(self, db, seed):
        self.db = db
        self.random = random.Random(seed)
        self.ids = itertools.count()
        self.oracle = db.create_slot(f"{db.slot}_oracle", "pgoutput")
        self.is_full, self.column_list = {}, {}
        db.run("CREATE SCHEMA far")
        for family in FAMILIES.values():
            self.create_family(family)
        db.run(
            "ALTER TABLE root ATTACH PARTITION low FOR VALUES IN (0);"
            "ALTER TABLE root ATTACH PARTITION far.middle FOR VALUES IN (1, 2);"
            "ALTER TABLE far.middle ATTACH PARTITION old FOR VALUES FROM (MINVALUE) TO (40);"
            "ALTER TABLE far.middle ATTACH PARTITION far.young DEFAULT"
        )

    def create_family(self, tables):
        is_full = self.random.random() < 0.5
        listed = ["id", "part", *self.random.sample(["region", "amount", "note"], 2)]
        for table in tables:
            self.is_full[table] = is_full
            # The server refuses updates under FULL when a column list is published.
            self.column_list[table] = "" if is_full else f"({', '.join(listed)})"
            columns = ", ".join(self.random.sample([*COLUMNS, "gone int"], len(COLUMNS) + 1))
            by = {"root": "LIST (part)", "far.middle": "RANGE (id)"}.get(table)
            self.db.run(
                f"CREATE TABLE {table} ({columns}, PRIMARY KEY (id, part))"
                f" {f'PARTITION BY {by}' if by else ''};"
                f"ALTER TABLE {table} DROP gone, ALTER note SET STORAGE EXTERNAL,"
                f" REPLICA IDENTITY {'FULL' if is_full else 'DEFAULT'}"
            )

    def item(self, table, list_chance):
        """A table with restrictions, in the syntax that publications and `tables` share."""
        filters = KEY_FILTERS + (OTHER_FILTERS * 2 if self.is_full[table] else [])
        columns = self.column_list[table] if self.random.random() < list_chance else ""
        where = f"WHERE ({self.random.choice(filters)})" if self.random.random() < 0.7 else ""
        return f"{table} {columns} {where}"

    def actions(self):
        return ", ".join(self.random.sample(ACTIONS, self.random.choice([1, 2, 3, 4, 4, 4])))

    def members(self, via_root):
        """What may follow FOR or SET in a publication."""
        can_restrict = self.db.server.major >= 15
        has_schema = can_restrict and self.random.random() < 0.25
        items = [
            self.item(table, 0 if has_schema else 0.3)
            if can_restrict and (via_root or table not in ("root", "far.middle"))
            else table
            for table in self.random.sample(TABLES, self.random.randint(1, 4))
        ]
        schema = f", TABLES IN SCHEMA {self.random.choice(['far', 'public'])}"
        return f"TABLE {', '.join(items)}{schema if has_schema else ''}"

    def publish(self, name, members, via_root, actions):
        self.db.run(
            f"CREATE PUBLICATION {name} FOR {members}"
            f" WITH (publish = '{actions}', publish_via_partition_root = {via_root})"
        )

    def statement(self):
        choose = self.random.choice
        table = choose([*FAMILIES, "root"])
        some = f"WHERE id % 4 = {self.random.randrange(4)}"
        values = {
            "part": lambda: choose("012"),
            "region": lambda: choose(["'east'", "'west'", "NULL"]),
            "amount": lambda: choose(["1.50", "99", "NULL"]),
            "note": lambda: choose(["'short'", "NULL", "repeat('long', 600)"]),
        }
        kind = self.random.random()
        if kind < 0.35:
            rows = ", ".join(
                f"({next(self.ids)}, {', '.join(value() for value in values.values())})"
                for _ in range(4)
            )
            return f"INSERT INTO {table} (id, {', '.join(values)}) VALUES {rows}"
        if kind < 0.7:
            column = choose(list(values))
            return f"UPDATE {table} SET {column} = {values[column]()} {some}"
        if kind < 0.82:
            newest = f"(SELECT max(id) FROM {table})"
            return f"UPDATE {table} SET id = {next(self.ids)} WHERE id = {newest}"
        if kind < 0.94:
            return f"DELETE FROM {table} {some}"
        return f"TRUNCATE {', '.join(self.random.sample(TABLES, choose([1, 2])))}"

    def write(self, transactions):
        for _ in range(transactions):
            self.db.run("; ".join(self.statement() for _ in range(3)))

    def compare(self, reader, publications, options):
        """Returns how many events were alike."""
        try:
            expected = pgoutput.peek(self.db, self.oracle, publications)
        except psycopg2.errors.FeatureNotSupported:
            refused(reader, "0A000", "different column lists", peek=True, **options)
            return 0
        events = reader.changes(peek=True, values="text", **options)
        events = [event for event in events if event["op"] != "resync"]
        for ours, theirs in zip(events, expected, strict=False):
            before = theirs.pop("before", None)
            if ours["op"] == theirs["op"] and ours["op"] in ("update", "delete"):
                theirs["key"] = {name: before[name] for name in ("id", "part")}
            assert ours == theirs
            assert list(ours.get("new", [])) == list(theirs.get("new", []))
        assert len(events) == len(expected)
        return len(events)


def reader_for(db, seed):
    return (SqlReader, ReplicationReader)[seed % 2](db)


@pytest.mark.parametrize("seed", range(6))
def test_publications_mean_what_they_mean_to_pgoutput(db, seed):
    scenario, reader = Scenario(db, seed), reader_for(db, seed)
    chance = scenario.random
    via_root = {f"p{number}": chance.random() < 0.5 for number in range(6)}
    for name, is_via_root in via_root.items():
        members = "ALL TABLES" if name == "p0" else scenario.members(is_via_root)
        scenario.publish(name, members, is_via_root, scenario.actions())
    for _ in range(4):
        scenario.write(6)
        name = chance.choice(list(via_root)[1:])
        db.run(
            f"ALTER PUBLICATION {name} SET {scenario.members(via_root[name])}",
            f"ALTER PUBLICATION {chance.choice(list(via_root))}"
            f" SET (publish = '{scenario.actions()}')",
        )
    scenario.write(6)

    several = [", ".join(chance.sample(list(via_root), size)) for size in (2, 2, 2, 2, 3, 3, 4)]
    alike = 0
    for names in [*via_root, *several]:
        with case(names):
            alike += scenario.compare(reader, names, {"publications": names})
    assert alike > 300


@pytest.mark.since(15)
@pytest.mark.parametrize("seed", range(100, 104))
def test_tables_means_what_the_same_publication_means(db, seed):
    scenario, reader = Scenario(db, seed), reader_for(db, seed)
    selections = {}
    for number, partitions in enumerate([["root"], ["far.middle", "low"], LEAVES] * 2):
        via_root = partitions != LEAVES
        tables = ", ".join(scenario.item(name, 0.5) for name in ["plain", "far.other", *partitions])
        actions = scenario.actions()
        scenario.publish(f"p{number}", f"TABLE {tables}", via_root, actions)
        mode = "root" if via_root else "leaf"
        selections[f"p{number}"] = {"tables": tables, "actions": actions, "partitions": mode}
    scenario.write(30)

    alike = 0
    for name, options in selections.items():
        with case(options):
            alike += scenario.compare(reader, name, options)
    assert alike > 100
