"""Between the command and each server, a network that freezes, breaks, crawls or half closes."""

import pytest

from support.tailing import insert

IMPATIENT = "--receive-timeout=2s"
FAULTS = [
    "freeze",
    "freeze_towards_client",
    "freeze_towards_server",
    "cut",
    "close_towards_client",
    "close_towards_server",
]


def catch_up(pipelines, source):
    for pipeline in pipelines:
        pipeline.wait_until_confirmed(source)
    for pipeline in pipelines:
        pipeline.assert_has_all_of(source)


def start_all(pipelines, source, *arguments):
    for pipeline in pipelines:
        pipeline.start("--snapshot", *arguments)
    catch_up(pipelines, source)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_source_is_read_on_through_a_new_connection(source, make_proxy, make_pipelines, fault):
    # The server by itself would never let go of the old connection's slot.
    source.psql("ALTER ROLE postgres SET wal_sender_timeout = 0;" + insert(1))
    proxy = make_proxy(source)
    pipelines = make_pipelines(proxy.dsn)
    start_all(pipelines, source, IMPATIENT)
    proxy.inject_after(300_000, fault)
    source.psql(insert(2, 3000, width=100))
    catch_up(pipelines, source)
    assert proxy.has_injected
    for pipeline in pipelines:
        pipeline.wait_for_message("connected again")
        if fault == "freeze":
            assert "the source has been silent" in pipeline.running.stderr()


@pytest.mark.parametrize("fault", ["freeze", "cut"])
def test_a_load_goes_on_through_new_connections(source, make_proxy, make_incremental, fault):
    proxy = make_proxy(source)
    pipelines = make_incremental(proxy.dsn)
    source.psql(insert(1, 3000, width=100))
    for pipeline in pipelines:
        pipeline.start(IMPATIENT, "--chunk-rows=100", "--load-rate=2000")
    for pipeline in pipelines:
        pipeline.wait_for_message("tables to load")
    proxy.inject_after(100_000, fault)
    for pipeline in pipelines:
        pipeline.wait_for_message("all tables are loaded")
        pipeline.assert_has_all_of(source)
    assert proxy.has_injected


@pytest.mark.parametrize("fault", FAULTS)
def test_the_target_is_written_on_through_a_new_connection(
    source, target, make_proxy, make_pipeline, fault
):
    proxy, apply = make_proxy(target), make_pipeline("apply", source.dsn())
    apply.target_dsn = proxy.dsn
    start_all([apply], source, IMPATIENT)
    # The old session is left with the origin, and with locks on the rows that it has written.
    proxy.inject_after(200_000, fault)
    source.psql(insert(1, 30_000, width=300))
    catch_up([apply], source)
    assert proxy.has_injected
    assert "trying again" in apply.running.stderr()
    if fault == "freeze":
        assert "the target has been silent" in apply.running.stderr()


def test_a_snapshot_starts_over_and_leaves_no_slot_behind(source, make_proxy, make_pipeline):
    source.psql(insert(1, 5000, width=100))
    proxy = make_proxy(source)
    proxy.inject_after(200_000, "freeze")
    pipeline = make_pipeline("file", proxy.dsn)
    assert "the source has been silent" in pipeline.run("--snapshot", IMPATIENT)
    pipeline.assert_has_all_of(source)
    assert source.psql("SELECT slot_name FROM pg_replication_slots") == pipeline.slot


def test_it_keeps_trying_while_new_connections_freeze_too(
    source, target, make_proxy, make_pipeline
):
    proxies = [make_proxy(source), make_proxy(target)]
    apply = make_pipeline("apply", proxies[0].dsn)
    apply.target_dsn = proxies[1].dsn
    start_all([apply], source, IMPATIENT)
    for number, proxy in enumerate(proxies):
        before = apply.running.stderr().count("timeout expired")
        proxy.freezes_new_links = True
        proxy.inject("freeze")
        source.psql(insert(number))
        apply.running.wait_until(
            lambda before=before: apply.running.stderr().count("timeout expired") > before,
            "a new connection has failed",
        )
        proxy.freezes_new_links = False
        catch_up([apply], source)


def test_a_slow_network_is_not_a_lost_one(source, target, make_proxy, make_pipeline):
    proxies = [make_proxy(source), make_proxy(target)]
    apply = make_pipeline("apply", proxies[0].dsn)
    apply.target_dsn = proxies[1].dsn
    start_all([apply], source, IMPATIENT)
    for proxy in proxies:
        proxy.bytes_per_second = 500_000
    # One message, which takes twice the timeout on either side.
    source.psql(insert(1, width=2_000_000))
    catch_up([apply], source)
    assert "trying again" not in apply.running.stderr()


def test_a_slow_link_that_buffers_gets_more_time(source, target, make_proxy, make_pipeline):
    proxy, apply = make_proxy(target), make_pipeline("apply", source.dsn())
    apply.target_dsn = proxy.dsn
    start_all([apply], source, IMPATIENT)
    # The proxy's socket takes the row at once, and passes it on in twice the timeout.
    proxy.bytes_per_second = 20_000
    source.psql(insert(1, width=90_000))
    catch_up([apply], source)


def test_a_host_that_accepts_and_closes_is_passed_over(
    source, target, make_server, make_proxy, make_pipeline
):
    dead = make_server()
    dead.stop()
    port = make_proxy(dead).port
    apply = make_pipeline("apply", f"host=127.0.0.1,{source.folder} port={port},5432 user=postgres")
    apply.target_dsn = f"host=127.0.0.1,{target.folder} port={port},5432 user=postgres"
    source.psql(insert(1))
    apply.run("--snapshot")
    assert apply.delivered() == [1]


def test_a_busy_source_is_not_a_lost_one(source, make_pipeline, connect):
    pipeline = make_pipeline("file", source.dsn())
    start_all([pipeline], source, IMPATIENT)
    # A walsender that waits for a lock on a catalog answers nothing.
    locker = connect(source)
    locker.run("BEGIN", insert(1), "PREPARE TRANSACTION 'g'")
    locker.run("BEGIN", "LOCK pg_inherits")
    source.psql("COMMIT PREPARED 'g'")
    pipeline.wait_for_message("waiting for the source", "a lock on pg_inherits")
    locker.run("ROLLBACK")
    catch_up([pipeline], source)
    assert "trying again" not in pipeline.running.stderr()


@pytest.mark.parametrize("text", ["500ms", "2d", "-1", "1.5s", "soon", ""])
def test_a_timeout_that_makes_no_sense_is_refused(make_pipeline, text):
    result = make_pipeline("stdout", "host=/nonexistent").attempt(f"--receive-timeout={text}")
    assert result.returncode == 2 and "90s or 5min" in result.stderr
