"""An error that stops a stream comes after all before it is confirmed, and says where it is."""

import re
import resource
import signal
import subprocess

import pytest

from command.resilience.pipelines import SINKS, unconfirmed_ids
from support.tailing import insert

GOOD = 3000


def write_good_rows(source, first=1):
    source.psql(";".join(insert(number) for number in range(first, first + GOOD)))


def slot_position(source, pipeline):
    where = f"WHERE slot_name = '{pipeline.slot}'"
    return source.psql(f"SELECT confirmed_flush_lsn FROM pg_replication_slots {where}")


def assert_stopped_before(source, pipeline, error, remaining):
    assert unconfirmed_ids(source, pipeline.slot) == remaining
    assert f"position: all up to {slot_position(source, pipeline)} is delivered" in error
    assert "\nhint: " in error


@pytest.mark.parametrize("options", [[], ["-o", "streaming=on"]], ids=["plain", "streaming"])
@pytest.mark.parametrize("sink", SINKS)
def test_a_row_that_the_plugin_refuses(source, make_pipeline, sink, options):
    pipeline = make_pipeline(sink, source.dsn())
    pipeline.run("--snapshot")
    write_good_rows(source)
    source.psql(f"INSERT INTO t VALUES (-1), (0); {insert(9999)}")
    error = pipeline.fails("-o", "tables=t WHERE (id / id = 1)", *options)
    assert re.search(r'a row of table "public.t" at \S+, in transaction \d+, which commits', error)
    assert [id for id in pipeline.delivered() if id > 0] == list(range(1, GOOD + 1))
    assert_stopped_before(source, pipeline, error, [-1, 0, 9999])
    assert "stays at" in pipeline.fails("-o", "tables=t WHERE (id / id = 1)", *options)
    pipeline.run("-o", "tables=t WHERE (id / NULLIF(id, 0) IS DISTINCT FROM 2)", *options)
    pipeline.assert_has_all_of(source)


@pytest.mark.parametrize("outcome", ["COMMIT", "ROLLBACK"])
def test_a_refused_row_of_a_streamed_transaction_counts_at_its_commit(
    source, make_pipeline, connect, outcome
):
    pipeline = make_pipeline("file", source.dsn() + " options=-clogical_decoding_work_mem=64kB")
    pipeline.run("--create")
    writer = connect(source)
    writer.run("BEGIN", "INSERT INTO t SELECT generate_series(0, -2000, -1)")
    source.psql(f"{insert(1)}; {insert(2)}")
    writer.run(outcome)
    result = pipeline.attempt("-o", "tables=t WHERE (id / id = 1)", "-o", "streaming=on")
    assert result.returncode == (outcome == "COMMIT"), result.stderr
    assert pipeline.delivered() == [1, 2]


def test_a_pending_prepare_is_not_confirmed_with_the_rest(source, make_pipeline):
    source.psql("SELECT pg_create_logical_replication_slot('file', 'walfeed', false, true)")
    pipeline = make_pipeline("file", source.dsn())
    source.psql(f"{insert(1)}; BEGIN; {insert(2)}; PREPARE TRANSACTION 'g'; {insert(3)}")
    source.psql(insert(0))
    pipeline.fails("-o", "tables=t WHERE (id / id = 1)")
    assert unconfirmed_ids(source, pipeline.slot) == [2, 3, 0]
    source.psql("COMMIT PREPARED 'g'")
    pipeline.run()
    pipeline.assert_has_all_of(source)


def test_a_row_that_the_target_refuses(source, target, make_pipeline):
    apply = make_pipeline("apply", source.dsn())
    apply.run("--snapshot")
    target.psql(insert(0))
    write_good_rows(source)
    source.psql(f"{insert(0)}; {insert(9999)}")
    error = apply.fails()
    assert 'table "public.t"' in error and "(id)=(0)" in error
    assert_stopped_before(source, apply, error, [0, 9999])


@pytest.mark.parametrize("sink", ["stdout", "file"])
def test_a_file_that_cannot_grow(source, make_pipeline, sink):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    pipeline = make_pipeline(sink, source.dsn())
    pipeline.run("--create")
    write_good_rows(source)
    source.psql(insert(0, width=3_000_000))
    with pipeline.path.open("a") as stdout:
        command = pipeline.command("--until-caught-up")
        result = subprocess.run(
            command, stdout=stdout, stderr=subprocess.PIPE, text=True, preexec_fn=limit_files
        )
    assert result.returncode == 1 and "File too large" in result.stderr
    assert_stopped_before(source, pipeline, result.stderr, [0])


def test_a_record_too_large_for_the_producer(source, make_pipeline):
    pipeline = make_pipeline("kafka", source.dsn())
    pipeline.run("--create")
    write_good_rows(source)
    source.psql(f"{insert(0, width=1_100_000)}; {insert(9999)}")
    error = pipeline.fails()
    named = r'insert event of table "public.t" with key {"id":0} \(commit_lsn \S+, seq 1, 1100\d+ b'
    assert re.search(named, error), error
    assert pipeline.delivered() == list(range(1, GOOD + 1))
    assert_stopped_before(source, pipeline, error, [0, 9999])
    assert "-o max-value-bytes" in error
    pipeline.run("-o", "max-value-bytes=100kB")
    pipeline.assert_has_all_of(source)
