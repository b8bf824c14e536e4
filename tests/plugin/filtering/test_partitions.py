"""Partitions and inheritance children: whose name, columns, key and restrictions they get."""

import pytest

from plugin.filtering.checks import case, ids, sent

TREE = """
    CREATE TABLE root (id int, part int, note text, PRIMARY KEY (id, part))
        PARTITION BY LIST (part);
    CREATE TABLE near PARTITION OF root FOR VALUES IN (1);
    CREATE TABLE middle (part int NOT NULL, id int NOT NULL, note text) PARTITION BY RANGE (id);
    CREATE TABLE deep (note text, gone int, part int NOT NULL, id int NOT NULL);
    ALTER TABLE deep DROP gone;
    ALTER TABLE middle ATTACH PARTITION deep DEFAULT;
    ALTER TABLE root ATTACH PARTITION middle FOR VALUES IN (2)
"""
ROWS = "INSERT INTO root VALUES (1, 1, 'a'), (2, 2, 'b')"
FAMILY = """
    CREATE TABLE parent (id int PRIMARY KEY, note text);
    CREATE SCHEMA internal;
    CREATE TABLE internal.chunk (extra int, note text, id int PRIMARY KEY);
    ALTER TABLE internal.chunk INHERIT parent;
    CREATE TABLE internal.grandchild () INHERITS (internal.chunk)
"""
ORDER = {
    "root": ["id", "part", "note"],
    "near": ["id", "part", "note"],
    "middle": ["part", "id", "note"],
    "deep": ["note", "part", "id"],
}


def test_rows_go_under_the_highest_selected_ancestor(db, reader):
    db.run(TREE, ROWS)
    rows = dict(db.rows("SELECT id, to_json(root) FROM root"))
    for options, expected in [
        ({}, ["root", "root"]),
        ({"tables": "deep, root"}, ["root", "root"]),
        ({"tables": "middle, near"}, ["near", "middle"]),
        ({"tables": "deep"}, ["deep"]),
        ({"partitions": "leaf"}, ["near", "deep"]),
        ({"partitions": "leaf", "tables": "middle"}, ["deep"]),
        ({"partitions": "inherited"}, ["root", "root"]),
        ({"exclude_tables": "middle"}, ["root"]),
        ({"exclude_tables": "root", "tables": "deep", "partitions": "leaf"}, []),
    ]:
        with case(options):
            events = sent(reader, **options)
            assert [table for _, table, _ in events] == expected
            for _, table, row in events:
                assert (row, list(row)) == (rows[row["id"]], ORDER[table])


def test_restrictions_of_every_level_apply(db, reader):
    db.run(TREE, ROWS, "INSERT INTO root VALUES (3, 2, 'c'), (4, 2, 'd')")
    tables = "root EXCEPT (note) WHERE (root.note <> 'c'), deep WHERE (id > 2)"
    for partitions in ("root", "leaf"):
        rows = reader.new_rows(peek=True, tables=tables, partitions=partitions)
        assert rows == [{"id": 1, "part": 1}, {"id": 4, "part": 2}]


def test_a_row_that_moves_is_deleted_and_inserted(db, reader):
    db.run(TREE, ROWS, "UPDATE root SET part = 2 WHERE id = 1")
    assert sent(reader)[2:] == [
        ("delete", "root", {"id": 1, "part": 1}),
        ("insert", "root", {"id": 1, "part": 2, "note": "a"}),
    ]


def test_the_replica_identity_is_the_leafs(db, reader):
    db.run(TREE, "ALTER TABLE root REPLICA IDENTITY FULL; ALTER TABLE deep REPLICA IDENTITY FULL")
    db.run(ROWS, "DELETE FROM root")
    olds = [event.get("old") for event in reader.changes()[2:]]
    assert olds == [None, {"id": 2, "part": 2, "note": "b"}]


@pytest.mark.parametrize(
    ("by", "key"), [("id", {"id": 1}), ("part", None), ("(id + part)", None)], ids=str
)
def test_a_key_is_reported_only_if_it_decides_the_partition(db, sql_reader, by, key):
    db.run(
        f"CREATE TABLE root (id int, part int) PARTITION BY LIST ({by})",
        "CREATE TABLE middle PARTITION OF root DEFAULT PARTITION BY LIST (id)",
        "CREATE TABLE leaf PARTITION OF middle (PRIMARY KEY (id)) DEFAULT",
        "INSERT INTO root VALUES (1, 1); DELETE FROM root",
    )
    assert sent(sql_reader)[1] == ("delete", "root", key)
    assert sent(sql_reader, tables="middle")[1] == ("delete", "middle", {"id": 1})


