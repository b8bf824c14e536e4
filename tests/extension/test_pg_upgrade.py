"""What walfeed keeps in a cluster comes through pg_upgrade."""

import pytest

from scripts.scratch import Server


@pytest.mark.since(17)
def test_pg_upgrade_keeps_the_slot_the_feeds_and_capture():
    read = """SELECT data::json ->> 'op' FROM pg_logical_slot_get_changes('s', NULL, NULL,
                  'feed', 'f', 'ddl', 'on', 'transactions', 'off')"""
    with Server() as old, Server() as new:
        old.psql(
            """CREATE EXTENSION walfeed; CREATE TABLE t (a int);
               INSERT INTO walfeed.feeds VALUES ('f', 't WHERE (a > 1)');
               SELECT walfeed.capture_ddl(true);
               SELECT pg_create_logical_replication_slot('s', 'walfeed')"""
        )
        old.psql(read)
        new.upgrade_from(old)
        new.start()
        new.psql("INSERT INTO t VALUES (1), (2); ALTER TABLE t ADD b int")
        assert new.psql(read).split() == ["insert", "ddl"]
