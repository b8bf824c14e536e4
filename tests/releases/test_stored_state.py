"""What was stored with a release opens, whole, in this one. The tables are the oracle."""

import pytest

from releases.shop import EAST, TABLE, parse, peek, read_files, replay, table, take, write
from scripts.scratch import Server
from support import ops

FEEDS = "SELECT * FROM walfeed.feeds ORDER BY name"


def test_a_slot_with_a_backlog(db, new, upgrade):
    write(db)
    events = parse(take(db, db.slot))
    write(db)
    upgrade()
    write(db)
    events += parse(new.catch_up(db, "tail", db.slot))
    assert replay(events) == table(db)


def test_a_slot_under_wal2jsons_name(db, upgrade):
    def row(columns):
        return {column["name"]: column["value"] for column in columns}

    def native(change):
        if change["action"] in "BC":
            return {"op": "framing"}
        op = {"I": "insert", "U": "update", "D": "delete"}[change["action"]]
        before, after = row(change.get("identity", [])), row(change.get("columns", []))
        return {"op": op, "key": before, "old": before, "new": after}

    options = (db.create_slot("theirs", plugin="walfeed_wal2json"), "format-version", "2")
    write(db)
    lines = take(db, *options)
    write(db)
    upgrade()
    write(db)
    lines += take(db, *options)
    assert replay(map(native, parse(lines))) == table(db)


def test_two_phase_slots_with_pending_transactions(db, old, new, upgrade, tmp_path):
    to_file = ("tail", "filed", "--create", "-otwo-phase=on", "--file", tmp_path / "events")
    db.create_slot("raw", two_phase=True)
    db.create_slot("filed", two_phase=True)
    write(db)
    for gid, key in (("kept", -1), ("undone", -2)):
        db.run("BEGIN", f"INSERT INTO t VALUES ({key}, 'east', 1)", f"PREPARE TRANSACTION '{gid}'")
    write(db)
    old.catch_up(db, *to_file)
    before = parse(take(db, "raw"))
    assert ops(before).count("prepare") == 2

    upgrade()
    new.catch_up(db, *to_file)
    assert replay(read_files(tmp_path / "events")) == table(db)
    db.run("COMMIT PREPARED 'kept'", "ROLLBACK PREPARED 'undone'")
    outcomes = [(event["op"], event["gid"]) for event in parse(take(db, "raw"))]
    assert outcomes == [("commit_prepared", "kept"), ("rollback_prepared", "undone")]
    assert -1 in table(db)
    write(db)
    new.catch_up(db, *to_file)
    assert replay(read_files(tmp_path / "events")) == table(db)


def test_a_feed_and_its_earlier_rules(db, new, upgrade):
    db.rows("INSERT INTO walfeed.feeds VALUES ('f', %s)", EAST)
    write(db)
    under_the_first = table(db, "region = 'east'")
    db.run("UPDATE walfeed.feeds SET tables = replace(tables, 'east', 'west')")
    stored = db.rows(FEEDS)
    upgrade()
    assert db.rows(FEEDS) == stored

    events = parse(new.catch_up(db, "tail", db.slot, "-ofeed=f"))
    assert ops(events)[-3:] == ["begin", "resync", "commit"]
    assert replay(events) == under_the_first
    reload = db.column("SELECT walfeed.snapshot('feed', 'f')::json")
    write(db)
    events = parse(new.catch_up(db, "tail", db.slot, "-ofeed=f"))
    assert replay(reload + events) == table(db, "region = 'west'")

    db.run("UPDATE walfeed.feeds SET tables = 't (id)'")
    assert "resync" in ops(parse(take(db, db.slot, "feed", "f")))


def test_unread_ddl_records(db, upgrade):
    statements = [f"ALTER TABLE t ADD added_{n} int DEFAULT {n}" for n in range(3)]
    pooled = db.connect()
    write(db)
    pooled.run(statements[0])
    write(db)
    upgrade()
    pooled.run(statements[1])  # It still has the old library.
    write(db)
    db.run(statements[2])
    write(db)

    events = parse(take(db, db.slot, "ddl", "on"))
    recorded = [event["sql"] for event in events if event["op"] == "ddl"]
    assert recorded == [*(part.strip() for part in TABLE.split(";")), *statements]
    assert replay(events) == table(db)


