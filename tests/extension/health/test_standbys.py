"""Findings about standbys and their slots: each from the real condition, gone after its remedy."""

import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from scripts.scratch import Server
from support import Connection, wait_until

DROP = r"SELECT pg_drop_replication_slot\(.*?\)"
AMEND = r"synchronized_standby_slots = '.*?'(?=;)"
STANDBY = {
    "hot_standby_feedback": "on",
    "primary_slot_name": "standby",
    "wal_receiver_status_interval": "1s",
}


@pytest.fixture
def physical(db, health):
    """Makes physical slots that last for the test."""
    yield lambda name, reserve=True: db.rows(
        "SELECT pg_create_physical_replication_slot(%s, %s)", name, reserve
    )
    for name in db.column("SELECT slot_name FROM pg_replication_slots WHERE plugin IS NULL"):
        db.drop_slot(name)


@pytest.fixture
def standby(db, physical):
    """A running one, whose slot `standby` is the primary's only slot."""
    db.drop_slot(db.slot)
    physical("standby")
    with Server(standby_of=db.server, settings=STANDBY) as standby:
        wait_until_flushed(db)
        yield standby


@pytest.fixture
def doctor(db, run_walfeed):
    return lambda *flags: run_walfeed(db.server, "doctor", "--watch=0", *flags, database=db.name)


def wait_until_flushed(db):
    end = db.flush_wal()
    query = "SELECT restart_lsn - '0/0' >= %s FROM pg_replication_slots WHERE slot_name = 'standby'"
    wait_until(lambda: db.value(query, end), "the standby has the WAL")


def stop(db, standby):
    standby.stop()
    db.wait_for_release("standby")


@contextmanager
def frozen_receiver(standby):
    pid = int(standby.psql("SELECT pid FROM pg_stat_wal_receiver"))
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def create_failover_slot(db):
    db.rows("SELECT pg_create_logical_replication_slot(%s, 'walfeed', failover => true)", db.slot)


def wait_for_setting(db, value):
    wait_until(lambda: db.value("SHOW synchronized_standby_slots") == value, "it is reloaded")


def test_a_stopped_standby_holds_wal(db, health, standby, doctor):
    assert health.findings(max_lag="1MB", max_idle="0") == []
    assert "inactive" not in doctor().stdout
    stop(db, standby)
    health.write_wal(2048)

    below = doctor()
    assert below.returncode == 0 and "Slot standby is inactive" in below.stdout
    finding = health.only("physical_inactive", max_lag="1MB")
    assert (finding.slot_name, finding.severity) == ("standby", "warning")
    above = doctor("--max-lag=1MB")
    assert above.returncode == 1 and finding.remedy in above.stdout

    standby.start()
    wait_until_flushed(db)
    assert health.findings(max_lag="1MB") == []

    stop(db, standby)
    health.write_wal(2048)
    db.run(re.search(DROP, health.only("physical_inactive", max_lag="1MB").remedy)[0])
    assert health.findings(max_lag="1MB") == []


def test_physical_slots_stand_apart_from_the_logical_ones(db, health, physical, doctor):
    physical("kept")
    physical("unused", reserve=False)
    health.write_wal(100)
    assert db.column("SELECT slot_name FROM walfeed.slot_health") == [db.slot]
    report = json.loads(doctor("--json").stdout)
    assert [slot["slot_name"] for slot in report["slots"]] == [db.slot]
    kept, unused = report["physical_slots"]
    assert kept["retained_bytes"] > 100 * 1024 and unused["retained_bytes"] is None

    metrics = doctor("--prometheus").stdout
    assert 'walfeed_physical_slot_active{slot="kept"} 0\n' in metrics
    assert not re.search(r'^walfeed_slot_.*slot="kept"', metrics, re.MULTILINE)
    assert "Slot unused is inactive, and keeps no WAL." in doctor().stdout
    found = health.findings(max_lag="0", max_idle="0")
    assert [finding.slot_name for finding in found] == ["kept", db.slot]


def test_a_standby_that_is_connected_and_flushes_nothing(db, health, standby):
    with frozen_receiver(standby):
        health.write_wal(2048)
        assert health.findings(max_lag="1MB") == []
        health.only("physical_not_confirming", max_lag="1MB", max_idle="0")
    wait_until_flushed(db)
    assert health.findings(max_lag="1MB", max_idle="0") == []


def test_a_standbys_feedback_holds_vacuum_back(db, health, standby):
    with closing(Connection(standby.dsn(db.name))) as there:
        there.run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT FROM pg_class")
        wait_until(lambda: db.value("SELECT xmin FROM pg_replication_slots"), "feedback comes")
        db.run(*["SELECT pg_current_xact_id()"] * 100)
        db.flush_wal()
        assert "removing rows" in health.only("physical_xmin_age", max_xmin_age=99).finding
    wait_until(lambda: not health.findings(max_xmin_age=99), "the standby has let go")


def test_a_physical_slot_nears_and_passes_the_limit(db, health, physical, alter_system):
    limits = {"max_lag": None, "max_retention_share": 0.4}
    db.drop_slot(db.slot)
    db.run("CHECKPOINT")
    physical("standby")
    alter_system("max_slot_wal_keep_size = '32MB'")
    health.fill_segments(3)
    assert health.only("physical_near_retention_limit", **limits).severity == "critical"
    alter_system("max_slot_wal_keep_size = '10GB'")
    wait_until(lambda: not health.findings(**limits), "this connection has the setting")

    alter_system("max_slot_wal_keep_size = '32MB'")
    db.run("CHECKPOINT")
    db.run(re.search(DROP, health.only("physical_invalidated", max_lag="0").remedy)[0])
    assert health.findings() == []


