"""`walfeed setup`."""

import pytest

from scripts.scratch import Server
from support import wait_until

CREATE_SLOT = "SELECT slot_name FROM pg_create_logical_replication_slot('made', 'walfeed')"


@pytest.fixture
def set_up(server, run_walfeed):
    def run(*arguments, server=server):
        done = run_walfeed(server, "setup", *arguments)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


def altered(server):
    return (server.datadir / "postgresql.auto.conf").read_text()


def allowed(server):
    return server.psql("SHOW output_plugin_libraries")


def test_a_ready_server_is_left_alone(server, set_up):
    before = altered(server)
    assert set_up().endswith("Nothing to change: the server is ready.\n")
    assert altered(server) == before


def test_from_a_server_that_cannot_decode_to_a_slot(set_up):
    unfit = {"wal_level": "minimal", "max_wal_senders": "0", "max_replication_slots": "0"}
    restart = "Restart the server to apply wal_level, max_replication_slots, max_wal_senders.\n"
    with Server(settings=unfit) as server:
        before = altered(server)
        planned = set_up("--dry-run", server=server)
        assert "Would run: ALTER SYSTEM SET wal_level = logical;" in planned
        assert "A restart would be needed" in planned
        assert altered(server) == before

        assert set_up(server=server).endswith(restart)
        again = set_up(server=server)
        assert again.endswith(restart)
        assert "Running" not in again

        server.restart()
        assert "Nothing to change" in set_up(server=server)
        assert server.psql(CREATE_SLOT) == "made"


def test_the_allowed_plugins_are_kept(db, set_up, allow_list, alter_system):
    alter_system("""output_plugin_libraries = pgoutput, 'Odd, "one''s" \\'""")
    before = allowed(db.server)
    assert "No restart would be needed" in set_up("--dry-run")
    assert allowed(db.server) == before

    assert "no restart is needed" in set_up()
    assert allowed(db.server) == f"{before}, walfeed, walfeed_wal2json"
    assert db.server.psql(CREATE_SLOT, db.name) == "made"
    db.create_slot("other", plugin="pgoutput")

    assert "Nothing to change" in set_up()
    assert allowed(db.server) == f"{before}, walfeed, walfeed_wal2json"


def test_a_list_that_awaits_a_reload_is_kept(db, set_up, allow_list, alter_system):
    alter_system("output_plugin_libraries = pgoutput")
    db.run("ALTER SYSTEM SET output_plugin_libraries = pgoutput, test_decoding")
    set_up()
    assert allowed(db.server) == "pgoutput, test_decoding, walfeed, walfeed_wal2json"


def test_a_roles_own_list_is_not_taken_for_the_servers(
    db, set_up, allow_list, alter_system, plain_role
):
    alter_system("output_plugin_libraries = pgoutput")
    db.run(
        f"ALTER ROLE {plain_role} SUPERUSER",
        f"ALTER ROLE {plain_role} SET output_plugin_libraries = private",
    )
    assert f"role {plain_role} has its own" in set_up("-d", f"user={plain_role}")
    expected = "pgoutput, walfeed, walfeed_wal2json"
    wait_until(lambda: allowed(db.server) == expected, "the server has reloaded")


def test_the_second_name_is_allowed_only_where_it_is_installed(set_up, allow_list):
    with Server(settings={"output_plugin_libraries": "pgoutput"}) as server:
        link = server.installation.pkglibdir / "walfeed_wal2json.so"
        link.unlink()
        set_up(server=server)
        assert allowed(server) == "pgoutput, walfeed"
        link.symlink_to("walfeed.so")
        set_up(server=server)
        assert allowed(server) == "pgoutput, walfeed, walfeed_wal2json"


def test_a_missing_library_stops_it_before_any_change(run_walfeed):
    with Server(settings={"wal_level": "replica"}) as server:
        (server.installation.pkglibdir / "walfeed.so").unlink()
        done = run_walfeed(server, "setup")
        assert "wal_level" not in altered(server)
    assert done.returncode == 1
    assert "cannot load walfeed" in done.stderr
    assert "make install" in done.stderr


def test_a_setting_on_the_servers_command_line_cannot_be_changed(run_walfeed):
    with Server() as server:
        server.stop()
        control = ("pg_ctl", f"--pgdata={server.datadir}", f"--log={server.folder}/pg_ctl.log")
        server.run_as_server(*control, "start", "--options=-c wal_level=replica")
        try:
            done = run_walfeed(server, "setup")
        finally:
            server.run_as_server(*control[:2], "stop", "--mode=immediate")
    assert done.returncode == 1
    assert "wal_level is set on the server's command line" in done.stderr


def test_it_needs_a_superuser(server, run_walfeed, plain_role):
    done = run_walfeed(server, "setup", "-d", f"user={plain_role}")
    assert done.returncode == 1
    assert "needs a superuser" in done.stderr


def test_a_standby_gets_its_own_list(server, set_up, allow_list):
    with Server(standby_of=server) as standby:
        standby.psql("ALTER SYSTEM SET output_plugin_libraries = pgoutput; SELECT pg_reload_conf()")
        wait_until(lambda: allowed(standby) == "pgoutput", "the list is reloaded")
        assert "this is a standby" in set_up(server=standby)
        wait_until(lambda: allowed(standby).startswith("pgoutput, walfeed"), "walfeed is listed")
