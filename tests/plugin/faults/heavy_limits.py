"""Sizes that take minutes and several GB. Only `make test-limits` collects this file."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from plugin.faults.large_values import CASES
from plugin.faults.low_memory import read_under_growing_memory_limit
from plugin.faults.nesting import create_nested_row
from plugin.faults.processes import MB, private_bytes
from plugin.streaming.consumer import committed
from support import ReplicationReader, SqlReader, raises_sqlstate, wait_until

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize("name", CASES)
def test_memory_runs_out_at_every_stage(make_db, name):
    case = CASES[name]
    db = make_db(encoding=case.encoding)
    case.write(db, 2 * MB)
    assert read_under_growing_memory_limit(db, case.options, MB) > 0


def test_a_value_of_500_megabytes(db, reader):
    db.run("CREATE TABLE t (v text)")
    db.run(f"INSERT INTO t VALUES (repeat(repeat('0123456789', 1024), {50 * 1024}))")
    [frame] = reader.frames(transactions=False)
    head, tail = b'{"op":"insert","schema":"public","table":"t","new":{"v":"', b'"}}'
    value = memoryview(frame.payload)[len(head) : -len(tail)]
    assert (frame.payload[: len(head)], frame.payload[-len(tail) :]) == (head, tail)
    assert len(value) == 500 * MB
    assert hashlib.md5(value).hexdigest() == db.value("SELECT md5(v) FROM t")


def test_a_value_that_passes_1_gigabyte_once_escaped(db, reader):
    db.run("CREATE TABLE t (v text)", "INSERT INTO t VALUES (repeat(repeat(chr(1), 1000), 200000))")
    with raises_sqlstate("54000", "1 GB") as error:
        reader.frames()
    assert "max-value-bytes" in error.hint
    assert [event["oversize"] for event in reader.changes(max_value_bytes="1MB")] == [["v"]]


def test_a_small_value_whose_text_form_passes_1_gigabyte(db, sql_reader):
    # Each level of a composite doubles the quotes within it.
    document = create_nested_row(db, 40)
    pid = sql_reader.connection.raw.get_backend_pid()
    with raises_sqlstate("54000", "1 GB"):
        sql_reader.frames(values="text")
    assert private_bytes(pid) < 50 * MB
    [line] = sql_reader.lines(transactions=False)
    assert line.endswith(f'"new":{document}}}')


@pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])
def test_a_hundred_thousand_subtransactions(db, walsender, streaming):
    db.run(
        "CREATE TABLE t (a int)",
        """DO $$ BEGIN FOR n IN 1..100000 LOOP
               BEGIN
                   INSERT INTO t VALUES (n);
                   IF n % 10 = 0 THEN RAISE 'rolled back'; END IF;
               EXCEPTION WHEN raise_exception THEN END;
           END LOOP; END $$""",
    )
    # To spill so many takes the server minutes, with any plugin.
    walsender.settings = {"logical_decoding_work_mem": "4MB" if streaming else "64MB"}
    events = walsender.events(streaming=streaming, batch_bytes="64kB")
    assert any(event["op"] == "stream_start" for event in events) == streaming
    rows = [event["new"]["a"] for event in committed(events)]
    assert rows == db.column("SELECT a FROM t ORDER BY a")


def test_1600_full_columns_with_a_list_a_filter_and_the_old_row(db, reader):
    names = [f"{'c' * 58}{n}" for n in range(1600)]
    db.run(
        f"CREATE TABLE t ({', '.join(f'{name} int' for name in names)})",
        "ALTER TABLE t REPLICA IDENTITY FULL",
        f"INSERT INTO t VALUES ({', '.join(map(str, range(1600)))})",
        f"UPDATE t SET {names[-1]} = 0",
    )
    tables = f"t ({', '.join(names)}) WHERE ({' AND '.join(f'{name} >= 0' for name in names)})"
    relation, insert, update = reader.changes(tables=tables, relations=True)
    assert [column["name"] for column in relation["columns"]] == names
    assert insert["new"] == update["old"] == dict(zip(names, range(1600), strict=True))
    assert update["new"] == db.value("SELECT to_json(t) FROM t")


def test_checking_a_long_list_against_many_tables_can_be_cancelled(db):
    """To run to its end would take several times as long as `wait_until` waits."""
    db.run("CREATE EXTENSION walfeed")
    for batch in range(20):
        db.run("; ".join(f"CREATE TABLE {'t' * 50}_{batch}_{n} ()" for n in range(1000)))
    patterns = ",".join(f"*t*t*x{n}*" for n in range(75_000))
    checker = db.connect()
    checker.run("SET statement_timeout = '3s'")
    with ThreadPoolExecutor() as pool:
        checking = pool.submit(checker.rows, "SELECT walfeed.check_options('tables', %s)", patterns)
        wait_until(checking.done, "the call has ended")
        with raises_sqlstate("57014"):
            checking.result()


def test_a_transaction_past_1_gigabyte_in_wal2jsons_format_1(db):
    slot = db.create_slot("ours", "walfeed_wal2json")
    db.run("CREATE TABLE t AS SELECT repeat('x', 1000000) FROM generate_series(1, 1100)")
    with raises_sqlstate("54000") as error:
        SqlReader(db, slot).frames()
    assert "write-in-chunks" in error.hint
    with ReplicationReader(db, slot).stream(write_in_chunks=True) as stream:
        assert sum(len(stream.next_frame().payload) for _ in range(1102)) > 1 << 30