@pytest.mark.since(17)
def test_a_failover_slot_waits_for_a_stopped_standby(
    db, health, standby, alter_system, sql_reader, doctor
):
    def read_only_after(remedy):
        db.run("INSERT INTO t VALUES (1)")
        waits = "SELECT wait_event ~ 'StandbyConfirmation' FROM pg_stat_activity WHERE pid = %s"
        with ThreadPoolExecutor() as pool:
            rows = pool.submit(sql_reader.new_rows)
            try:
                pid = sql_reader.connection.raw.get_backend_pid()
                wait_until(lambda: db.value(waits, pid), "the reader waits")
                finding = health.only("waiting_for_standby")
                assert (finding.slot_name, finding.severity) == (db.slot, "critical")
                assert "standby has no standby connected" in finding.finding
                assert doctor().returncode == 2
                remedy(finding.remedy)
                assert rows.result(timeout=60) == [{"a": 1}]
            finally:
                if not rows.done():
                    sql_reader.connection.raw.cancel()
        wait_until(lambda: not health.findings(), "the finding is gone")

    db.run("CREATE TABLE t (a int)")
    create_failover_slot(db)
    db.create_slot("unaffected")
    alter_system("synchronized_standby_slots = 'Standby'")
    wait_for_setting(db, "Standby")
    assert health.findings() == []

    stop(db, standby)
    remedies = {finding.code: finding.remedy for finding in health.findings(max_idle="0")}
    assert "take it out of synchronized_standby_slots" in remedies["physical_inactive"]
    read_only_after(lambda _: standby.start())
    stop(db, standby)
    read_only_after(lambda remedy: alter_system(re.search(AMEND, remedy)[0]))


@pytest.mark.since(17)
def test_names_that_no_standby_can_confirm(db, health, standby, physical, alter_system):
    for name in ("lost", "gone", "logical"):
        physical(name)
    db.run("SELECT pg_replication_slot_advance('lost', pg_current_wal_flush_lsn())")
    alter_system("synchronized_standby_slots = 'gone, \"standby\" ,logical,lost'")
    wait_for_setting(db, 'gone, "standby" ,logical,lost')
    for name in ("gone", "logical"):
        db.drop_slot(name)
    health.fill_segments(4)
    wait_until_flushed(db)
    alter_system("max_slot_wal_keep_size = '32MB'")
    db.run("CHECKPOINT")
    db.create_slot("logical")
    assert health.codes() == ["physical_invalidated"]

    create_failover_slot(db)
    finding, _ = health.findings()
    causes = "gone does not exist; logical is not a physical slot; lost is invalidated."
    assert causes in finding.finding
    alter_system(re.search(AMEND, finding.remedy)[0])
    wait_for_setting(db, "standby")
    assert health.codes() == ["physical_invalidated"]

    with frozen_receiver(standby):
        health.write_wal(2048)
        finding, *_ = health.findings(max_lag="1MB", max_idle="0")
        assert "standby has a standby that does not confirm" in finding.finding


@pytest.mark.since(16)
def test_paused_replay_stalls_a_slot_on_a_standby(db, standby):
    query = "SELECT code, remedy FROM walfeed.diagnose('0')"
    with closing(Connection(standby.dsn(db.name))) as there, ThreadPoolExecutor() as pool:
        made = pool.submit(there.run, "SELECT pg_create_logical_replication_slot('s', 'walfeed')")
        nudge = "SELECT pg_log_standby_snapshot()"
        wait_until(lambda: db.rows(nudge) and db.flush_wal() and made.done(), "it is made")
        there.run("SELECT pg_wal_replay_pause()")
        [(code, remedy)] = there.rows(query)
        assert code == "replay_paused"
        there.run(re.search(r"SELECT \w+\(\)", remedy)[0])
        assert there.rows(query) == []


@pytest.mark.since(17)
def test_a_synced_slot_before_and_after_the_promotion(db, health, standby):
    def codes():
        return there.column("SELECT code FROM walfeed.diagnose('0', '1MB', '0')")

    def replay():
        end = db.value("SELECT pg_current_wal_flush_lsn()")
        replayed = "SELECT pg_last_wal_replay_lsn() >= %s"
        wait_until(lambda: there.value(replayed, end), "the standby has caught up")

    def sync():
        """A standby refuses a slot that is behind its newest transaction, so start none."""
        db.run("CHECKPOINT", "SELECT pg_log_standby_snapshot()")
        db.rows("SELECT pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())", db.slot)
        replay()
        there.run("SELECT pg_sync_replication_slots()")
        return there.rows("SELECT FROM pg_replication_slots WHERE synced AND NOT temporary")

    # pg_basebackup's own value has no database, which syncing slots needs.
    standby.psql(f"ALTER SYSTEM SET primary_conninfo = '{db.server.dsn()}'")
    standby.restart()
    create_failover_slot(db)
    with closing(Connection(standby.dsn(db.name))) as there:
        wait_until(sync, "the standby has the slot")
        assert codes() == []
        health.write_wal(2048)
        replay()
        assert codes() == ["not_syncing"]
        wait_until(lambda: sync() and not codes(), "the copy has moved")

        health.write_wal(2048)
        replay()
        there.run("SELECT pg_promote()")
        assert codes() == ["inactive"]
