"""The consumers in examples/."""

import os
import sys

import pytest
from tailing import Running, ids, insert, parse_lines

from scripts.scratch import CHECKOUT
from support import ops

JDBC = os.environ.get("WALFEED_JDBC_JAR", "/usr/share/java/postgresql.jar")


@pytest.fixture(scope="module")
def server(loopback_server):
    return loopback_server


def python(db):
    return [sys.executable, CHECKOUT / "examples/consumer.py", db.dsn]


def java(db):
    url = f"jdbc:postgresql://127.0.0.1:{db.server.port}/{db.name}?user={db.server.user}"
    return [
        "java",
        "-XX:TieredStopAtLevel=1",
        "-cp",
        JDBC,
        CHECKOUT / "examples/Consumer.java",
        url,
    ]


@pytest.mark.parametrize("language", [python, java])
def test_it_confirms_what_it_stored_and_advances_while_idle(db, tmp_path, language):
    command = [*language(db), db.slot, "tables=t WHERE (note <> 'é')", "messages=*"]
    db.run("CREATE TABLE t (id int PRIMARY KEY, note text)", "CREATE TABLE other (a int)")
    db.run(insert(1, 2000, width=100), "INSERT INTO t VALUES (0, 'é')")
    db.run("SELECT pg_logical_emit_message(false, 'p', 'é')", insert(2001))

    with open("/dev/full", "w") as full:
        assert Running(command, tmp_path / "stderr", stdout=full).wait() != 0
    db.wait_for_release()

    with (tmp_path / "output").open("w") as output:
        running = Running(command, tmp_path / "stderr", stdout=output)
    try:
        running.wait_until_confirmed(db)
        db.run("INSERT INTO other VALUES (1)")
        running.wait_until_confirmed(db)
    finally:
        running.kill()
    large, [message], small = parse_lines((tmp_path / "output").read_text())
    assert ids(large) == list(range(1, 2001))
    assert message["text"] == "é"
    assert ops(small) == ["begin", "insert", "commit"]


def test_the_outbox_of_the_docs(db, tail):
    emit = "SELECT pg_logical_emit_message(true, 'outbox', json_build_object('paid', {})::text)"
    db.run("BEGIN", insert(1), emit.format(1), "ROLLBACK")
    db.run("BEGIN", insert(2), emit.format(2), "COMMIT")
    events = tail.run("-oexclude-tables=*.*", "-omessages=outbox", "-ojson-messages=outbox")
    assert ops(events) == ["begin", "message", "commit"]
    assert events[1]["json"] == {"paid": 2}
