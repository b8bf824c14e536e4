"""What a selection hides appears in no event, error, warning or line of the server's log."""

import random

import psycopg2
import pytest

from plugin.filtering.checks import case, refused, sent

MARKER = "zqmarker"
RESTRICTIONS = [
    "(id, region, card, mail, blank) MASK (card last4, mail hash, blank null)",
    "EXCEPT (unlisted) MASK (card last4, mail hash, blank null)",
]
OPTIONS = {
    "values": ["json", "safe", "text"],
    "include": ["none", "key, xid"],
    "relations": ["on", "off"],
    "updates": ["full", "changed"],
    "max_value_bytes": ["none", "20"],
    "partitions": ["root", "leaf", "inherited"],
    "filter_mode": ["exact", "upsert"],
    "streaming": ["on", "off"],
    "publications": [None, "everything"],
}


def create(db, identity="FULL"):
    db.run(
        "CREATE SCHEMA crm",
        "CREATE TABLE crm.people (id text PRIMARY KEY, region text, unlisted text, card text,"
        " mail text, blank jsonb) PARTITION BY HASH (id)",
        "CREATE TABLE crm.part (blank jsonb, mail text, card text, unlisted text, region text,"
        " id text NOT NULL)",
        "ALTER TABLE crm.people ATTACH PARTITION crm.part FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
        f"ALTER TABLE crm.part REPLICA IDENTITY {identity}, ALTER unlisted SET STORAGE EXTERNAL,"
        " ALTER card SET STORAGE EXTERNAL",
        "CREATE PUBLICATION everything FOR ALL TABLES",
    )


def insert(db, key, region, table="crm.people", size=1):
    secret = f"{MARKER * size} tail"
    db.rows(
        f"INSERT INTO {table} VALUES (%s, %s, %s, %s, %s, to_jsonb(%s::text))",
        *(key, region, secret, secret, secret, secret),
    )


def everything_seen(reader, **options):
    """The events, or the error, with the warnings of both interfaces by way of the log."""
    try:
        seen = "\n".join(reader.lines(peek=True, **options))
    except psycopg2.Error as error:
        seen = str(error)
    return seen + reader.db.log()


@pytest.mark.parametrize("identity", ["FULL", "DEFAULT"])
def test_no_mix_of_options_shows_the_marker(db, reader, mask_key, identity):
    create(db, identity)
    # Without FULL, filter-mode=upsert shows the keys of other rows by design.
    outside = MARKER if identity == "FULL" else "c"
    db.run("BEGIN")
    insert(db, "a", "east")
    insert(db, "b", "east", size=2000)
    insert(db, outside, MARKER, size=9000)
    db.run(
        "COMMIT",
        f"UPDATE crm.people SET mail = mail || '{MARKER}'",
        "UPDATE crm.people SET id = id || '2'",
        f"UPDATE crm.people SET region = '{MARKER}' WHERE id = 'b2'",
        "UPDATE crm.people SET region = 'east' WHERE id = 'b2'",
        "DELETE FROM crm.people",
        "TRUNCATE crm.part",
    )
    reader.settings = {**mask_key.settings, "logical_decoding_work_mem": "64kB"}
    assert MARKER in "".join(reader.lines(peek=True))

    chance, with_deletes = random.Random(identity), 0
    for _ in range(16):
        options = {name: chance.choice(choices) for name, choices in OPTIONS.items()}
        options = {name: value for name, value in options.items() if value}
        items = [f"crm.people {chance.choice(RESTRICTIONS)} WHERE (region = 'east')"]
        items += chance.sample(["*.*", "crm.part", "crm.p* WHERE (true)"], chance.randrange(3))
        options["tables"] = ", ".join(chance.sample(items, len(items)))
        with case(options):
            seen = everything_seen(reader, **options)
            assert MARKER not in seen
            assert "unlisted" not in seen
            with_deletes += '"op":"delete"' in seen
    assert with_deletes >= 4


RENAMES = {
    "hidden column": "ALTER TABLE crm.people RENAME unlisted TO listed",
    "masked column": "ALTER TABLE crm.people RENAME card TO pan",
    "filtered column": "ALTER TABLE crm.people RENAME region TO area",
    "table": "ALTER TABLE crm.people RENAME TO persons",
    "schema": "ALTER SCHEMA crm RENAME TO sales",
    "move": "ALTER TABLE crm.people SET SCHEMA public",
}


@pytest.mark.parametrize("rename", RENAMES)
def test_a_rename_stops_the_feed(db, reader, mask_key, rename):
    create(db)
    db.run("CREATE VIEW entry AS TABLE crm.people")
    insert(db, "a", "east")
    db.run(RENAMES[rename])
    insert(db, "b", "east", table="entry")
    insert(db, "c", MARKER, table="entry")
    reader.settings = mask_key.settings
    tables = f"*.*, crm.people {RESTRICTIONS[1]} WHERE (region = 'east')"
    for partitions in ("root", "leaf"):
        error = refused(reader, "42", "does not exist", tables=tables, partitions=partitions)
        assert MARKER not in error.text + db.log()


@pytest.mark.parametrize(
    "meanwhile",
    ["SELECT", "CREATE PUBLICATION p FOR ALL TABLES"],
    ids=["alone", "among other changes"],
)
def test_a_renamed_schema_does_not_escape_its_pattern(db, reader, meanwhile):
    db.run(
        "CREATE SCHEMA crm; CREATE TABLE crm.people (id int, password text)",
        f"INSERT INTO crm.people VALUES (1, '{MARKER}')",
        "ALTER SCHEMA crm RENAME TO sales",
        meanwhile,  # FOR ALL TABLES outdates every table at once.
        f"INSERT INTO sales.people VALUES (2, '{MARKER}')",
    )
    refused(reader, "42703", "password", tables="*.*, crm.* EXCEPT (password)")


def test_a_column_list_holds_across_renamed_and_added_columns(db, reader):
    db.run(
        "CREATE TABLE t (id int, secret text)",
        f"INSERT INTO t VALUES (1, '{MARKER}')",
        "ALTER TABLE t RENAME secret TO renamed; ALTER TABLE t ADD added text",
        f"INSERT INTO t VALUES (2, '{MARKER}', '{MARKER}')",
    )
    assert sent(reader, tables="* (id)") == [("insert", "t", {"id": 1}), ("insert", "t", {"id": 2})]


def test_a_failing_filter_does_not_quote_the_row(db, reader):
    db.run("CREATE TABLE t (id int, secret text)", f"INSERT INTO t VALUES (1, '{MARKER}')")
    for where in ["encode('a', secret) = ''", "date_part(secret, timestamp '2026-01-01') = 1"]:
        with pytest.raises(psycopg2.Error, match=MARKER) as original:
            db.rows(f"SELECT FROM t WHERE {where}")
        logged = len(db.log())
        tables = f"t (id) WHERE ({where})"
        error = refused(reader, original.value.pgcode, "public.t", where, tables=tables)
        assert MARKER not in error.text + db.log()[logged:]


@pytest.mark.database(encoding="SQL_ASCII")
def test_invalid_text_is_not_quoted_and_does_not_matter_when_hidden(db, reader):
    db.run("CREATE TABLE t (id int, secret text)", rf"INSERT INTO t VALUES (1, E'{MARKER}\xff')")
    error = refused(reader, "22", "public.t", tables="t MASK (secret last4)")
    assert MARKER not in error.text + db.log()
    assert sent(reader, tables="t (id)") == [("insert", "t", {"id": 1})]
    assert sent(reader, tables="t MASK (secret null)") == [
        ("insert", "t", {"id": 1, "secret": None})
    ]
