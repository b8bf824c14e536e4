"""What may be written to `walfeed.feeds`, and by whom."""

import random

from extension.calls import reads, set_feed
from plugin.filtering.checks import case
from support import raises_sqlstate

FEEDS = "SELECT * FROM walfeed.feeds ORDER BY name"


def test_a_bad_rule_is_refused_when_written(db):
    db.run("CREATE TABLE t (id int, at date); CREATE TABLE u (id int)")
    set_feed(db, "t")
    for role in ("origin", "replica"):
        db.run(f"SET session_replication_role = {role}")
        for rules, sqlstate in {
            "t (id": "42601",
            "t, t": "",
            "t MASK (id rot13)": "",
            "t (nope)": "42703",
            "* EXCEPT (nope)": "42703",
            "*, gone (id)": "42P01",
            "t WHERE (nope)": "42703",
            "* WHERE (at IS NULL)": "42703",
            "t WHERE (id)": "42804",
            "t WHERE (id > random())": "",
            "t WHERE (at = 'today')": "",
            "t WHERE (id IN (SELECT 1))": "",
        }.items():
            for name in ("f", "new"):
                with case(rules), raises_sqlstate(sqlstate, f'"{name}"'):
                    set_feed(db, rules, name)
    assert db.rows(FEEDS) == [("f", "t")]


def test_a_table_that_is_yet_to_come_is_a_warning(db):
    set_feed(db, "later")
    assert "matches no table" in db.raw.notices[-1]


def test_the_check_can_wait_for_the_commit(db):
    db.run("CREATE TABLE t (id int)")
    edit = "BEGIN; SET CONSTRAINTS ALL DEFERRED; INSERT INTO walfeed.feeds VALUES ('f', 't (v)')"
    db.run(edit)
    with raises_sqlstate("42703"):
        db.run("COMMIT")
    db.run(edit, "ALTER TABLE t ADD v text", "COMMIT")
    assert db.rows(FEEDS) == [("f", "t (v)")]


def test_a_restore_checks_only_the_syntax(db):
    db.run("CREATE TABLE t (id int)", "SET check_function_bodies = off")
    set_feed(db, "t (nope)")
    with raises_sqlstate("42601"):
        set_feed(db, "t (")


def test_what_would_lose_old_rules_is_refused(db):
    db.run("CREATE TABLE t (v text)")
    with raises_sqlstate("0A000", "truncated"):
        db.run("TRUNCATE walfeed.feeds")
    with raises_sqlstate("54000", "too long"):
        set_feed(db, f"t WHERE (v = '{random.Random(1).randbytes(20000).hex()}')")


def test_an_ordinary_role_needs_a_grant(db, user):
    user.run("CREATE TABLE t (id int)")
    for statement in [FEEDS, "INSERT INTO walfeed.feeds VALUES ('f', 't')"]:
        with raises_sqlstate("42501"):
            user.run(statement)
    db.run(f"GRANT SELECT, INSERT, UPDATE ON walfeed.feeds TO {user.name}")
    set_feed(user, "t")
    with raises_sqlstate("42703"):
        set_feed(user, "t (nope)")


def test_feeds_survive_a_dump_and_capture_does_not(db, capture, make_db, server, tmp_path):
    db.run(
        "CREATE TYPE mood AS ENUM ('calm', 'glad')",
        "CREATE TABLE t (id int, mood mood); INSERT INTO t VALUES (1, 'calm'), (2, 'glad')",
        "CREATE TABLE u (id int, gone int)",
    )
    set_feed(db, "t (id)\n\tWHERE (mood = 'glad')")
    set_feed(db, "u (id, gone)", "stale")
    db.run("ALTER TABLE u DROP gone")
    plain, custom = make_db(), make_db()
    server.psql(server.run("pg_dump", db.name), plain.name)
    server.run("pg_dump", "--format=custom", f"--file={tmp_path / 'dump'}", db.name)
    server.run("pg_restore", "--exit-on-error", f"--dbname={custom.name}", tmp_path / "dump")
    for restored in (plain, custom):
        assert restored.rows(FEEDS) == db.rows(FEEDS)
        assert reads(restored, feed="f") == [("t", {"id": 2})]
        assert set(restored.column("SELECT evtenabled FROM pg_event_trigger")) == {"D"}
        with raises_sqlstate("42703"):
            set_feed(restored, "t (nope)")
