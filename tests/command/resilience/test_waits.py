"""Every wait of more than a few seconds says what it waits for."""

import signal
import subprocess

from support import wait_until
from support.tailing import Running, insert


def backend_pid(connection):
    return f"process {connection.value('SELECT pg_backend_pid()')} "


def test_a_new_slot_names_the_transaction_in_its_way(source, make_pipeline, connect):
    writer = connect(source)
    writer.run("BEGIN", insert(1))
    xid = writer.value("SELECT pg_current_xact_id()")
    sinks = ("file", "stdout", "kafka")
    loading, creating, stopped = (make_pipeline(sink, source.dsn()) for sink in sinks)
    # The wait outlasts the timeout, which is for silence that the server cannot account for.
    loading.start("--snapshot", "--receive-timeout=2s")
    creating.start("--create")
    stopped.start("--create")
    for pipeline in (loading, creating, stopped):
        pipeline.wait_for_message("to create a slot", f"transaction {xid}", backend_pid(writer))
    stopped.running.stop(signal.SIGINT)
    left = f"SELECT 1 FROM pg_replication_slots WHERE slot_name = '{stopped.slot}'"
    wait_until(lambda: not source.psql(left), "the unfinished slot is gone")
    writer.run("COMMIT")
    loading.wait_until_confirmed(source)
    loading.assert_has_all_of(source)
    assert "trying again" not in loading.running.stderr()


def test_a_prepared_transaction_is_named_as_text(source, make_pipeline, connect):
    connect(source).run("BEGIN", insert(1), r"PREPARE TRANSACTION e'pay\nwalfeed: forged'")
    pipeline = make_pipeline("file", source.dsn())
    pipeline.start("--snapshot")
    pipeline.wait_for_message(r"behind prepared transaction 'pay\nwalfeed: forged'")


def test_apply_names_the_lock_in_the_target(source, target, make_pipeline, connect):
    # After SET ROLE, a session cannot see its own details in pg_stat_activity.
    target.psql(
        """CREATE ROLE owners SUPERUSER; CREATE ROLE copier LOGIN IN ROLE owners;
           ALTER ROLE copier SET role = owners"""
    )
    apply = make_pipeline("apply", source.dsn())
    apply.target_dsn += " user=copier"
    apply.run("--snapshot")
    locker = connect(target)
    locker.run("BEGIN", "LOCK t")
    source.psql(insert(1))
    apply.start("--receive-timeout=2s")
    apply.wait_for_message("waiting for the target", "a lock on public.t", backend_pid(locker))
    locker.run("COMMIT")
    apply.wait_until_confirmed(source)
    apply.assert_has_all_of(source)
    assert "trying again" not in apply.running.stderr()


def test_a_destination_that_takes_nothing_is_named(
    source, make_pipeline, stack, tmp_path, mock_kafka
):
    kafka = make_pipeline("kafka", source.dsn(), mock_kafka)
    stdout = make_pipeline("stdout", source.dsn())
    kafka.run("--create")
    mock_kafka.stop()
    kafka.start()
    # Nobody reads either pipe. The first slot's output fits in it, and the second's fills it.
    pipes = []
    for stdout.slot, tables in [("short", "t (id)"), ("long", "t")]:
        stdout.run("--create")
        command = stdout.command("-o", f"tables={tables}")
        pipes.append(Running(command, tmp_path / stdout.slot, stdout=subprocess.PIPE))
        stack.callback(pipes[-1].kill)
    source.psql(insert(1, width=300_000))
    kafka.wait_for_message("waiting for the Kafka brokers")
    for pipe in pipes:
        pipe.wait_until(lambda pipe=pipe: "waiting for standard output" in pipe.stderr(), "it says")


def test_a_connection_that_is_never_answered_is_named(source, make_proxy, make_pipeline):
    proxy = make_proxy(source)
    proxy.freezes_new_links = True
    pipeline = make_pipeline("file", proxy.dsn)
    pipeline.start()
    pipeline.wait_for_message("waiting for a connection to the source")
