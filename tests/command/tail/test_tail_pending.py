"""Streamed and prepared transactions reach the sink as ordinary ones, at their commit."""

import pytest

from support import parse_lsn
from support.tailing import ids, insert, read_files, transactions

STREAMING = ("-o", "streaming=on")


@pytest.fixture(autouse=True)
def _low_decoding_memory(tail):
    tail.dsn += " options=-clogical_decoding_work_mem=64kB"


@pytest.mark.parametrize("two_phase", [False, True])
@pytest.mark.parametrize("include", ["none", "xid,key"])
def test_the_output_is_the_same_as_without_streaming(db, tail, include, two_phase):
    streamed_slot = db.create_slot(f"{db.slot}_streamed", two_phase=two_phase)
    db.run(f"SELECT pg_replication_origin_create('{db.name} \"é\"')")
    first, second = db.connect(), db.connect()
    first.run(f"SELECT pg_replication_origin_session_setup('{db.name} \"é\"')")
    first.run("BEGIN", insert(1, 1000), "SAVEPOINT a", insert(1001, 2000))
    second.run("BEGIN", insert(5001, 6000))
    db.run(insert(9000), "SELECT pg_logical_emit_message(false, 'p', 'alone')")
    first.run("SAVEPOINT b", insert(2001, 3000), "ROLLBACK TO a", "SAVEPOINT c", insert(3001, 4000))
    second.run("ROLLBACK", "BEGIN", "SAVEPOINT a", insert(5001, 6000), "ROLLBACK TO a", "COMMIT")
    second.run("BEGIN", insert(7001, 8000), "PREPARE TRANSACTION 'kept'")
    second.run("BEGIN", insert(8001), "PREPARE TRANSACTION 'dropped'")
    first.run("SELECT pg_logical_emit_message(true, 'p', 'inside')", "COMMIT")
    second.run("ROLLBACK PREPARED 'dropped'", "COMMIT PREPARED 'kept'")

    expected = tail.run("-o", f"include={include}")
    assert len(ids(expected)) == 3001
    tail.slot = streamed_slot
    assert tail.run("-o", f"include={include}", *STREAMING) == expected


def test_an_open_transaction_holds_back_neither_others_nor_the_slot(db, tail, path):
    writer = db.connect()
    writer.run("BEGIN", insert(1, 2000))
    db.run(insert(9000))
    running = tail.start("--file", path, *STREAMING)
    running.wait_until_confirmed(db)
    streamed = "SELECT stream_count FROM pg_stat_replication_slots WHERE slot_name = %s"
    running.wait_until(lambda: db.value(streamed, db.slot), "the server counts a streamed block")
    running.kill()
    assert ids(read_files(path)) == [9000]
    writer.run("COMMIT")
    tail.run("--file", path, *STREAMING)
    assert ids(read_files(path)) == [9000, *range(1, 2001)]


@pytest.mark.database(two_phase=True)
def test_prepared_transactions_survive_between_runs(db, tail, path):
    def run():
        tail.run("--file", path)
        return [ids(each) for each in transactions(read_files(path))]

    db.run("BEGIN", insert(1), "PREPARE TRANSACTION 'a'")
    db.run("BEGIN", insert(2), "PREPARE TRANSACTION 'b'", insert(3))
    assert run() == run() == [[3]]
    db.run("COMMIT PREPARED 'a'", insert(4))
    assert run() == run() == [[3], [1], [4]]
    db.run("COMMIT PREPARED 'b'")
    assert run() == [[3], [1], [4], [2]]
    assert db.confirmed_lsn() >= parse_lsn(read_files(path)[-1]["end_lsn"])


def test_a_prepared_transaction_does_not_keep_the_server_from_stopping(db, tail, path):
    tail.slot += "_prepared"
    flags = ("--file", path, "--create", "-o", "two-phase=on")
    tail.run(*flags)
    assert db.value("SELECT two_phase FROM pg_replication_slots WHERE slot_name = %s", tail.slot)
    running = tail.start(*flags)
    db.run("BEGIN", insert(1), "PREPARE TRANSACTION 'a'", insert(2))
    running.wait_until(lambda: '"commit"' in path.read_text(), "the later row is written")
    db.server.restart("fast")
    db.reconnect()
    db.run("COMMIT PREPARED 'a'")
    running.wait_until_confirmed(db, tail.slot)
    assert ids(read_files(path)) == [2, 1]


def test_a_spool_folder_that_cannot_be_written_loses_nothing(db, tail, tmp_path):
    db.run(insert(1, 5000))
    assert "--spool-dir" in tail.fails(*STREAMING, "--spool-dir", tmp_path / "missing")
    assert len(ids(tail.run(*STREAMING, "--spool-dir", tmp_path))) == 5000
    assert list(tmp_path.iterdir()) == []


@pytest.mark.database(two_phase=True)
def test_the_slot_passes_a_prepared_transaction_with_nothing_to_decode(db, tail):
    db.run(insert(1), "BEGIN", "SELECT FROM t FOR UPDATE", "PREPARE TRANSACTION 'g'")
    db.run("COMMIT PREPARED 'g'", insert(2))
    assert ids(tail.run()) == [1, 2]
    assert tail.run() == []
