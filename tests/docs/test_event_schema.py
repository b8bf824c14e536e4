"""docs/reference/events.schema.json has nothing that is never sent, and refuses what is wrong.

That it has all that is sent is checked wherever a test parses events.
"""

import json
from itertools import chain

import jsonschema_rs
import pytest

from docs.pages import PAGES, blocks
from scripts.scratch import commands
from support import Frame, SqlReader, parse_event
from support.kafka_cluster import Record
from support.schema import OPS, SCHEMA, check_event
from support.tailing import parse_lines

SHIPPED = jsonschema_rs.Draft202012Validator(SCHEMA)
NAME = {"schema": "public", "table": "t"}
INSERT = {"op": "insert", **NAME, "new": {"id": 1}}
BEGIN = {"op": "begin", "xid": 7, "commit_lsn": "0/1A", "time": "2026-12-25T09:00:00.123456+00:00"}
MESSAGE = {"op": "message", "transactional": True, "prefix": "p", "text": ""}
RESYNC = {"op": "resync", **NAME, "reason": "feed"}
COLUMN = {"name": "id", "attnum": 1, "type": "text", "base_type": "text"}
COLUMN |= {"key": True, "nullable": False, "generated": False}
RELATION = {"op": "relation", **NAME, "table_id": 1, "columns": [COLUMN]}


def without(event, field):
    return {name: value for name, value in event.items() if name != field}


WRONG = {
    "no op": without(INSERT, "op"),
    "no row": without(INSERT, "new"),
    "a row that is a list": INSERT | {"new": [1]},
    "an update without key": INSERT | {"op": "update"},
    "a column by its number": INSERT | {"unchanged": [2]},
    "seq from 0": INSERT | {"seq": 0},
    "a quoted xid": BEGIN | {"xid": "7"},
    "a position in lower case": BEGIN | {"commit_lsn": "0/1a"},
    "a local time": BEGIN | {"time": "2026-12-25T09:00:00.123456+01:00"},
    "a commit without end_lsn": BEGIN | {"op": "commit"},
    "no content": without(MESSAGE, "text"),
    "two contents": MESSAGE | {"json": None},
    "nothing to confirm": MESSAGE | {"transactional": False},
    "a position inside a transaction": MESSAGE | {"end_lsn": "0/1A"},
    "a column without type": RELATION | {"columns": [without(COLUMN, "type")]},
}
LATER = {
    "op": {"op": "sequence", "new": 5},
    "field": INSERT | {"extra": 1},
    "field of another op": INSERT | {"old": {}},
    "field of a column": RELATION | {"columns": [COLUMN | {"extra": 1}]},
    "reason": RESYNC | {"reason": "other"},
    "mask": RELATION | {"columns": [COLUMN | {"mask": "other"}]},
}


def test_it_is_a_schema_of_its_draft():
    jsonschema_rs.meta.validate(SCHEMA)


def test_wrong_events_are_refused():
    for event in (INSERT, BEGIN, MESSAGE, RESYNC, RELATION):
        check_event(event)
    assert [name for name, event in WRONG.items() if SHIPPED.is_valid(event)] == []


def test_additions_pass_for_consumers_and_fail_in_each_helper():
    helpers = [
        parse_event,
        lambda line: Frame(0, line.encode()).lines(),
        lambda line: Frame(0, line.encode()).events(),
        lambda line: parse_lines(line + "\n"),
        lambda line: Record(0, None, line.encode(), [], 0).value,
    ]
    for name, event in LATER.items():
        assert SHIPPED.is_valid(event), name
        for parse in helpers:
            with pytest.raises(AssertionError, match="events.schema.json refuses"):
                parse(json.dumps(event, separators=(",", ":")))


def test_the_events_that_the_pages_show():
    shown = [block.text for page in PAGES for block in blocks(page) if block.is_output]
    lines = [line for text in shown for line in text.splitlines() if line.startswith('{"op"')]
    assert lines
    for line in lines:
        check_event(json.loads(line))


TABLES = """
    CREATE EXTENSION walfeed;
    SELECT walfeed.capture_ddl(true);
    CREATE TYPE mood AS ENUM ('calm');
    CREATE TABLE wide (id int PRIMARY KEY, mood mood DEFAULT 'calm', card text, large text);
    ALTER TABLE wide ALTER large SET STORAGE EXTERNAL;
    CREATE TABLE whole (id int PRIMARY KEY, note text);
    ALTER TABLE whole REPLICA IDENTITY FULL;
    CREATE TABLE parted (id int) PARTITION BY LIST (id);
    CREATE TABLE part PARTITION OF parted FOR VALUES IN (1);
    CREATE TABLE filler (id int);
    CREATE TABLE broken (id int)"""
