"""Where wal2json is no guide: its invalid JSON, its wrong bytes, and what is walfeed's own."""

import json

import pytest

from plugin.wal2json.twins import records, values
from support import wait_until


def changes(reader, **options):
    """The changes of format 1."""
    frames = reader.frames(**options)
    return [change for frame in frames for change in json.loads(frame.payload)["change"]]


def test_type_names_are_escaped(db, drop_in):
    db.run(
        """CREATE SCHEMA "S"; CREATE TYPE "S"."T" AS ENUM ('x')""",
        """CREATE TYPE "a""b" AS ENUM ('x')""",
        """CREATE TABLE t (a "S"."T", b "a""b", c "char"[], PRIMARY KEY (a, b, c))""",
        "INSERT INTO t VALUES ('x', 'x', '{x}')",
    )
    names = ['"S"."T"', 'a"b', '"char"[]']
    [change] = changes(drop_in, include_pk=True, peek=True)
    assert change["columntypes"] == change["pk"]["pktypes"] == names
    [record] = records(drop_in)
    assert [column["type"] for column in record["columns"]] == names


def test_defaults_are_escaped(db, drop_in):
    db.run("""CREATE TABLE t (a text DEFAULT '"\\n\n')""", "INSERT INTO t DEFAULT VALUES")
    default = """'"\\n\n'::text"""
    assert changes(drop_in, include_default=True, peek=True)[0]["columndefaults"] == [default]
    assert records(drop_in, include_default=True)[0]["columns"][0]["default"] == default


def test_bytea_is_hex_under_any_setting(db, drop_in):
    db.run("CREATE TABLE t (a bytea, b bytea[])", r"INSERT INTO t VALUES ('ab\000', '{ab}')")
    drop_in.settings = {"bytea_output": "escape"}
    assert values(records(drop_in)[0]["columns"]) == {"a": "616200", "b": "{ab}"}


def test_a_binary_message_is_sent_whole(db, drop_in):
    contents = [r"\x410042", r"\xff42"]
    for content in contents:
        db.rows("SELECT pg_logical_emit_message(true, 'p', %s::bytea)", content)
    assert [change["content"] for change in changes(drop_in, peek=True)] == contents
    assert [record["content"] for record in records(drop_in)] == contents


def test_the_primary_key_is_whole_when_a_large_part_is_not_in_the_log(db, twins):
    db.run(
        """CREATE TABLE t (id int, large text, other int NOT NULL, n int, PRIMARY KEY (id, large));
           ALTER TABLE t ALTER large SET STORAGE EXTERNAL;
           CREATE UNIQUE INDEX other ON t (other);
           ALTER TABLE t REPLICA IDENTITY USING INDEX other""",
        "INSERT INTO t VALUES (1, repeat('x', 2300), 1, 1)",
        "UPDATE t SET n = 2",
    )
    theirs, ours = (records(side, include_pk=True)[-1]["pk"] for side in (twins.theirs, twins.ours))
    assert [column["name"] for column in theirs] == ["id"]
    assert [column["name"] for column in ours] == ["id", "large"]


def test_a_dropped_change_points_to_the_native_format(db, drop_in):
    db.run("CREATE TABLE t (a int)", "INSERT INTO t VALUES (1)", "DELETE FROM t")
    assert [record["action"] for record in records(drop_in)] == ["I"]
    assert 'no tuple identifier for DELETE in table "public"."t"' in db.log()
    assert "native format" in db.log()


def test_the_records_and_tables_of_the_extension_are_not_sent(db, drop_in):
    db.run("CREATE EXTENSION walfeed", "SELECT walfeed.capture_ddl(true)", "CREATE TABLE t (a int)")
    db.run("INSERT INTO walfeed.feeds VALUES ('f', 't')", "INSERT INTO t VALUES (1)")
    assert [record.get("table") for record in records(drop_in)] == ["t"]


def test_a_running_reader_follows_a_reload(db, walsender, alter_system):
    walsender.slot = db.create_slot(f"{db.name}_ours", "walfeed_wal2json")
    db.run("CREATE TABLE t (a timestamptz)")

    def next_value():
        db.run("INSERT INTO t VALUES ('2031-02-03 00:00+00')")
        return json.loads(stream.frames()[-1].payload)["change"][0]["columnvalues"]

    with walsender.stream() as stream:
        assert next_value() == ["2031-02-03 00:00:00+00"]
        alter_system("TimeZone = 'Asia/Tokyo'")
        wait_until(lambda: next_value() == ["2031-02-03 09:00:00+09"], "the zone shows")


@pytest.mark.since(18)
def test_a_virtual_column_is_left_out(db, drop_in):
    db.run("CREATE TABLE t (a int, v int GENERATED ALWAYS AS (a * 2) VIRTUAL)")
    db.run("INSERT INTO t VALUES (1)")
    assert json.loads(drop_in.frames()[-1].payload)["change"][0]["columnnames"] == ["a"]
