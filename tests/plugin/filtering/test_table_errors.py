"""`on-table-error=resync`: one table's trouble costs that table alone, and shows nothing."""

import pytest

from plugin.filtering.checks import brief, refused, sent
from plugin.streaming.consumer import Consumer
from support import SqlReader

TABLES = """CREATE TABLE p (id int PRIMARY KEY, ssn text, zone int);
            CREATE TABLE other (id int PRIMARY KEY)"""
RESYNC = ("resync", "p", "error")


@pytest.fixture
def db(db):
    db.run(TABLES)
    return db


def other(number):
    return ("insert", "other", {"id": number})


@pytest.mark.parametrize(
    ("item", "change", "sqlstate"),
    [
        ("p MASK (ssn null)", "ALTER TABLE p RENAME ssn TO tax", "42703"),
        ("p EXCEPT (ssn)", "ALTER TABLE p RENAME ssn TO tax", "42703"),
        ("p (id, zone)", "ALTER TABLE p DROP zone", "42703"),
        ("p (id) WHERE (zone > 0)", "ALTER TABLE p DROP zone", "42703"),
        ("p* WHERE (zone > 0)", "ALTER TABLE p DROP zone", "42703"),
        ("p (id)", "ALTER TABLE p DROP CONSTRAINT p_pkey, ADD PRIMARY KEY (ssn)", "42P10"),
    ],
)
def test_the_hint_gets_past_a_change_of_columns(db, reader, item, change, sqlstate):
    db.run("INSERT INTO p VALUES (1, 'a', 1)", change)
    db.run(
        """INSERT INTO other VALUES (1); INSERT INTO p VALUES (2, 'hidden'), (3, 'hidden too');
           INSERT INTO other VALUES (2); TRUNCATE p, other""",
        "INSERT INTO other VALUES (3)",
        "TRUNCATE p",
    )
    hint = refused(reader, sqlstate, tables=f"{item}, other").hint
    assert "on-table-error=resync" in hint
    assert "missing-names" not in hint or "would also send" in hint
    first, *events = reader.changes(tables=f"{item}, other", on_table_error="resync")
    assert first["new"]["id"] == 1
    assert [brief(event) for event in events] == [
        *(other(1), RESYNC, other(2), ("truncate", ["other"])),
        *(other(3), RESYNC),
    ]
    name = {"schema": "public", "table": "p"}
    assert events[1] == {"op": "resync", **name, "reason": "error", "sqlstate": sqlstate}


def test_the_table_comes_back_in_the_next_transaction(db, reader):
    db.run(
        """ALTER TABLE p RENAME ssn TO tax; INSERT INTO p VALUES (1);
           ALTER TABLE p RENAME tax TO ssn; INSERT INTO p VALUES (2); TRUNCATE p""",
        "INSERT INTO p VALUES (3)",
    )
    assert sent(reader, tables="p (id, ssn)", on_table_error="resync") == [
        RESYNC,
        ("insert", "p", {"id": 3, "ssn": None}),
    ]


def test_a_filter_that_needs_what_the_log_lacks(db, reader):
    db.run(
        """INSERT INTO p VALUES (1, NULL, 1); UPDATE p SET zone = 2;
           INSERT INTO p VALUES (2, NULL, 1); INSERT INTO other VALUES (1)""",
        "INSERT INTO p VALUES (3, NULL, 1)",
    )
    tables = "p (id) WHERE (zone = 1), other"
    assert "on-table-error=resync" in refused(reader, "42P10", tables=tables).hint
    assert sent(reader, tables=tables, on_table_error="resync") == [
        *(("insert", "p", {"id": 1}), RESYNC, other(1)),
        ("insert", "p", {"id": 3}),
    ]


def test_a_renamed_table_holds_back_whatever_it_could_be(db, reader):
    db.run("CREATE TABLE q (id int)", "INSERT INTO q VALUES (1)", "ALTER TABLE p RENAME TO r")
    db.run("INSERT INTO r VALUES (1, 'hidden'); INSERT INTO q VALUES (2)")
    db.run("INSERT INTO other VALUES (1)", "ALTER TABLE r RENAME TO p", "INSERT INTO q VALUES (3)")
    assert sent(reader, tables="*, p EXCEPT (ssn), other", on_table_error="resync") == [
        ("insert", "q", {"id": 1}),
        *(("resync", "r", "error"), ("resync", "q", "error"), other(1)),
        ("insert", "q", {"id": 3}),
    ]


def test_other_errors_still_stop(db, reader):
    db.run("INSERT INTO p VALUES (1, NULL, 0)")
    for sqlstate, options in {
        "22012": {"tables": "p WHERE (1 / zone > 0)"},
        "42883": {"tables": "p WHERE (ssn > 0)"},
        "42704": {"publications": "gone"},
        "55000": {"tables": "p MASK (ssn hash)"},
    }.items():
        hint = refused(reader, sqlstate, on_table_error="resync", **options).hint
        assert "on-table-error" not in hint


@pytest.mark.parametrize("rolls_back", [False, True])
def test_a_streamed_transaction_keeps_exactly_one_resync(db, walsender, rolls_back):
    def write(first):
        writer.run(f"INSERT INTO p SELECT generate_series({first}, {first + 1999})")
        consumer.take(stream.events())

    db.run("ALTER TABLE p DROP zone")
    writer, consumer = db.connect(), Consumer()
    walsender.settings = {"logical_decoding_work_mem": "64kB"}
    with walsender.stream(tables="p (id, zone)", on_table_error="resync", streaming=True) as stream:
        writer.run("BEGIN", "SAVEPOINT s")
        write(0)
        assert consumer.streams
        writer.run("ROLLBACK TO s" if rolls_back else "RELEASE s")
        write(10_000)
        writer.run("COMMIT")
        consumer.take(stream.events())
    assert [brief(event) for event in consumer.committed] == [RESYNC]


def test_the_wal2json_formats_warn_of_each_transaction(db):
    reader = SqlReader(db, db.create_slot(f"{db.slot}_json", "walfeed_wal2json"))
    db.run("ALTER TABLE p DROP zone", *(f"INSERT INTO p VALUES ({n}, 'hidden')" for n in (1, 2)))
    db.run("INSERT INTO other VALUES (77)")
    frames = reader.frames(tables="p (id, zone), other", on_table_error="resync")
    text = b"".join(frame.payload for frame in frames).decode()
    assert "[77]" in text and '"p"' not in text
    assert db.log().count('changes to table "public.p" are left out') == 2
