"""Promotion and failover, with readers connected."""

import pytest

from command.resilience.pipelines import SINKS
from support import wait_until
from support.tailing import insert


@pytest.fixture
def make_standby(make_server):
    def make(upstream, slot="standby"):
        upstream.psql(f"SELECT pg_create_physical_replication_slot('{slot}', true)")
        settings = {
            "hot_standby_feedback": "on",
            "primary_slot_name": slot,
            "wal_receiver_status_interval": "1s",
            "wal_retrieve_retry_interval": "100ms",
        }
        standby = make_server(settings, standby_of=upstream)
        # pg_basebackup's own value has no database, which syncing slots needs.
        standby.psql(f"ALTER SYSTEM SET primary_conninfo = '{upstream.dsn()}'")
        standby.restart()
        return standby

    return make


def hosts(*servers):
    return f"host={','.join(str(server.folder) for server in servers)} user=postgres"


def wait_for_replay(primary, standby):
    end = primary.psql("SELECT pg_current_wal_flush_lsn()")
    replayed = f"SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{end}'"
    wait_until(lambda: standby.psql(replayed), "the standby has caught up")


def write_and_catch_up(pipelines, number, primary, reader_of=None):
    primary.psql(insert(number))
    if reader_of:
        wait_for_replay(primary, reader_of)
    for pipeline in pipelines:
        pipeline.wait_until_confirmed(reader_of or primary)
        pipeline.assert_has_all_of(primary)


def start_on_standby(pipelines, primary, standby):
    for pipeline in pipelines:
        pipeline.start("--snapshot")
    made = (
        "SELECT count(*) FROM pg_replication_slots WHERE active AND plugin > '' AND NOT temporary"
    )

    def are_made():
        primary.psql("SELECT pg_log_standby_snapshot()")
        return standby.psql(made) == str(len(pipelines))

    pipelines[0].running.wait_until(are_made, "the slots are made")


def restart_readers(pipelines):
    for pipeline in pipelines:
        pipeline.kill()
        pipeline.start("--snapshot")


@pytest.mark.since(16)
def test_readers_follow_their_standby_through_its_promotion(source, make_standby, make_pipelines):
    standby = make_standby(source)
    pipelines = make_pipelines(standby.dsn())
    start_on_standby(pipelines, source, standby)
    write_and_catch_up(pipelines, 1, source, standby)
    standby.psql("SELECT pg_promote()")
    write_and_catch_up(pipelines, 2, standby)
    assert not any("connected again" in each.running.stderr() for each in pipelines)
    standby.restart("immediate")
    write_and_catch_up(pipelines, 3, standby)
    restart_readers(pipelines)
    write_and_catch_up(pipelines, 4, standby)


@pytest.mark.since(16)
def test_readers_follow_a_standby_whose_upstream_is_promoted(source, make_standby, make_pipelines):
    upstream = make_standby(source)
    standby = make_standby(upstream, "cascaded")
    pipelines = make_pipelines(standby.dsn())
    start_on_standby(pipelines, source, standby)
    upstream.psql("SELECT pg_promote()")
    write_and_catch_up(pipelines, 1, upstream, standby)
    restart_readers(pipelines)
    write_and_catch_up(pipelines, 2, upstream, standby)
    standby.restart("immediate")
    write_and_catch_up(pipelines, 3, upstream, standby)


@pytest.mark.since(16)
def test_a_slot_is_found_on_whichever_host_has_it(source, make_standby, make_pipeline):
    standby = make_standby(source)
    pipeline = make_pipeline("stdout", source.dsn())
    pipeline.run("--create")
    source.psql(insert(1))
    # A second slot of that name, on the first host, would begin after the row.
    pipeline.dsn = hosts(standby, source)
    pipeline.run("--create")
    assert pipeline.delivered() == [1]
    assert standby.psql("SELECT slot_name FROM pg_replication_slots") == ""


@pytest.mark.since(16)
def test_a_reader_says_that_replay_is_paused(source, make_standby, make_pipeline):
    standby = make_standby(source)
    pipeline = make_pipeline("file", standby.dsn())
    start_on_standby([pipeline], source, standby)
    standby.psql("SELECT pg_wal_replay_pause()")
    source.psql(insert(1))
    pipeline.wait_for_message("waiting for the source", "replay is paused")


def sync_slots(primary, standby, count):
    def are_synced():
        """A standby refuses a slot that is behind its own newest transaction."""
        primary.psql("CHECKPOINT; SELECT pg_log_standby_snapshot()")
        wait_for_replay(primary, standby)
        standby.psql("SELECT pg_sync_replication_slots()")
        synced = "SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary"
        return standby.psql(synced) == str(count)

    wait_until(are_synced, "the standby has the slots")


@pytest.mark.since(17)
def test_readers_find_the_new_primary_after_a_failover(source, make_standby, make_pipelines):
    successor, bystander = make_standby(source, "successor"), make_standby(source, "bystander")
    source.psql("ALTER SYSTEM SET synchronized_standby_slots = successor; SELECT pg_reload_conf()")
    pipelines = make_pipelines(hosts(bystander, source, successor))
    # The first slot is there already, and is made a failover slot.
    source.psql(f"SELECT pg_create_logical_replication_slot('{SINKS[0]}', 'walfeed')")
    for pipeline in pipelines:
        pipeline.start("--snapshot", "--failover")
        pipeline.wait_until_confirmed(source)
    write_and_catch_up(pipelines, 1, source)
    for standby in (successor, bystander):
        sync_slots(source, standby, len(pipelines))
    write_and_catch_up(pipelines, 2, source)
    source.stop("immediate")
    for pipeline in pipelines:
        pipeline.wait_for_message("cannot be read on a standby until that is promoted")
    successor.psql("SELECT pg_promote()")
    write_and_catch_up(pipelines, 3, successor)
    for pipeline in pipelines:
        pipeline.running.stop()
        successor.psql(insert(10 + SINKS.index(pipeline.sink)))
        pipeline.run("--snapshot", "--failover")
        pipeline.assert_has_all_of(successor)


@pytest.mark.since(17)
def test_a_reader_says_that_it_waits_for_a_standby(source, make_pipeline):
    pipeline = make_pipeline("file", source.dsn())
    pipeline.run("--create", "--failover")
    source.psql(
        """SELECT pg_create_physical_replication_slot('stopped', true);
           ALTER SYSTEM SET synchronized_standby_slots = stopped; SELECT pg_reload_conf()"""
    )
    pipeline.start()
    source.psql(insert(1))
    pipeline.wait_for_message("waiting for the source", "a standby in synchronized_standby_slots")
    assert pipeline.running.stderr().count("WARNING") == 1


def test_failover_is_refused_where_it_cannot_work(source, make_standby, make_pipeline):
    server = make_standby(source) if source.major >= 17 else source
    error = make_pipeline("file", server.dsn()).fails("--create", "--failover")
    assert ("this is a standby" if source.major >= 17 else "needs PostgreSQL 17") in error
    assert server.psql("SELECT 1 FROM pg_replication_slots WHERE plugin > ''") == ""


def test_apply_finds_the_targets_new_primary(source, target, make_standby, make_pipeline):
    standby = make_standby(target)
    apply = make_pipeline("apply", source.dsn())
    apply.target_dsn = hosts(standby, target)
    apply.start("--snapshot")
    apply.wait_until_confirmed(source)
    write_and_catch_up([apply], 1, source)
    target.stop()
    standby.psql("SELECT pg_promote()")
    apply.target = standby
    write_and_catch_up([apply], 2, source)
