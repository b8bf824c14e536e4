"""`pg_upgrade` with readers connected, and `--source-replaced`."""

import pytest

from support.tailing import insert

DDL = ("-o", "ddl=on")


@pytest.fixture
def upgrade(make_server):
    """Gives the new server, which listens where the old one did."""

    def upgrade(old):
        new = make_server()
        new.upgrade_from(old)
        new.configure({"unix_socket_directories": f"{new.folder},{old.folder}"})
        new.start()
        return new

    return upgrade


def system_identifier(server):
    return server.psql("SELECT system_identifier FROM pg_control_system()")


def test_a_load_that_an_upgrade_interrupts_starts_over(source, target, make_incremental, upgrade):
    source.psql("SELECT walfeed.capture_ddl(true);" + insert(1, 100))
    pipelines = make_incremental(source.dsn())
    for pipeline in pipelines:
        pipeline.start("--load-rate=1")
    for pipeline in pipelines:
        pipeline.wait_for_message("tables to load")
        pipeline.wait_until_confirmed(source)
    new = upgrade(source)
    for pipeline in pipelines:
        assert pipeline.running.wait() == 1
        if new.major < 17:
            new.psql(f"SELECT pg_create_logical_replication_slot('{pipeline.slot}', 'walfeed')")
        pipeline.run("--source-replaced")
        assert set(pipeline.delivered()) == set(range(1, 101))


def test_every_sink_goes_on_after_an_upgrade(source, target, make_pipelines, upgrade):
    source.psql("SELECT walfeed.capture_ddl(true);" + insert(1))
    pipelines = make_pipelines(source.dsn())
    for pipeline in pipelines:
        pipeline.start("--snapshot", *DDL)
        pipeline.wait_until_confirmed(source)
    # These rows are still being sent when the shutdown begins.
    source.psql(insert(2, 2000))
    new = upgrade(source)
    if new.major < 17:
        for pipeline in pipelines:
            assert "create the slot by hand" in pipeline.fails("--snapshot", "--source-replaced")
            new.psql(f"SELECT pg_create_logical_replication_slot('{pipeline.slot}', 'walfeed')")
    new.psql(insert(3000))
    for pipeline in pipelines:
        assert pipeline.running.wait() == 1
        assert "run again with --source-replaced" in pipeline.running.stderr()
        if pipeline.sink in ("file", "apply"):
            for flags in ([], ["--snapshot"]):
                assert "run once with --source-replaced" in pipeline.fails(*flags, *DDL)
        pipeline.run("--snapshot", "--source-replaced", *DDL)
        pipeline.assert_has_all_of(new)
    new.psql(insert(3001))
    for pipeline in pipelines:
        pipeline.run("--snapshot", *DDL)
        pipeline.assert_has_all_of(new)

    # These are followed only if the new server counts as the table's sole source.
    new.psql("ALTER TABLE t DROP note; TRUNCATE t; INSERT INTO t VALUES (7)")
    pipelines[-1].run("--snapshot", *DDL)
    assert target.psql("TABLE t") == "7"
    origins = (
        "SELECT origin FROM walfeed_apply.sources UNION SELECT roname FROM pg_replication_origin"
    )
    assert target.psql(origins) == f"walfeed_{system_identifier(new)}_apply"


def test_apply_makes_no_new_slot_in_place_of_one_that_an_upgrade_lost(
    source, target, make_pipeline, upgrade
):
    apply = make_pipeline("apply", source.dsn())
    source.psql(insert(1, 2))
    apply.run("--snapshot")
    source.psql("SELECT pg_drop_replication_slot('apply')")
    new = upgrade(source)
    new.psql(f"{insert(3)}; DELETE FROM t WHERE id = 1")
    for flags in (["--create"], ["--snapshot"], ["--snapshot", "--on-conflict=upsert"]):
        assert "adding --reload for each table" in apply.fails(*flags)
    assert target.psql("SELECT count(*) FROM pg_replication_origin") == "1"
    new.psql("SELECT pg_create_logical_replication_slot('apply', 'walfeed')")
    assert f"The target knows {target_knows(target)}" in apply.fails("--source-replaced=1")
    apply.run("--source-replaced", "--reload=t")
    apply.assert_has_all_of(new)


def target_knows(target):
    return target.psql("SELECT split_part(origin, '_', 2) FROM walfeed_apply.sources")


@pytest.mark.parametrize("sink", ["file", "apply"])
def test_a_server_that_is_no_upgrade_is_refused(source, make_server, make_pipeline, sink):
    source.psql("SELECT pg_switch_wal();" + insert(1))
    pipeline = make_pipeline(sink, source.dsn())
    pipeline.run("--snapshot")
    other = make_server()
    other.psql(f"SELECT pg_create_logical_replication_slot('{sink}', 'walfeed')")
    pipeline.dsn = other.dsn()
    error = pipeline.fails(f"--source-replaced={system_identifier(source)}")
    assert "cannot be an upgrade" in error
    pipeline.fails("--source-replaced=1")
    pipeline.dsn = source.dsn()
    source.psql(insert(2))
    pipeline.run()
    pipeline.assert_has_all_of(source)


def test_one_of_several_sources_is_replaced(source, target, make_server, make_pipeline, upgrade):
    """The same script made both, so their tables have the same oids."""
    west = make_server()
    west.psql("CREATE EXTENSION walfeed; CREATE TABLE t (id int PRIMARY KEY, note text)")
    apply = make_pipeline("apply", source.dsn())

    def copy(server, rows, *flags):
        apply.dsn = server.dsn()
        apply.run("-o", f"tables=t WHERE ({rows})", *flags)

    source.psql(insert(1))
    copy(source, "id < 10", "--snapshot")
    # A slot that is there already, and further on than the other's, as after an upgrade.
    create = "SELECT pg_create_logical_replication_slot('apply', 'walfeed')"
    west.psql(f"SELECT pg_switch_wal(); {create}; {insert(11)}")
    copy(west, "id >= 10")
    new = upgrade(west)
    if new.major < 17:
        new.psql(create)
    new.psql(f"TRUNCATE t; {insert(12)}")
    copy(new, "id >= 10", "--source-replaced")
    source.psql(insert(2))
    copy(source, "id < 10")
    assert apply.delivered() == [1, 2, 12]
