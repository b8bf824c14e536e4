"""The command stops before it holds a server in a crash loop, and outlasts any other outage."""

import pytest

from support import wait_until
from support.tailing import insert

# Its output function takes the number for a pointer.
POISON = """
    CREATE TYPE poison;
    CREATE FUNCTION poison_in(cstring) RETURNS poison STRICT LANGUAGE internal AS 'int4in';
    CREATE FUNCTION poison_out(poison) RETURNS cstring STRICT LANGUAGE internal AS 'textout';
    CREATE TYPE poison (INPUT = poison_in, OUTPUT = poison_out, LIKE = int4);
"""


def crashes(server):
    wait_until(server.is_ready, "the server has recovered")
    return server.log().count("terminated by signal 11")


@pytest.mark.parametrize("sink", ["stdout", "file", "kafka", "apply"])
def test_a_change_that_crashes_the_source(source, make_pipeline, sink):
    pipeline = make_pipeline(sink, source.dsn())
    pipeline.run("--snapshot")
    source.psql(POISON + "CREATE TABLE bad (p poison)")
    source.psql(f"CHECKPOINT; INSERT INTO bad VALUES ('8'); {insert(1)}")
    error = pipeline.fails()
    assert "the source went into crash recovery 3 times" in error and "may be the cause" in error
    # The slot's position is saved lazily, so the first attempt may have begun at another.
    assert crashes(source) in (3, 4)
    pipeline.run("-o", "exclude-tables=bad")
    pipeline.assert_has_all_of(source)


def test_a_row_that_crashes_the_snapshot(source, make_pipeline):
    source.psql(POISON + "CREATE TABLE bad (p poison); INSERT INTO bad VALUES ('8')")
    error = make_pipeline("file", source.dsn()).fails("--snapshot")
    assert "each time after this command began to load" in error
    assert crashes(source) == 3


def test_a_row_that_crashes_the_target(source, target, make_pipeline):
    apply = make_pipeline("apply", source.dsn())
    apply.run("--snapshot")
    target.psql(POISON + "ALTER TABLE t ADD CONSTRAINT bad CHECK (id::text::poison::text > '')")
    source.psql(insert(8))
    assert "the target went into crash recovery 3 times" in apply.fails()
    assert crashes(target) in (3, 4)
    target.psql("ALTER TABLE t DROP CONSTRAINT bad")
    apply.run()
    apply.assert_has_all_of(source)


def test_it_reconnects_after_any_other_outage(source, make_pipeline):
    pipeline = make_pipeline("file", source.dsn())
    running = pipeline.start("--create")

    def outlast(fault):
        pipeline.wait_until_confirmed(source)
        before = running.stderr().count("connected again")
        fault()
        running.wait_until(lambda: running.stderr().count("connected again") > before, "it is back")

    for _ in range(4):
        outlast(lambda: source.psql("SELECT pg_terminate_backend(pid) FROM pg_stat_replication"))
    for number in range(3):
        source.psql(insert(number))
        outlast(lambda: source.restart("immediate"))
    pipeline.wait_until_confirmed(source)
    pipeline.assert_has_all_of(source)
