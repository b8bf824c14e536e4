"""The options `origins` and `exclude-origins`, and the field `origin`."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from plugin.streaming.consumer import Consumer, committed
from plugin.streaming.steps import LARGE, emit, fill, numbers, only
from support import ReplicationReader, ops, raises_sqlstate, wait_until

NAMES = ["east", "east_2", "West", "a,*"]


@pytest.fixture(autouse=True)
def _origins(db):
    db.run("CREATE TABLE t (a int); CREATE TABLE named (name text)")
    db.rows("SELECT pg_replication_origin_create(name) FROM unnest(%s) name", NAMES)
    yield
    # Origins belong to the whole server.
    db.run("ROLLBACK", "SELECT pg_replication_origin_drop(roname) FROM pg_replication_origin")


@contextmanager
def origin(connection, name):
    """What the connection writes in the block comes from this origin, or from none."""
    if name is None:
        yield
        return
    connection.rows("SELECT pg_replication_origin_session_setup(%s)", name)
    try:
        yield
    finally:
        connection.run("SELECT pg_replication_origin_session_reset()")


def write_under(db, name):
    """A row and both kinds of message, each of which tells where it came from."""
    label = name or "local"
    with origin(db, name):
        db.run(emit(label, False), f"INSERT INTO named VALUES ('{label}'); {emit(label)}")


def labels(events):
    """Where each `write_under` among the events came from. It must have come whole."""
    found = [event.get("text") or event["new"]["name"] for event in committed(events)]
    assert found == [label for label in found[::3] for _ in range(3)]
    return found[::3]


@pytest.mark.parametrize("streaming", [False, True], ids=["plain", "streaming"])
def test_each_list_and_its_opposite(db, reader, streaming):
    everyone = ["local", *NAMES, "local"]
    for name in [None, *NAMES, None]:
        write_under(db, name)

    def read(**options):
        return labels(reader.events(peek=True, streaming=streaming, **options))

    assert read() == read(origins="any") == read(exclude_origins="") == everyone
    for text, listed in {
        "none": ["local"],
        "NONE": ["local"],
        "east": ["east"],
        "east*": ["east", "east_2"],
        "West, none,": ["local", "West"],
        "west": [],
        "*": NAMES,
        '"none"': [],
        '"a,*", "any"': ["a,*"],
    }.items():
        assert read(origins=text) == [name for name in everyone if name in listed], text
        assert read(exclude_origins=text) == [name for name in everyone if name not in listed], text


def test_lists_that_make_no_sense_are_refused(reader):
    with raises_sqlstate("22023", '"origins"', '"exclude-origins"'):
        reader.frames(origins="east", exclude_origins="West")
    for text in ("", "any, east", '"open'):
        with raises_sqlstate("", '"origins"'):
            reader.frames(origins=text)
    with raises_sqlstate("22023", '"exclude-origins"'):
        reader.frames(exclude_origins="any")


def test_a_dropped_origin_keeps_its_name_though_its_id_is_reused(db, reader):
    write_under(db, "east")
    number = db.value("SELECT pg_replication_origin_oid('east')")
    db.run("SELECT pg_replication_origin_drop('east')")
    assert db.value("SELECT pg_replication_origin_create('heir')") == number
    write_under(db, "heir")
    write_under(db, None)
    begins = only(reader.events(peek=True), "begin")
    assert [begin.get("origin") for begin in begins] == ["east", "heir", None]
    assert labels(reader.events(peek=True, origins="east")) == ["east"]
    assert labels(reader.events(origins="heir")) == ["heir"]


def test_an_origin_made_in_another_database_while_reading(db, walsender):
    with walsender.stream(origins="late") as stream:
        write_under(db, "east")
        assert stream.events() == []
        db.server.psql(
            "SELECT pg_replication_origin_drop('east'); SELECT pg_replication_origin_create('late')"
        )
        write_under(db, "late")
        assert labels(stream.events()) == ["late"]


@pytest.mark.database(encoding="LATIN1")
def test_a_name_is_utf8_in_any_database(db, reader):
    db.run("SELECT pg_replication_origin_create('café')")
    with origin(db, "café"):
        db.run("INSERT INTO t VALUES (1)")
    assert reader.events(origins="caf*")[0]["origin"] == "café"


def test_the_time_is_the_origins(db, reader):
    with origin(db, "east"):
        db.run("BEGIN", "SELECT pg_replication_origin_xact_setup('0/1', '2001-02-03 04:05:06Z')")
        db.run("INSERT INTO t VALUES (1)", "COMMIT")
    begin, _, commit = reader.events()
    assert begin["time"] == commit["time"] == "2001-02-03T04:05:06.000000+00:00"


@pytest.mark.database(two_phase=True)
@pytest.mark.parametrize(
    "statements",
    [
        ["INSERT INTO t VALUES (1)"],
        [fill()],
        ["BEGIN", fill(count=1), "PREPARE TRANSACTION 'g'", "COMMIT PREPARED 'g'"],
        ["BEGIN", fill(count=1), "PREPARE TRANSACTION 'g'", "ROLLBACK PREPARED 'g'"],
    ],
    ids=["commit", "stream_commit", "commit_prepared", "rollback_prepared"],
)
def test_the_time_is_local_where_the_origin_gave_none(db, reader, statements):
    start = db.value("SELECT now()")
    with origin(db, "east"):
        db.run(*statements)
    time = reader.events(streaming=True)[-1]["time"]
    assert db.value("SELECT %s BETWEEN %s AND now()", time, start)


def test_each_transaction_has_its_own_time_where_the_origin_gives_none(db, reader):
    with origin(db, "east"):
        db.run("INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (2)")
    first, second = only(reader.events(), "commit")
    assert first["time"] < second["time"]


@pytest.mark.parametrize("first", ["INSERT INTO t VALUES (0)", emit("m")], ids=["row", "message"])
def test_streamed_transactions(db, reader, first):
    for name in ("east", None, "West"):
        with origin(db, name):
            db.run("BEGIN", first, fill(), "COMMIT")
    for options, expected in [
        ({}, ["east", None, "West"]),
        ({"origins": "none"}, [None]),
        ({"origins": "West"}, ["West"]),
        ({"exclude_origins": "West"}, ["east", None]),
    ]:
        events = reader.events(streaming=True, peek=True, **options)
        starts = {(start["xid"], start.get("origin")) for start in only(events, "stream_start")}
        assert [name for _, name in sorted(starts, key=lambda start: start[0])] == expected
        assert len(committed(events)) == len(expected) * (LARGE + 1)


@pytest.mark.parametrize("options", [{"origins": "none"}, {"exclude_origins": "east"}], ids=str)
def test_a_transaction_whose_origin_changes_midway(db, reader, options):
    db.run("BEGIN", "INSERT INTO t VALUES (1)")
    with origin(db, "east"):
        db.run("INSERT INTO t VALUES (2)", emit("m"))
    db.run("INSERT INTO t VALUES (3)", "COMMIT", "BEGIN", "INSERT INTO t VALUES (4)")
    with origin(db, "east"):
        db.run("COMMIT")
    events = reader.events(**options)
    assert ops(events) == ["begin", "insert", "insert", "commit"] and numbers(events) == [1, 3]


@pytest.mark.parametrize("options", [{"origins": "none"}, {"exclude_origins": "east"}], ids=str)
def test_a_streamed_transaction_ends_though_its_commit_is_unwanted(db, reader, options):
    db.run("BEGIN", fill())
    with origin(db, "east"):
        db.run("COMMIT")
    events = reader.events(streaming=True, **options)
    assert numbers(events)
    assert Consumer().take(events).is_idle(), "the consumer would hold its rows for ever"


@pytest.mark.database(two_phase=True)
@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [1]), ({"origins": "east"}, [1]), ({"origins": "West"}, []), ({"origins": "none"}, [])],
    ids=str,
)
def test_prepared_transactions(db, reader, options, expected):
    with origin(db, "east"):
        db.run("BEGIN", fill(count=1), "PREPARE TRANSACTION 'g'", "COMMIT PREPARED 'g'")
    events = reader.events(**options)
    assert numbers(committed(events)) == expected
    assert all(begin["origin"] == "east" for begin in only(events, "begin_prepare"))


@pytest.mark.database(two_phase=True)
@pytest.mark.parametrize("outcome", ["COMMIT", "ROLLBACK"])
@pytest.mark.parametrize(("preparer", "finisher"), [("east", None), (None, "east")])
def test_a_prepare_that_was_sent_gets_its_outcome(db, reader, preparer, finisher, outcome):
    """An operator may well finish by hand what a replication worker has prepared."""
    with origin(db, preparer):
        db.run("BEGIN", "INSERT INTO t VALUES (1)", "PREPARE TRANSACTION 'g'")
    with origin(db, finisher):
        db.run(f"{outcome} PREPARED 'g'")
    events = reader.events(origins=preparer or "none")
    assert ops(only(events, "prepare", f"{outcome.lower()}_prepared")) == [
        *("prepare", f"{outcome.lower()}_prepared")
    ]


@pytest.mark.parametrize("streaming", [False, True], ids=["plain", "streaming"])
def test_two_databases_that_feed_each_other_do_not_loop(db, make_db, streaming):
    east, west = db, make_db()
    west.run("CREATE TABLE t (a int)")

    def forward(source, name, target, origins):
        events = committed(ReplicationReader(source).events(origins=origins, streaming=streaming))
        with origin(target, name):
            target.rows("INSERT INTO t SELECT unnest(%s::int[])", numbers(events))
            for message in only(events, "message"):
                target.run(emit(message["text"], message["transactional"]))
        return len(events)

    def exchange(origins):
        return forward(east, "east", west, origins), forward(west, "West", east, origins)

    east.run(fill(), emit("m", False))
    west.run(fill(first=LARGE + 1), emit("m"))
    assert exchange("none") == (LARGE + 1, LARGE + 1)
    assert exchange("none") == (0, 0)
    for each in (east, west):
        assert each.column("SELECT a FROM t ORDER BY a") == list(range(1, 2 * LARGE + 1))

    east.run("INSERT INTO t VALUES (0)")
    assert [exchange("any") for _ in range(2)] == [(1, 1), (1, 1)], "without the option it loops"


def lose_an_upsert_race(db, name):
    """Under this origin, an upsert with TOAST chunks is taken back, and a row of t follows it."""
    db.run(
        """CREATE FUNCTION pause(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
               'BEGIN PERFORM pg_advisory_xact_lock_shared($1); RETURN $1; END';
           CREATE TABLE raced (id int, gate int, big text);
           ALTER TABLE raced ALTER big SET STORAGE EXTERNAL;
           CREATE INDEX ON raced (pause(gate));
           CREATE UNIQUE INDEX ON raced (id)""",
        "SELECT pg_advisory_lock(1)",
    )
    upsert = "INSERT INTO raced VALUES (1, 1, repeat('x', 9000)) ON CONFLICT (id) DO NOTHING"
    loser = db.connect()
    with origin(loser, name), ThreadPoolExecutor() as pool:
        lost = pool.submit(loser.run, f"{upsert}; INSERT INTO t VALUES (7)")
        wait_until(lambda: db.rows("SELECT FROM pg_locks WHERE NOT granted"), "it has its row")
        db.run("INSERT INTO raced VALUES (1, 2, 'won')", "SELECT pg_advisory_unlock(1)")
        lost.result()


@pytest.mark.parametrize("name", ["east", None])
def test_a_lost_upsert_race_stops_no_filter(db, reader, name):
    lose_an_upsert_race(db, name)
    winner, follower = {"id": 1, "gate": 2, "big": "won"}, {"a": 7}
    local, east = ([winner], [follower]) if name else ([winner, follower], [])
    for streaming in (False, True):
        for option, text, expected in [
            ("origins", "east", east),
            ("exclude-origins", "none", east),
            ("origins", "none", local),
            ("exclude-origins", "east", local),
        ]:
            assert reader.new_rows((option, text), streaming=streaming, peek=True) == expected
