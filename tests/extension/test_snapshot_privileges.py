"""A snapshot shows a role what a query would, and no more."""

import psycopg2

from extension.calls import PARTITIONED, reads, set_feed
from plugin.filtering.checks import case
from support import raises_sqlstate


def is_allowed(action, *arguments, **options):
    try:
        action(*arguments, **options)
    except psycopg2.errors.InsufficientPrivilege:
        return False
    return True


def test_privileges_are_those_of_the_query(db, user):
    db.run(
        "CREATE SCHEMA s; SET search_path = s",
        PARTITIONED,
        "INSERT INTO t VALUES (1, 'a')",
        "CREATE TABLE up (id int); CREATE TABLE child (more int) INHERITS (up)",
    )
    queries = {
        "SELECT * FROM s.t": {"tables": "s.t"},
        "SELECT id FROM s.t": {"tables": "s.t (id)"},
        "SELECT id FROM s.t WHERE v = 'a'": {"tables": "s.t (id) WHERE (v = 'a')"},
        "SELECT id, right(v, 4) FROM s.t": {"tables": "s.t MASK (v last4)"},
        "SELECT * FROM s.t1": {"tables": "s.t1"},
        "SELECT * FROM s.t1, s.t2": {"tables": "s.t", "partitions": "leaf"},
        "SELECT * FROM s.up": {"tables": "s.up", "partitions": "inherited"},
        "SELECT up.* FROM s.up, s.child WHERE more = 1": {
            "tables": "s.up, s.child WHERE (more = 1)",
            "partitions": "inherited",
        },
    }
    for change in [
        "GRANT USAGE ON SCHEMA s TO",
        "GRANT SELECT (id) ON t TO",
        "GRANT SELECT ON t1, up TO",
        "GRANT SELECT ON t TO",
        "GRANT SELECT ON t2, child TO",
        "REVOKE USAGE ON SCHEMA s FROM",
    ]:
        db.run(f"{change} {user.name}")
        for query, options in queries.items():
            with case((change, query)):
                assert is_allowed(reads, user, **options) == is_allowed(user.run, query)


def test_no_event_comes_before_a_refusal(db, user):
    db.run("CREATE TABLE z AS SELECT 1 id; CREATE TABLE no_columns ()")
    user.run("CREATE TABLE a AS SELECT 1 id")
    for tables, refused in {"a, z": "public.z", "no_columns": "no_columns"}.items():
        with raises_sqlstate("42501", refused):
            user.rows("SELECT walfeed.snapshot('tables', %s) LIMIT 1", tables)


def test_row_security_is_an_error_unless_bypassed(db, user):
    user.run(
        "CREATE TABLE t AS SELECT generate_series(1, 2) id",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (id = 1)",
    )
    assert len(reads(user)) == 2  # As its owner.
    user.run("ALTER TABLE t FORCE ROW LEVEL SECURITY")
    for setting in ("on", "off"):
        user.run(f"SET row_security = {setting}")
        with raises_sqlstate("42501", "row security"):
            reads(user)
    db.run(f"ALTER ROLE {user.name} BYPASSRLS")
    assert len(reads(user)) == 2


def test_a_hash_needs_replication(db, user, key_file):
    db.run(f"CREATE TABLE t AS SELECT 'a' v; GRANT SELECT ON t TO {user.name}")
    db.rows("SET walfeed.mask_key_file = %s", key_file)
    expected = reads(db, tables="t MASK (v hash)")
    db.run(f"SET ROLE {user.name}")
    with raises_sqlstate("42501", "hash"):
        reads(db, tables="t MASK (v hash)")
    db.connect().run(f"ALTER ROLE {user.name} REPLICATION")
    assert reads(db, tables="t MASK (v hash)") == expected != [("t", {"v": "a"})]


def test_a_feed_needs_select_on_the_feeds(db, user):
    user.run("CREATE TABLE t AS SELECT 1 id")
    set_feed(db, "t")
    for function in ("snapshot", "check_options"):
        with raises_sqlstate("42501", "walfeed.feeds"):
            user.run(f"SELECT walfeed.{function}('feed', 'f')")
    db.run(f"GRANT SELECT ON walfeed.feeds TO {user.name}")
    assert reads(user, feed="f") == [("t", {"id": 1})]
