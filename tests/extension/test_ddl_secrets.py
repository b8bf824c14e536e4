"""DDL capture shows no password and nothing that the selection hides, and trusts only itself."""

import pytest

from extension.calls import PARTITIONED, outline, set_feed, skip_ahead
from plugin.filtering.checks import case
from support import ReplicationReader, parse_event

pytestmark = pytest.mark.usefixtures("capture")


def test_no_password_reaches_the_log(db, sql_reader, server):
    db.create_slot("raw", plugin="test_decoding")
    role = f"{db.name}_login"
    db.run(
        f"CREATE TABLE t (id int); CREATE ROLE {role} PASSWORD 'hunter2'; CREATE TABLE u ()",
        f"ALTER ROLE {role} PASSWORD 'hunter2'",
        f"DO $$ BEGIN ALTER ROLE {role} PASSWORD 'hunter2'; ALTER TABLE u ADD a int; END $$",
        "CREATE FOREIGN DATA WRAPPER w; CREATE SERVER far FOREIGN DATA WRAPPER w",
        "CREATE USER MAPPING FOR PUBLIC SERVER far OPTIONS (password 'hunter2')",
        "CREATE TABLE a AS SELECT length('host=h Password=hunter2')",
        "CREATE TABLE b AS SELECT length('postgresql://me:hunter2@h/d')",
        "ALTER TABLE t /* the password is hunter2 */ ADD a int",
        "ALTER TABLE t ADD password text",
    )
    db.flush_wal()
    records = db.column("SELECT data FROM pg_logical_slot_get_binary_changes('raw', NULL, NULL)")
    raw = b"".join(records)
    assert b"ADD password text" in raw and b"hunter2" not in raw
    texts = [event.get("sql") for event in sql_reader.events(ddl=True) if event["op"] == "ddl"]
    assert texts == [
        "CREATE TABLE t (id int)",
        "CREATE TABLE u ()",
        *[None] * 4,
        "ALTER TABLE t ADD password text",
    ]


def test_hidden_columns_and_tables_appear_nowhere(db, reader):
    db.run(
        PARTITIONED,
        "ALTER TABLE t ADD secret int",
        "CREATE TABLE people (id int PRIMARY KEY, secret int UNIQUE)",
        "CREATE TABLE secret_table (id int PRIMARY KEY); CREATE TABLE secret_too ()",
        "CREATE TABLE open (id int); CREATE TABLE open_too ()",
    )
    tables = "t EXCEPT (secret), people (id), open*"
    set_feed(db, tables)
    skip_ahead(db)
    statements = [
        "ALTER TABLE people ADD secret_more text DEFAULT 'secret'",
        "ALTER TABLE people RENAME secret_more TO secret_less",
        "CREATE INDEX ON people (secret)",
        "ALTER TABLE t1 ADD CHECK (secret > 0)",
        "CREATE TABLE t3 PARTITION OF t (secret DEFAULT 1) DEFAULT",
        "ALTER TABLE open ADD FOREIGN KEY (id) REFERENCES people (secret)",
        "ALTER TABLE open ADD FOREIGN KEY (id) REFERENCES people (secret) NOT VALID",
        "ALTER TABLE open ADD FOREIGN KEY (id) REFERENCES secret_table",
        "CREATE TABLE open_copy AS SELECT id FROM people WHERE secret = 1",
        "DROP TABLE open_too, secret_too",
    ]
    db.run(*statements)
    for options in [{"tables": tables}, {"feed": "f"}]:
        lines = reader.lines(peek=True, ddl=True, transactions=False, **options)
        assert len(lines) == len(statements)
        assert [line for line in lines if "secret" in line] == []


def test_a_statement_of_many_parts_shows_nothing_hidden(db, sql_reader):
    db.run("CREATE TABLE people (id int, secret int)")
    skip_ahead(db)
    db.run("CREATE SCHEMA s CREATE TABLE t () CREATE VIEW v AS SELECT secret FROM public.people")
    [event] = sql_reader.changes(ddl=True, tables="people (id), s.*")
    assert "secret" not in str(event)


def test_an_unrestricted_table_keeps_its_text_beside_a_restricted_one(db, sql_reader):
    db.run("CREATE TABLE people (id int, secret int); CREATE TABLE open ()")
    skip_ahead(db)
    db.run("ALTER TABLE people ADD a int; ALTER TABLE open ADD a int")
    events = sql_reader.changes(ddl=True, tables="people (id), open")
    assert [event.get("sql") for event in events] == [None, "ALTER TABLE open ADD a int"]


def test_backfill_is_masked(db, sql_reader):
    db.run("CREATE TABLE t ()")
    skip_ahead(db)
    db.run("ALTER TABLE t ADD a text DEFAULT 'secret 1234', ADD b text DEFAULT 'secret'")
    [line] = sql_reader.lines(ddl=True, transactions=False, tables="t MASK (a last4, b null)")
    [table] = parse_event(line)["tables"]
    assert [column["backfill"] for column in table["columns"]] == ["****1234", None]
    assert "secret" not in line


@pytest.mark.since(15)
def test_a_publications_column_list_is_a_restriction(db, sql_reader):
    db.run("CREATE TABLE t (id int, secret int); CREATE PUBLICATION p FOR TABLE t (id)")
    skip_ahead(db)
    db.run("ALTER TABLE t DROP secret")
    [event] = sql_reader.changes(ddl=True, publications="p")
    assert outline([event]) == ["ALTER TABLE: t(id)"] and "sql" not in event


def test_forged_and_copied_records_are_passed_over(db, user, reader):
    db.create_slot("raw", plugin="test_decoding")
    user.run("CREATE TABLE t (id int)")
    with ReplicationReader(db, "raw").stream() as stream:
        [record] = [
            frame.payload.partition(b"content:")[2]
            for frame in stream.frames()
            if b"prefix: walfeed.ddl" in frame.payload
        ]
    assert b"CREATE TABLE t" in record
    skip_ahead(db)
    forgeries = [record, record[:33], record[:-1], record + b"x", b"\x02" + record[1:], b""]
    for content in [*forgeries, b'{"op":"ddl","tag":"DROP TABLE"}', b"\x01" + b"\xff" * 999]:
        for transactional in (True, False):
            user.rows(
                "SELECT pg_logical_emit_message(%s, 'walfeed.ddl', %s)", transactional, content
            )
    user.run("INSERT INTO t VALUES (1)")
    for options in [{"ddl": True}, {}, {"messages": "walfeed.ddl"}]:
        with case(options):
            assert outline(reader.events(peek=True, **options)) == ["insert t: 1"]
