import pytest

from docs.pages import examples, find

PAGE = "docs/guides/troubleshooting.md"
REFERENCE = "docs/reference/slot-health.md"
BRIEFLY = {"15 seconds": "15 milliseconds"}


@pytest.fixture
def user(user):
    """With a slot and no limit on its WAL, there is one finding."""
    user.sql("CREATE EXTENSION walfeed")
    user.create_slot("orders")
    return user


@examples(PAGE, both="walfeed doctor -d shop")
def test_both_tools_find_it(user, example):
    doctor, psql = user.sh(example.both, stop_on_error=False).split("-[ RECORD 1 ]")
    assert "unbounded_retention" in doctor and "unbounded_retention" in psql


@pytest.mark.usefixtures("alter_system")  # It undoes the example's setting.
@examples(PAGE, limit="max_slot_wal_keep_size")
def test_a_limit_cures_it(user, example):
    diagnose = find(REFERENCE, "watch =>")
    assert user.sql(diagnose, replace=BRIEFLY).startswith("unbounded_retention|")
    user.sql(example.limit)
    user.wait_for_setting("max_slot_wal_keep_size", "50GB")
    assert user.sql(diagnose, replace=BRIEFLY) == ""


@examples(REFERENCE, diagnose="watch =>")
def test_diagnose_takes_named_thresholds(user, example):
    assert user.sql(example.diagnose, replace=BRIEFLY).startswith("unbounded_retention|")


@examples(REFERENCE, export="--prometheus")
def test_metrics_are_published_despite_a_finding(user, example):
    user.sh(example.export, stop_on_error=False)
    assert "walfeed_status 1" in (user.folder / "walfeed.prom").read_text().splitlines()


@examples(PAGE, remove="pg_replication_slot_advance")
def test_removing_orphan_spill_files(user, example, server):
    orphan = server.datadir / "pg_replslot/orders/xid-700-lsn-0-1000000.spill"
    orphan.touch()
    user.sql("CREATE TABLE t AS SELECT 1 AS n")
    user.sql(example.remove)
    assert not orphan.exists()
    assert '"new":{"n":1}' in user.changes("orders")