def test_a_reader_that_still_has_the_old_library_passes_the_new_records(db, new):
    reader = db.connect()
    query = "SELECT data::json FROM pg_logical_slot_get_changes(%s, NULL, NULL, 'ddl', 'on')"
    reader.rows(query, db.slot)
    new.install(db.server)
    writer = db.connect()
    writer.run("ALTER EXTENSION walfeed UPDATE", "SELECT walfeed.request_reload('t')")
    reader.rows(query, db.slot)
    writer.run("CREATE PUBLICATION p FOR TABLE t", "ALTER TABLE t ALTER id TYPE bigint")
    assert ops(reader.column(query, db.slot)) == ["begin", "ddl", "resync", "commit"]


def test_rotated_files(db, old, new, upgrade, tmp_path):
    path = tmp_path / "events"
    tail = (
        "tail",
        "filed",
        "--snapshot",
        "--file",
        path,
        "--rotate-size=2kB",
        "-o",
        f"tables={EAST}",
    )
    write(db)
    old.catch_up(db, *tail)
    for _ in range(3):
        write(db)
    old.catch_up(db, *tail)
    rotated = {file: file.read_bytes() for file in tmp_path.glob("events.[0-9A-F]*")}
    write(db)

    upgrade()
    write(db)
    new.catch_up(db, *tail)
    assert replay(read_files(path)) == table(db, "region = 'east'")
    assert 0 < len(rotated) < len(list(tmp_path.glob("events.[0-9A-F]*")))
    assert {file: file.read_bytes() for file in rotated} == rotated


def test_a_file_with_a_torn_tail(db, old, new, upgrade, tmp_path):
    path = tmp_path / "events"
    write(db)
    old.catch_up(db, "tail", db.slot, "--file", path)
    write(db)
    # As after a crash: whole transactions that the state does not know of, and part of one.
    lines = peek(db, db.slot).splitlines(keepends=True)
    with path.open("a") as file:
        file.write("".join(lines[:-2]) + lines[-2][:30])

    upgrade()
    write(db)
    new.catch_up(db, "tail", db.slot, "--file", path)
    assert replay(read_files(path)) == table(db)


def test_the_target_of_apply(db, make_db, old, new, upgrade):
    target = make_db()
    apply = ("apply", "copy", "--snapshot", "--target", target.dsn, "-oddl=on", "-ofeed=f")
    db.run("CREATE TYPE mood AS ENUM ('calm')", "CREATE TYPE pair AS (a int, b text)")
    db.run("ALTER TABLE t ADD mood mood DEFAULT 'calm', ADD pair pair DEFAULT (1, 'x')")
    db.rows("INSERT INTO walfeed.feeds VALUES ('f', %s)", EAST)
    write(db)
    old.catch_up(db, *apply)
    write(db)
    old.catch_up(db, *apply)
    # A reload would hide a lost position, and would remove this row.
    target.run("INSERT INTO t (id, region) VALUES (0, 'by hand')")
    db.run("ALTER TABLE t ADD unread int DEFAULT 7")
    write(db)

    upgrade()
    db.run("ALTER TYPE mood ADD VALUE 'glad'", "ALTER TABLE t RENAME unread TO renamed")
    db.run("UPDATE t SET mood = 'glad' WHERE id % 4 = 0")
    write(db)
    new.catch_up(db, *apply)
    assert table(target, "id > 0") == table(db, "region = 'east'")
    assert list(table(target, "id = 0")) == [0]

    db.run("UPDATE walfeed.feeds SET tables = 't'")
    write(db)
    new.catch_up(db, *apply)
    assert table(target) == table(db)


def test_types_that_changed_since_the_last_run_of_the_release(db, make_db, old, new, upgrade):
    target = make_db()
    apply = ("apply", "copy", "--snapshot", "--target", target.dsn, "-oddl=on")
    db.run("CREATE TYPE mood AS ENUM ('calm')", "CREATE TYPE pair AS (a int, b text)")
    db.run("CREATE TABLE moods (id int PRIMARY KEY, v mood); INSERT INTO moods VALUES (1, 'calm')")
    db.run("CREATE TABLE pairs (id int PRIMARY KEY, v pair); INSERT INTO pairs VALUES (1, '(1,x)')")
    old.catch_up(db, *apply)
    db.run("ALTER TYPE mood RENAME VALUE 'calm' TO 'still'")
    db.run("ALTER TYPE pair DROP ATTRIBUTE b, ADD ATTRIBUTE b text")

    upgrade()
    new.catch_up(db, *apply)
    query = "SELECT moods.v::text, pairs.v::text FROM moods, pairs"
    assert target.rows(query) == db.rows(query) == [("still", "(1,)")]


