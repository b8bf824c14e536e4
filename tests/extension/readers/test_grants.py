"""A grant's life: refusals, and what drops, restarts, dumps and new servers do to it."""

import json

from extension.calls import set_feed
from extension.readers.granting import PEOPLE, SHARED, Analyst, new_rows
from scripts.scratch import Server
from support import Database, raises_sqlstate

READERS = "SELECT slot, role::text, options, is_void FROM walfeed.readers"
RENEW = "SELECT walfeed.grant_reader(slot, role, VARIADIC options) FROM walfeed.readers"


def assert_void(analyst):
    assert analyst.db.value("SELECT is_void FROM walfeed.readers")
    for call in analyst.calls():
        with raises_sqlstate("42501", "void"):
            call()


def assert_works(analyst, number):
    analyst.db.run(f"INSERT INTO people VALUES ({number}, 'Ada', 'hidden')")
    assert new_rows(analyst.read()) == [{"id": number, "name": "Ada"}]


def test_bad_options_leave_no_slot_and_no_grant(db, analyst):
    for sqlstate, options in [
        ("22023", ("tabels", "people")),
        ("22023", ("tables",)),
        ("22023", ("tables", "people", "strict", "on")),
        ("22023", ("streaming", "on")),
        ("22023", ("two-phase", "on")),
        ("42703", ("tables", "people MASK (snn null)")),
        ("42703", ("tables", "people MASK (snn null)", "on-table-error", "resync")),
        ("42704", ("feed", "absent")),
        ("55000", ("tables", "people MASK (ssn hash)")),
    ]:
        with raises_sqlstate(sqlstate):
            analyst.grant(*options)
    assert not db.rows("SELECT FROM pg_replication_slots WHERE slot_name = %s", analyst.slot)
    assert db.rows(READERS) == []


def test_a_slot_of_another_kind_is_refused(db, analyst):
    for plugin, two_phase in (("walfeed_wal2json", False), ("pgoutput", False), ("walfeed", True)):
        db.create_slot(analyst.slot, plugin, two_phase)
        with raises_sqlstate("55000", "cannot be granted"):
            analyst.grant()
        db.drop_slot(analyst.slot)


def test_a_role_that_needs_no_grant_gets_a_warning(db, analyst):
    analyst.grant("tables", "people (id)")
    assert db.raw.notices == []
    db.run(f"ALTER ROLE {analyst.role} REPLICATION")
    analyst.grant("tables", "people (id)")
    assert "can read any slot" in db.raw.notices[0]


def test_revoking_keeps_the_slot_and_says_how_to_drop_it(db, analyst):
    analyst.grant()
    assert db.rows(READERS) == [(analyst.slot, analyst.role, list(SHARED), False)]
    db.rows("SELECT walfeed.revoke_reader(%s)", analyst.slot)
    assert db.rows(READERS) == []
    with raises_sqlstate("42501", "permission denied"):
        analyst.peek()
    db.run(db.raw.notices[-1].partition("To drop it, run ")[2])
    assert not db.rows("SELECT FROM pg_replication_slots WHERE slot_name = %s", analyst.slot)
    with raises_sqlstate("42704", "not granted"):
        db.rows("SELECT walfeed.revoke_reader(%s)", analyst.slot)


def test_a_later_slot_of_the_same_name_is_not_granted(db, analyst):
    analyst.grant()
    db.rows("SELECT pg_copy_logical_replication_slot(%s, %s)", analyst.slot, f"{db.slot}_copy")
    db.drop_slot(analyst.slot)
    assert_void(analyst)
    db.rows("SELECT pg_copy_logical_replication_slot(%s, %s)", f"{db.slot}_copy", analyst.slot)
    assert_void(analyst)
    analyst.grant()
    assert_works(analyst, 1)