def test_names_follow_renames_attaching_and_detaching(db, reader):
    insert = "INSERT INTO deep VALUES ('', 2, {})".format
    db.run(TREE, insert(1), "ALTER TABLE root RENAME TO top", insert(2))
    db.run("ALTER TABLE top DETACH PARTITION middle", insert(3))
    db.run("ALTER TABLE top ATTACH PARTITION middle FOR VALUES IN (2)", insert(4))
    assert [table for _, table, _ in sent(reader)] == ["root", "top", "middle", "top"]
    assert ids(reader, tables="top") == [2, 4]


def test_truncating_a_part_of_a_reported_table_asks_for_a_resync(db, reader):
    db.run(TREE, "CREATE TABLE other ()")
    resync = ("resync", "root", "truncate")
    for tables, options, expected in [
        ("root", {}, [("truncate", ["root"])]),
        ("root", {"partitions": "leaf"}, [("truncate", ["deep", "near"])]),
        ("root", {"tables": "middle"}, [("truncate", ["middle"])]),
        ("deep", {}, [resync]),
        ("middle, near, other", {}, [("truncate", ["other"]), resync]),
        ("deep", {"partitions": "leaf"}, [("truncate", ["deep"])]),
        ("deep", {"exclude_tables": "deep"}, []),
        ("deep", {"actions": "insert"}, []),
    ]:
        db.run(f"TRUNCATE {tables}")
        with case((tables, options)):
            assert sent(reader, **options) == expected
        reader.events()
    db.run("TRUNCATE near")
    _, event, _ = reader.events()
    assert event == {"op": "resync", "schema": "public", "table": "root", "reason": "truncate"}


def test_children_go_under_their_parent_only_when_asked(db, reader):
    db.run(
        FAMILY,
        "INSERT INTO parent VALUES (1, 'a')",
        "INSERT INTO internal.chunk VALUES (0, 'b', 1)",
        "INSERT INTO internal.grandchild VALUES (0, 'c', 3)",
        "DELETE FROM parent WHERE id = 1",
    )
    assert sent(reader, tables="parent") == [
        ("insert", "parent", {"id": 1, "note": "a"}),
        ("delete", "parent", {"id": 1}),
    ]
    assert sent(reader, tables="parent WHERE (id = 1)", partitions="inherited") == [
        ("insert", "parent", {"id": 1, "note": "a"}),
        ("insert", "parent", {"id": 1, "note": "b"}),
        ("delete", "parent", None),
        ("delete", "parent", None),
    ]
    rows = reader.new_rows(tables="parent EXCEPT (note)", partitions="inherited")
    assert rows == [{"id": 1}, {"id": 1}, {"id": 3}]


def test_a_parent_loses_its_key_with_its_first_child(db, reader):
    change = "INSERT INTO parent VALUES (1); DELETE FROM parent"
    db.run("CREATE TABLE parent (id int PRIMARY KEY)", change)
    db.run("CREATE TABLE child () INHERITS (parent)", change)
    assert [key for _, _, key in sent(reader, partitions="inherited")[1::2]] == [{"id": 1}, None]


def test_a_child_of_two_parents_has_the_first_ones_name_and_both_restrictions(db, reader):
    db.run(
        "CREATE TABLE b (id int, x int); CREATE TABLE a (id int, x int, y int)",
        "CREATE TABLE child () INHERITS (a, b)",
        "INSERT INTO child VALUES (1, 1, 1)",
    )
    events = sent(reader, tables="a, b EXCEPT (x)", partitions="inherited")
    assert events == [("insert", "a", {"id": 1, "y": 1})]


def test_truncating_a_family(db, reader):
    db.run(FAMILY, "TRUNCATE parent", "TRUNCATE ONLY parent", "TRUNCATE internal.grandchild")
    resync = ("resync", "parent", "truncate")
    assert sent(reader, partitions="inherited") == [("truncate", ["parent"]), resync, resync]


def test_a_leaf_follows_the_schema_and_the_columns_of_its_root(db, reader):
    insert = "INSERT INTO leaf VALUES (1)"
    db.run("CREATE SCHEMA s; CREATE TABLE s.root (a int) PARTITION BY LIST (a)")
    db.run("CREATE TABLE leaf PARTITION OF s.root DEFAULT", insert)
    db.run("ALTER SCHEMA s RENAME TO z", insert, "ALTER TABLE z.root SET SCHEMA public", insert)
    db.run("ALTER TABLE root RENAME a TO b", insert)
    assert [(event["schema"], *event["new"]) for event in reader.changes()] == [
        ("s", "a"),
        ("z", "a"),
        ("public", "a"),
        ("public", "b"),
    ]