SELECTION = "wide MASK (card hash) WHERE (id > 0), whole, parted, filler, made*"
CHANGES = """
    INSERT INTO wide VALUES (1, DEFAULT, '4000', repeat('x', 5000));
    UPDATE wide SET card = '4001';
    UPDATE wide SET id = -1;
    UPDATE wide SET id = 2;
    DELETE FROM wide;
    INSERT INTO whole VALUES (1, repeat('x', 200));
    UPDATE whole SET id = 2;
    DELETE FROM whole;
    TRUNCATE whole, part;
    INSERT INTO broken VALUES (1);
    CREATE TABLE made (id int);
    ALTER TABLE made ADD added int DEFAULT 7;
    ALTER TABLE made RENAME TO hidden;
    ALTER TABLE hidden RENAME TO made;
    DROP TABLE made;
    SELECT pg_logical_emit_message(true, 'p', each) FROM unnest('{1,a}'::text[]) each;
    SELECT pg_logical_emit_message(true, 'p', '\\x00'::bytea);
    SELECT pg_logical_emit_message(true, 'p', repeat('x', 200));
    SELECT pg_logical_emit_message(false, 'p', '')"""
# More than logical_decoding_work_mem, so that all before it is streamed.
FILL = "INSERT INTO filler SELECT generate_series(1, 1000)"
DETAILS = {"load_details": True, "debezium_details": True, "apply_details": True}
ALL = {"ddl": True, "relations": True, "messages": "p", "json_messages": "p"}


def from_the_plugin(db):
    reader = SqlReader(db, db.create_slot(f"{db.name}_plugin"))
    early = SqlReader(db, db.create_slot(f"{db.name}_early", two_phase=True))
    early.settings = {"logical_decoding_work_mem": "64kB"}
    db.run(f"SELECT pg_replication_origin_create('{db.name}')")
    writer = db.connect()
    writer.run(f"SELECT pg_replication_origin_session_setup('{db.name}')")
    writer.run("BEGIN", "SAVEPOINT kept", CHANGES, FILL, "SAVEPOINT undone", FILL)
    # A message has `subxid` only while its transaction is open.
    yield from early.events(tables=SELECTION, streaming=True, peek=True, **ALL)
    writer.run("ROLLBACK TO undone", "COMMIT")
    writer.run("BEGIN", FILL, "PREPARE TRANSACTION 'large'", "COMMIT PREPARED 'large'")
    writer.run("BEGIN", "INSERT INTO filler VALUES (1)", "PREPARE TRANSACTION 'small'")
    yield from early.events(tables=SELECTION, streaming=True, **ALL)
    writer.run("ROLLBACK PREPARED 'small'", "SELECT pg_replication_origin_session_reset()")
    db.run(f"SELECT pg_replication_origin_drop('{db.name}')")
    yield from early.events(tables=SELECTION, streaming=True)

    options = {"tables": SELECTION, "peek": True, **ALL}
    yield from reader.events(include="xid,commit_lsn,time,seq,key", **DETAILS, **options)
    yield from reader.events(max_value_bytes=100, values="text", **options)
    yield from reader.events(tables="broken (absent)", on_table_error="resync")


def from_the_extension(db, role):
    db.run("INSERT INTO whole VALUES (1, repeat('x', 200))")
    options = ["tables", "whole", "max-value-bytes", "100", "debezium-details", "on"]
    db.rows("SELECT walfeed.grant_reader(%s, %s, VARIADIC %s::text[])", role, role, options)
    for query in ("SELECT walfeed.load(%s)", "SELECT data FROM walfeed.peek(%s)"):
        yield from map(parse_event, db.column(query, role))


def from_the_command(db, tail, kafka, path):
    selection = ("-otables=whole", "-oddl=on", "-orelations=on")
    tail.slot = f"{db.name}_snapshot"
    tail.run(*kafka.flags, "--snapshot", *selection)
    db.run("ALTER TABLE whole ALTER id TYPE bigint")
    tail.run(*kafka.flags, *selection)
    tail.slot = f"{db.name}_compacted"
    tail.run(*kafka.flags, "--create", "--compacted", *selection)
    db.run("UPDATE whole SET id = 2")
    tail.run(*kafka.flags, "--compacted", *selection)
    yield from (record.value for record in kafka.read("public.whole") if record.value)
    tail.slot = f"{db.name}_load"
    yield from tail.run("--snapshot=incremental", "--state", path, *selection)


def fields_of(value, name):
    """Each field of the value and of the objects in it, with the name of its definition."""
    for field, part in value.items():
        yield name, field
        described = SCHEMA["$defs"][name]["properties"][field]
        inner = described.get("items", described).get("$ref", "").removeprefix("#/$defs/")
        if "properties" in SCHEMA["$defs"].get(inner, {}):
            for each in part if isinstance(part, list) else [part]:
                yield from fields_of(each, inner)


def test_every_op_and_field_is_sent(db, tail, mock_kafka, plain_role, path):
    key = db.server.folder / "schema.key"
    key.write_text("k" * 32)
    key.chmod(0o600)
    commands.give_to_server(key)
    db.run(TABLES, f"ALTER DATABASE {db.name} SET walfeed.mask_key_file = '{key}'")
    sent = [
        *from_the_plugin(db),
        *from_the_extension(db, plain_role),
        *from_the_command(db, tail, mock_kafka, path),
    ]
    assert {event["op"] for event in sent} == set(OPS)
    assert all(map(SHIPPED.is_valid, sent))
    described = {
        (name, field)
        for name, definition in SCHEMA["$defs"].items()
        for field in definition.get("properties", ())
    }
    assert described == set(chain.from_iterable(fields_of(each, each["op"]) for each in sent))
