"""The view walfeed.slot_health, and who may see what."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from scripts.scratch import Server
from support import Connection, parse_lsn, raises_sqlstate, wait_until


def test_one_row_per_logical_slot_of_any_plugin(db, health):
    db.create_slot("other", plugin="test_decoding")
    db.run("SELECT pg_create_physical_replication_slot('physical', true, true)")
    rows = db.rows("SELECT slot_name, plugin, database FROM walfeed.slot_health ORDER BY 1")
    assert rows == [("other", "test_decoding", db.name), (db.slot, "walfeed", db.name)]


def test_an_idle_slot_has_lag_and_no_reader(db, health):
    health.write_wal(100)
    slot = health.slot()
    current = parse_lsn(slot.current_lsn)
    assert slot.lag_bytes == current - db.confirmed_lsn() > 100 * 1024
    assert slot.retained_bytes == current - parse_lsn(slot.restart_lsn) >= slot.lag_bytes
    assert (slot.active, slot.active_pid, slot.sent_lsn) == (False, None, None)
    assert (slot.wal_status, slot.invalidation_reason) == ("reserved", None)
    assert slot.safe_wal_size > 9 * 1024**3
    assert (slot.missing_wal_files, slot.spill_files, slot.spill_file_bytes) == (0, 0, 0)
    assert slot.behind_since is not None
    assert (slot.inactive_since is not None) == (db.server.major >= 17)


def test_the_positions_of_a_reader_are_told_apart(db, health, walsender):
    db.run("CREATE TABLE t AS SELECT 1 AS a")  # With no message, the driver confirms by itself.
    flushed = db.flush_wal()
    written = db.flush_wal()
    with walsender.stream() as stream:
        stream.frames()
        stream.cursor.send_feedback(write_lsn=written, flush_lsn=flushed, force=True)
        wait_until(lambda: db.confirmed_lsn() == flushed, "the slot has moved")
        slot = health.slot()
    assert (slot.active, slot.active_pid) == (True, stream.pid)
    assert parse_lsn(slot.flush_lsn) == parse_lsn(slot.confirmed_flush_lsn) == flushed
    assert parse_lsn(slot.sent_lsn) > parse_lsn(slot.write_lsn) == written
    assert slot.reply_time >= slot.connected_since


def test_streamed_transactions_are_counted(db, health):
    db.create_slot("other", plugin="test_decoding")
    db.run(
        "CREATE TABLE t AS SELECT generate_series(1, 3000)",
        "SET logical_decoding_work_mem = '64kB'",
        "SELECT pg_logical_slot_get_changes('other', NULL, NULL, 'stream-changes', 'on')",
    )
    wait_until(lambda: health.slot("other").stream_txns, "the statistics have arrived")
    slot = health.slot("other")
    assert slot.stream_bytes > 64 * 1024
    assert slot.stream_count > 1


def test_pg_monitor_sees_all_that_the_server_allows(db, health, walsender):
    with health.wal_removed_by_hand():
        db.run("SET ROLE pg_monitor")
        assert health.codes() == ["wal_missing"]
        assert health.slot().spill_files == (0 if db.server.major >= 15 else None)
        db.run("RESET ROLE")
    with walsender.stream() as stream:
        stream.frames()
        db.run("SET ROLE pg_monitor")
        assert health.slot().sent_lsn is not None


def test_other_roles_need_a_grant_and_then_see_nulls(db, health, plain_role):
    db.run(f"SET ROLE {plain_role}")
    with raises_sqlstate("42501", "slot_health"):
        health.slot()
    with raises_sqlstate("42501", "diagnose"):
        health.findings()

    db.run(
        "RESET ROLE",
        f"GRANT SELECT ON walfeed.slot_health TO {plain_role}",
        f"GRANT EXECUTE ON FUNCTION walfeed.diagnose TO {plain_role}",
        f"SET ROLE {plain_role}",
    )
    slot = health.slot()
    assert (slot.missing_wal_files, slot.spill_files, slot.plugin_allowed) == (None, None, None)
    assert health.codes(max_lag="0") == ["inactive"]


def test_the_callers_search_path_does_not_matter(db, health):
    db.run(
        "CREATE FUNCTION public.pg_ls_waldir() RETURNS int LANGUAGE sql AS 'SELECT 1'",
        "CREATE FUNCTION public.concat(text, name) RETURNS text LANGUAGE sql AS 'SELECT 1/0 || $1'",
        "CREATE TABLE public.pg_replication_slots ()",
        "SET search_path = public, pg_catalog",
    )
    slot = health.slot()
    assert (slot.missing_wal_files, slot.spill_files) == (0, 0)
    assert health.findings() == []


@pytest.mark.since(16)
def test_a_standby_reports_its_own_slots(db, health):
    with Server(standby_of=db.server) as standby:
        there = Connection(standby.dsn(db.name))
        # Creation waits for the primary to log its running transactions.
        with ThreadPoolExecutor() as pool:
            made = pool.submit(
                there.run, "SELECT pg_create_logical_replication_slot('there', 'walfeed')"
            )
            nudge = "SELECT pg_log_standby_snapshot()"
            wait_until(lambda: db.rows(nudge) and db.flush_wal() and made.done(), "it is made")
        query = "SELECT slot_name, missing_wal_files, lag_bytes >= 0 FROM walfeed.slot_health"
        assert there.rows(query) == [("there", 0, True)]
        assert there.rows("SELECT * FROM walfeed.diagnose('10 ms')") == []

        # Without hot_standby_feedback, the primary removes rows that the slot needs.
        db.run("CREATE TABLE t ()", "DROP TABLE t", f"SELECT pg_drop_replication_slot('{db.slot}')")
        db.run("VACUUM pg_class")
        db.flush_wal()
        query = "SELECT code, remedy FROM walfeed.diagnose('0')"
        [(code, remedy)] = wait_until(lambda: there.rows(query), "the slot is in conflict")
        assert code == "invalidated"
        assert "hot_standby_feedback" in remedy