def test_a_grant_follows_a_rename_and_ends_with_its_role(db, analyst):
    role = analyst.role = f"{db.name}_brief"
    db.run(f"CREATE ROLE {role}")
    analyst.grant()
    analyst.role = f"{role}_renamed"
    db.run(f"ALTER ROLE {role} RENAME TO {analyst.role}")
    analyst.connection = analyst.connect()
    assert_works(analyst, 1)
    db.run(f"DROP ROLE {analyst.role}", f"CREATE ROLE {role}")
    analyst.role = role
    for connection in (analyst.connect(), db):
        analyst.connection = connection
        with raises_sqlstate("42501"):
            analyst.peek()
    assert db.rows(READERS) == [(analyst.slot, None, list(SHARED), True)]
    assert analyst.slot not in db.server.run("pg_dump", db.name)
    db.run(f"DROP ROLE {role}")
    assert analyst.slot in db.server.run("pg_dump", db.name)


def test_a_grant_of_everything_warns(db, analyst):
    analyst.grant("values", "text")
    assert "covers every table" in db.raw.notices[0]


def test_a_strictly_granted_feed_stays_strict(db, analyst):
    set_feed(db, SHARED[1])
    set_feed(db, "*", name="other")
    analyst.grant("feed", "f", "strict", "on")
    with raises_sqlstate("22023", "people EXCEPT (ssn)", analyst.slot):
        set_feed(db, "people EXCEPT (ssn)")
    assert_works(analyst, 1)
    set_feed(db, "people", name="other")
    db.rows("SELECT walfeed.revoke_reader(%s)", analyst.slot)
    set_feed(db, "people EXCEPT (ssn)")


def test_a_restored_grant_is_void_even_beside_its_slot(db, analyst):
    analyst.grant()
    dump = db.server.run("pg_dump", "--clean", "--if-exists", "--no-owner", db.name)
    db.server.psql(dump, db.name)
    assert_void(analyst)
    db.run(RENEW)
    assert_works(analyst, 1)


def granted_database(server):
    db = Database(server)
    db.run("CREATE EXTENSION walfeed; CREATE ROLE analyst", PEOPLE)
    Analyst(db, "analyst").grant()
    return db


def assert_void_until_renewed(db, server):
    """On a server that has taken the place of the database's own."""
    db.server, db.dsn = server, server.dsn(db.name)
    db.reconnect()
    analyst = Analyst(db, "analyst")
    assert_void(analyst)
    db.run(RENEW)
    assert_works(analyst, 1)


def test_a_grant_outlasts_a_crash():
    with Server() as server:
        db = granted_database(server)
        server.restart("immediate")
        db.reconnect()
        assert_works(Analyst(db, "analyst"), 1)


def test_pg_upgrade_leaves_a_void_grant_to_renew():
    with Server() as old, Server() as new:
        db = granted_database(old)
        # From 17 on slots are carried over, and must have nothing left to send.
        db.drop_slot(db.slot)
        Analyst(db, "analyst").read()
        new.upgrade_from(old)
        new.start()
        assert_void_until_renewed(db, new)


def test_a_failover_leaves_a_void_grant_to_renew():
    with Server() as primary:
        db = granted_database(primary)
        with Server(standby_of=primary) as standby:
            standby.psql("SELECT pg_promote()")
            assert_void_until_renewed(db, standby)


def test_doctor_names_the_role(db, analyst, run_walfeed):
    analyst.grant()
    db.run("CREATE TABLE filler AS SELECT generate_series(1, 1000)")
    report = run_walfeed(db.server, "doctor", database=db.name).stdout
    assert f"role {analyst.role}" in report
    flags = ("--json", "--max-lag=1kB")
    report = json.loads(run_walfeed(db.server, "doctor", *flags, database=db.name).stdout)
    granted = {slot["slot_name"]: slot["granted_to"] for slot in report["slots"]}
    assert (granted[analyst.slot], granted[db.slot]) == (analyst.role, None)
    [finding] = [each for each in report["findings"] if each["slot_name"] == analyst.slot]
    assert f"granted to role {analyst.role}" in finding["finding"]