def test_a_file_and_a_target_switch_to_incremental_loads(db, make_db, old, new, tmp_path):
    target, path = make_db(), tmp_path / "events"
    commands = [("tail", "filed", "--file", path), ("apply", "copy", "--target", target.dsn)]
    db.run("CREATE TABLE later (id int PRIMARY KEY)", "INSERT INTO later VALUES (1)")
    write(db)
    for command in commands:
        old.catch_up(db, *command, "--snapshot", "-oddl=on", "-otables=t")
    before = path.read_bytes()
    target.run("INSERT INTO t (id, region) VALUES (0, 'by hand')")

    new.install(db.server)
    db.connect().run("ALTER EXTENSION walfeed UPDATE")
    write(db)
    for command in commands:
        new.catch_up(db, *command, "--snapshot=incremental", "-oddl=on", "-otables=t, later")
    assert table(target, "id > 0") == table(db) and list(table(target, "id = 0")) == [0]
    assert target.rows("TABLE later") == [(1,)]
    assert path.read_bytes().startswith(before)
    reads = [each for each in read_files(path) if each["op"] == "read" and "key" in each]
    assert {each["new"]["id"]: each["new"] for each in reads if each["table"] == "t"} == table(db)


@pytest.fixture
def used(db):
    """A database with a feed, and a role that has been granted it."""
    db.rows("INSERT INTO walfeed.feeds VALUES ('f', %s)", EAST)
    db.run("GRANT SELECT ON walfeed.feeds TO pg_monitor")
    write(db)
    return db


def assert_is_whole(psql, original):
    """`psql` runs a query in the copy of the fixture `used`."""
    snapshot = parse(psql("SELECT walfeed.snapshot('feed', 'f')"))
    assert replay(snapshot) == table(original, "region = 'east'")
    assert psql("SELECT has_table_privilege('pg_monitor', 'walfeed.feeds', 'SELECT')") == "t"


def test_a_dump(used, new, make_db, server):
    dump = server.run("pg_dump", used.name)
    new.install(server)
    restored = make_db()
    server.psql(dump, restored.name)
    assert_is_whole(lambda query: server.psql(query, restored.name), used)
    assert (
        restored.value("SELECT extversion FROM pg_extension WHERE extname = 'walfeed'")
        == new.version
    )


def test_a_dump_after_the_upgrade(used, upgrade, make_db, server):
    upgrade()
    restored = make_db()
    server.psql(server.run("pg_dump", used.name), restored.name)
    assert_is_whole(lambda query: server.psql(query, restored.name), used)


def test_pg_upgrade_with_the_extension_not_updated(used, old, new, server):
    def psql(script):
        return after.psql(script, "shop")

    def assert_works(slot):
        assert_is_whole(psql, used)
        psql(f"SELECT pg_create_logical_replication_slot('{slot}', 'walfeed')")
        read = f"SELECT data FROM pg_logical_slot_get_changes('{slot}', NULL, NULL, 'ddl', 'on')"
        assert "ddl" in ops(parse(psql(f"CREATE TABLE {slot} (); {read}")))
        assert psql(f"SELECT plugin FROM walfeed.slot_health WHERE slot_name = '{slot}'")
        assert "unbounded_retention" in psql("SELECT code FROM walfeed.diagnose('0')")

    with Server() as before, Server() as after:
        old.install(before)
        before.psql("CREATE DATABASE shop")
        before.psql(server.run("pg_dump", used.name), "shop")
        before.psql("SELECT walfeed.capture_ddl(true)", "shop")
        after.upgrade_from(before)
        after.start()
        assert psql("SELECT extversion FROM pg_extension WHERE extname = 'walfeed'") == old.version
        assert_works("first")
        psql("ALTER EXTENSION walfeed UPDATE")
        assert_works("second")
        assert "TO pg_monitor" in after.run("pg_dump", "shop")
