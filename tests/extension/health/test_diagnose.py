"""walfeed.diagnose(): each code, from the real condition, and gone after its remedy."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import raises_sqlstate, wait_until

SMALL_MEMORY = {"logical_decoding_work_mem": "64kB"}
LARGE_INSERT = "INSERT INTO t SELECT generate_series(1, 5000)"


def statement_in(remedy, pattern):
    return re.search(pattern, remedy)[0]


def test_a_healthy_server_has_no_finding(db, health, walsender):
    db.create_slot("other", plugin="pgoutput")
    db.run("CREATE TABLE t AS SELECT 1 AS a")
    with walsender.stream() as stream:
        stream.frames()
        stream.confirm(stream.position)
        assert db.rows("SELECT * FROM walfeed.diagnose()") == []
    assert health.findings() == []


def test_a_consumer_that_polls_through_sql_is_no_loop(db, health, sql_reader):
    health.write_wal(1)
    sql_reader.frames()
    with ThreadPoolExecutor() as pool:
        findings = pool.submit(health.findings, watch="300 ms")
        wait_until(lambda: sql_reader.frames() == [] and findings.done(), "the watch is over")
    assert findings.result() == []


def test_wal_removed_by_hand(db, health, sql_reader):
    with health.wal_removed_by_hand() as name:
        slot = health.slot()
        assert (slot.wal_status, slot.missing_wal_files) == ("reserved", 1)
        finding = health.only("wal_missing")
        assert (finding.slot_name, finding.severity) == (db.slot, "critical")
        assert name[8:] in finding.finding
        assert "LOSES" in finding.remedy
        with raises_sqlstate("58P01", name):
            sql_reader.frames()
    assert health.findings() == []


def test_a_walsender_that_fails_again_and_again(health):
    def both_are_critical():
        found = [(finding.code, finding.severity) for finding in health.findings(watch="300 ms")]
        return found == [("reconnect_loop", "critical"), ("wal_missing", "critical")]

    with health.wal_removed_by_hand(), health.retrying_consumer() as errors:
        wait_until(both_are_critical, "the samples have met two walsenders")
    assert any("has already been removed" in error for error in errors)


def test_an_inactive_slot(db, health):
    health.write_wal(2048)
    assert health.findings() == []
    finding = health.only("inactive", max_lag="1MB")
    assert (finding.slot_name, finding.severity) == (db.slot, "warning")
    assert health.findings(max_lag=None) == []

    health.catch_up()
    assert health.findings(max_lag="1MB") == []
    assert health.codes(max_idle="0") == (["inactive"] if db.server.major >= 17 else [])


def test_a_consumer_that_never_confirms(db, health, walsender):
    db.run("CREATE TABLE t AS SELECT 1 AS a")
    with walsender.stream() as stream:
        stream.next_frame()  # Unlike frames(), it sends the server nothing.
        wait_until(lambda: health.findings(max_idle="0"), "the walsender has told its position")
        assert health.findings() == []
        finding = health.only("not_confirming", max_idle="0")
        assert f"process {stream.pid}" in finding.finding
        assert "nothing since it connected" in finding.finding

        stream.frames()
        stream.confirm(stream.position)
        assert health.findings(max_idle="0") == []


def test_a_consumer_that_ignores_keepalives_while_its_tables_are_idle(db, health, walsender):
    db.run("CREATE TABLE t AS SELECT 1 AS a")
    with walsender.stream() as stream:
        stream.frames()
        stream.confirm(stream.position)
        health.write_wal(2048)
        end = db.flush_wal()
        sent = "SELECT sent_lsn - '0/0' FROM walfeed.slot_health"
        wait_until(lambda: db.value(sent) >= end, "all is sent")
        assert health.findings(max_lag="1MB") == []
        assert "keepalives" in health.only("not_confirming", max_lag="1MB", max_idle="0").remedy


def test_a_consumer_that_has_stopped_reading(db, health, walsender):
    db.run("CREATE TABLE t AS SELECT 1 AS a")
    with walsender.stream() as stream:
        stream.frames()
        stream.confirm(stream.position)
        db.run("CREATE TABLE big AS SELECT repeat('x', 10000) FROM generate_series(1, 1000)")
        health.write_wal(2048)
        blocked = "SELECT wait_event ~ 'WriteData' FROM pg_stat_activity WHERE pid = %s"
        wait_until(lambda: db.value(blocked, stream.pid), "the socket is full")
        assert health.codes(watch="20 ms", max_lag="1MB", max_idle="0") == ["not_confirming"]


def test_a_long_transaction_in_another_database(db, health, make_db):
    other = make_db()
    other.drop_slot(other.slot)
    other.run("SET application_name = 'nightly ''job'''", "BEGIN", "CREATE TABLE secret ()")
    xid, pid = other.rows("SELECT pg_current_xact_id()::xid, pg_backend_pid()")[0]
    limits = {"max_lag": "1MB", "max_transaction_time": "0"}
    health.catch_up()
    assert health.findings(**limits) == []

    health.write_wal(2048)
    health.catch_up()
    assert health.findings(max_lag="1MB") == []
    finding = health.only("long_transaction", **limits)
    for words in (f"Transaction {xid} ", f"process {pid},", other.name, "'nightly ''job'''"):
        assert words in finding.finding

    db.run(statement_in(finding.remedy, r"SELECT pg_terminate_backend\(\d+\)"))
    wait_until(lambda: not health.findings(**limits), "the transaction has ended")
    health.catch_up()
    assert health.slot().retained_bytes < 1024**2


def test_a_transaction_that_keeps_a_slot_from_being_made(db, health):
    holder = db.connect()
    holder.run("BEGIN", "SELECT pg_current_xact_id()")
    with ThreadPoolExecutor() as pool:
        pool.submit(db.connect().run, "SELECT pg_create_logical_replication_slot('new', 'walfeed')")
        try:
            [finding] = wait_until(lambda: health.findings(max_transaction_time="0"), "it waits")
        finally:
            holder.run("COMMIT")
    assert (finding.slot_name, finding.code) == ("new", "long_transaction")
    assert "creation" in finding.finding


def test_a_prepared_transaction(db, health):
    db.run("BEGIN", "CREATE TABLE t ()", "PREPARE TRANSACTION 'it''s 100%s'")
    health.write_wal(2048)
    health.catch_up()
    limits = {"max_lag": "1MB", "max_transaction_time": "0"}
    finding = health.only("prepared_transaction", **limits)
    assert "'it''s 100%s'" in finding.finding

    db.run(statement_in(finding.remedy, r"COMMIT PREPARED '.*?'(?=,)"))
    health.catch_up()
    assert health.findings(**limits) == []
    assert health.slot().retained_bytes < 1024**2


def test_an_old_xmin(db, health):
    db.run(*["SELECT pg_current_xact_id()"] * 100)
    assert health.slot().xmin_age >= 100
    assert health.only("xmin_age", max_xmin_age=99).severity == "warning"
    health.catch_up()
    assert health.findings(max_xmin_age=99) == []


def test_unbounded_retention_matters_once_there_is_a_slot(db, health, alter_system):
    alter_system("max_slot_wal_keep_size = -1")
    wait_until(health.findings, "this connection has the setting")
    assert health.only("unbounded_retention").slot_name is None
    db.drop_slot(db.slot)
    assert health.findings() == []


def test_the_retention_limit_is_neared_passed_and_enforced(db, health, alter_system):
    limits = {"max_lag": None, "max_retention_share": 0.4}
    # The limit counts whole segments, so the slot starts at the head of one.
    health.fill_segments(1)
    health.catch_up()  # After its checkpoints, none comes by itself.
    alter_system("max_slot_wal_keep_size = '32MB'")
    assert health.findings(**limits) == []

    health.fill_segments(2)
    assert health.only("near_retention_limit", **limits).severity == "warning"
    health.fill_segments(1)
    assert health.only("near_retention_limit", **limits).severity == "critical"

    db.run("CHECKPOINT")
    finding = health.only("invalidated", max_lag="0", max_xmin_age=0)
    assert finding.severity == "critical"
    assert "max_slot_wal_keep_size" in finding.finding
    assert health.slot().retained_bytes is None
    db.run(statement_in(finding.remedy, r"SELECT pg_drop_replication_slot\(.*?\)"))
    assert health.findings() == []


def test_transactions_that_have_spilled(db, health, sql_reader):
    sql_reader.settings = SMALL_MEMORY
    db.run("CREATE TABLE t (a int)", LARGE_INSERT)
    sql_reader.frames()
    wait_until(lambda: health.slot().spill_txns, "the statistics have arrived")
    assert health.findings() == []
    finding = health.only("spilling", max_spill="200kB")

    db.run(statement_in(finding.remedy, r"SELECT pg_stat_reset_replication_slot\(.*?\)"))
    wait_until(lambda: not health.findings(max_spill="200kB"), "the counters are reset")

    assert "leave out the bulk tables" in finding.remedy
    db.run(LARGE_INSERT)
    sql_reader.frames(exclude_tables="t")
    wait_until(lambda: health.slot().total_txns, "the statistics have arrived")
    assert health.slot().spill_bytes == 0


@pytest.mark.parametrize(
    "role", ["postgres", pytest.param("pg_monitor", marks=pytest.mark.since(15))]
)
def test_spill_files_in_use_and_then_left_behind(db, health, walsender, role):
    walsender.settings = SMALL_MEMORY
    writer = db.connect()
    writer.run("CREATE TABLE t (a int)", "BEGIN", LARGE_INSERT)
    db.run(f"SET ROLE {role}")
    with walsender.stream() as stream:
        stream.frames()
        assert "is there now" in health.only("spilling", max_spill="200kB").finding
        assert health.findings() == []

    files = list((db.server.datadir / "pg_replslot" / db.slot).glob("*.spill"))
    slot = health.slot()
    assert slot.spill_files == len(files) > 0
    assert slot.spill_file_bytes == sum(file.stat().st_size for file in files)
    finding = health.only("orphan_spill_files")

    writer.run("COMMIT", statement_in(finding.remedy, r"SELECT pg_replication_slot_advance\(.*?\)"))
    assert health.findings() == []
    assert len(walsender.new_rows(tables="public.t")) == 5000


def test_a_plugin_left_off_the_allow_list(db, health, allow_list, alter_system, sql_reader):
    db.create_slot("other", plugin="test_decoding")
    alter_system("output_plugin_libraries = test_decoding, 'not walfeed', 'a, walfeed'")
    wait_until(health.findings, "this connection has the setting")
    finding = health.only("plugin_not_allowed")
    assert (finding.slot_name, finding.severity) == (db.slot, "critical")
    with raises_sqlstate("42501", "walfeed"):
        sql_reader.frames()

    alter_system(statement_in(finding.remedy, r"output_plugin_libraries = [^;]*"))
    wait_until(lambda: not health.findings(), "this connection has the setting")
    allowed = db.value("SHOW output_plugin_libraries")
    assert allowed == 'test_decoding, "not walfeed", "a, walfeed", walfeed'


def test_an_empty_allow_list_and_a_role_with_its_own(
    db, health, allow_list, alter_system, plain_role
):
    alter_system("output_plugin_libraries = ''")
    wait_until(health.findings, "this connection has the setting")
    assert "= 'walfeed';" in health.only("plugin_not_allowed").remedy
    db.run(f"ALTER ROLE {plain_role} SET output_plugin_libraries = walfeed")
    assert health.findings() == []


def test_a_size_that_cannot_be_read_is_refused(health):
    with raises_sqlstate("22023", "much"):
        health.findings(max_lag="much")
