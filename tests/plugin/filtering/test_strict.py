"""The option `strict`, and the warnings that point to it."""

import pytest

from plugin.filtering.checks import case, refused, sent, warnings

PEOPLE = "CREATE TABLE people (id int PRIMARY KEY, email text, ssn text)"
ROW = "INSERT INTO people VALUES (1, 'ada@example.com', '078-05-1120')"
MOODS = """CREATE TYPE mood AS ENUM ('open', 'private'); CREATE DOMAIN temper AS mood;
           CREATE TABLE t (id int PRIMARY KEY, state mood, other temper)"""


def test_it_needs_a_list(db, reader):
    db.run(PEOPLE, "CREATE PUBLICATION p FOR ALL TABLES")
    for options in ({}, {"publications": "p"}, {"exclude_tables": "people"}):
        refused(reader, "22023", '"strict"', '"tables"', strict=True, **options)


def test_the_hint_rewrites_an_item_to_send_the_same(db, reader):
    db.run(PEOPLE, 'CREATE TABLE "Odd" (id int PRIMARY KEY, "A ""b" int)', ROW)
    db.run('INSERT INTO "Odd" VALUES (1, 1), (2, 2)')
    for tables, quoted in {
        "people": "people",
        "people EXCEPT (ssn) WHERE (id > 0 -- all\n)": "people EXCEPT (ssn)",
        "people MASK (ssn last4)": "people MASK (ssn last4)",
        "* WHERE (id < 2), people (id, ssn) MASK (ssn null) WHERE (id > 0)": "* WHERE (id < 2)",
    }.items():
        error = refused(reader, "22023", quoted, strict=True, tables=tables)
        rewritten = error.hint.removeprefix("With today's columns: ")
        with case(rewritten):
            expected = sent(reader, tables=tables)
            assert sent(reader, strict=True, tables=rewritten) == expected != []


def test_a_misspelt_mask_is_refused_and_not_rewritten(db, reader):
    db.run(PEOPLE, ROW)
    for tables in ("people (id, email) MASK (emial null)", "people EXCEPT (emial)"):
        options = {"strict": True, "tables": tables, "missing_names": "ignore"}
        hint = refused(reader, "22023", "emial", **options).hint
        assert "emial" in hint and "email" not in hint


def test_what_comes_later_is_not_sent(db, reader):
    db.run(PEOPLE, ROW, "ALTER TABLE people ADD card text", "ALTER TABLE people RENAME ssn TO tax")
    db.run(
        "CREATE TABLE people_old AS TABLE people", "INSERT INTO people VALUES (2, 'b', 'c', 'd')"
    )
    tables = "people (id, ssn) MASK (ssn null), gone (id)"
    assert sent(reader, strict=True, tables=tables, missing_names="ignore") == [
        ("insert", "people", {"id": 1, "ssn": None}),
        ("insert", "people", {"id": 2}),
    ]
    assert warnings(db) == []


def test_a_renamed_partition_does_not_fall_back_on_its_parent(db, reader):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY LIST (id)",
        "CREATE TABLE t1 PARTITION OF t DEFAULT",
        "ALTER TABLE t1 RENAME TO t2",
        "INSERT INTO t VALUES (1, 'hidden')",
    )
    options = {"strict": True, "tables": "t (id, v), t1 (id)", "missing_names": "ignore"}
    refused(reader, "42P01", "t1", **options)
    assert sent(reader, on_table_error="resync", **options) == [("resync", "t", "error")]


@pytest.mark.parametrize(
    "condition",
    [
        "state <> 'private'",
        "'private' <> other",
        "NOT state = 'private'",
        "state NOT IN ('private', 'private')",
        "state <> ALL ('{private}')",
        "state IS DISTINCT FROM 'private'",
        "state::text <> 'private'",
        "state::varchar <> 'private'",
        "CASE state WHEN 'private' THEN false ELSE true END",
    ],
)
def test_a_label_must_exist(db, sql_reader, condition):
    db.run(MOODS, "INSERT INTO t VALUES (1, 'open', 'open'), (2, 'private', 'private')")
    options = {"strict": True, "tables": f"t (id) WHERE ({condition})"}
    assert sent(sql_reader, **options) == [("insert", "t", {"id": 1})]
    db.run("ALTER TYPE mood RENAME VALUE 'private' TO 'closed'")
    db.run("INSERT INTO t VALUES (3, 'closed', 'closed')")
    refused(sql_reader, "22023", 'no label "private"', **options)
    assert sent(sql_reader, on_table_error="resync", **options)[1:] == [("resync", "t", "error")]


def test_a_short_key(db, reader, mask_key):
    db.run(PEOPLE, ROW)
    reader.settings, tables = mask_key.settings, "people (id, ssn) MASK (ssn hash)"
    mask_key.path.write_bytes(b"k" * 16)
    assert sent(reader, strict=True, tables=tables) and warnings(db) == []
    mask_key.path.write_bytes(b"k" * 15)
    refused(reader, "22023", "shorter than 16 bytes", strict=True, tables=tables)
    assert sent(reader, tables=tables)
    [warning] = warnings(db)
    assert "shorter than 16 bytes" in warning


def test_a_selection_that_fails_open_warns_once(db, reader):
    db.run(PEOPLE, ROW, "ALTER TABLE people ADD a int", "DELETE FROM people")
    for quiet in ({"tables": "*"}, {"tables": "people EXCEPT (ssn)", "strict": False}):
        assert sent(reader, **quiet)
    assert warnings(db) == []
    sent(reader, tables="people EXCEPT (ssn)")
    [warning] = warnings(db)
    assert "new or renamed column" in warning and "strict=on" in db.log()


def test_a_generated_column_that_shows_a_hidden_one_warns(db, reader):
    db.run(
        PEOPLE, "ALTER TABLE people ADD area text GENERATED ALWAYS AS (left(ssn, 3)) STORED", ROW
    )
    for quiet in ("(id, ssn, area)", "(id, email)", "(id, area) MASK (area null)"):
        assert sent(reader, strict=True, tables=f"people {quiet}")
    assert warnings(db) == []
    for count, loud in enumerate(["(id, area)", "(id, ssn, area) MASK (ssn last4)"], 1):
        sent(reader, strict=True, tables=f"people {loud}")
        assert len(warnings(db)) == count and '"area"' in warnings(db)[-1]


def test_relations_name_the_masks_and_the_key(db, reader, mask_key):
    def masks():
        tables = "people (id, email, ssn) MASK (email hash, ssn last4)"
        relation = reader.changes(peek=True, relations=True, tables=tables)[0]
        return [(each.get("mask"), each.get("mask_key")) for each in relation["columns"]]

    db.run(PEOPLE, ROW)
    reader.settings = mask_key.settings
    bare, (method, key), last4 = masks()
    assert (bare, method, last4) == ((None, None), "hash", ("last4", None))
    assert len(bytes.fromhex(key)) == 4 and masks()[1] == ("hash", key)
    mask_key.path.write_bytes(mask_key.secret + b"!")
    assert masks()[1][1] != key
