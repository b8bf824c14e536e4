"""Every released version upgrades to what a fresh install gives, and keeps its feeds.

The same check is tried on a made-up next release, with right and with wrong upgrade scripts.
"""

import itertools
import json
import shutil
import subprocess
import tomllib

import pytest

from scripts.scratch import CHECKOUT, CommandError, Server
from scripts.scratch.commands import run

_numbers = itertools.count(1)

IN_USE = """
    CREATE TABLE t (id int PRIMARY KEY);
    INSERT INTO walfeed.feeds (name, tables) VALUES ('f', 't WHERE (id > 1)');
    SELECT walfeed.capture_ddl(true);
    GRANT SELECT, UPDATE (tables) ON walfeed.feeds TO app;
    -- 1.0.0 lacks this table, and its update passes the right to read the feeds on to it.
    DO 'BEGIN GRANT SELECT ON walfeed.grants TO app; EXCEPTION WHEN undefined_table THEN END';
    GRANT SELECT ON walfeed.slot_health TO app;
    GRANT EXECUTE ON FUNCTION walfeed.diagnose TO app;
    CREATE VIEW v AS SELECT slot_name, plugin_allowed, diagnosis.code
    FROM walfeed.slot_health JOIN walfeed.diagnose() AS diagnosis USING (slot_name);
"""
STATE = """
    SELECT * FROM walfeed.feeds;
    SELECT extversion, extconfig::regclass[], extcondition FROM pg_extension
    WHERE extname = 'walfeed';
    -- What these hold, pg_dump takes for the extension's own and leaves out.
    SELECT pg_describe_object(classoid, objoid, objsubid), item::text
    FROM pg_init_privs, unnest(initprivs) AS item WHERE privtype = 'e' ORDER BY 1, 2;
    SELECT pg_describe_object(classid, objid, objsubid), refobjid::regrole::text, deptype
    FROM pg_shdepend JOIN pg_database ON dbid = oid
    WHERE datname = current_database() ORDER BY 1, 2, 3;
    -- pg_dump leaves out an extension's members, so they are listed and then set free.
    WITH members AS (
        DELETE FROM pg_depend WHERE deptype = 'e'
        AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'walfeed') RETURNING *
    ) SELECT pg_describe_object(classid, objid, objsubid) FROM members ORDER BY 1;
    DELETE FROM pg_init_privs WHERE privtype = 'e';
"""


@pytest.fixture(scope="module")
def server():
    """One of its own, since the extension's files are replaced."""
    with Server() as server:
        server.psql("CREATE ROLE app")
        yield server


def current_version(checkout=CHECKOUT):
    [line] = (checkout / "walfeed.control").read_text().split("default_version = ")[1:]
    return line.split("'")[1]


def state(server, script):
    name = f"upgrade_{next(_numbers)}"
    server.psql(f"CREATE DATABASE {name}")
    server.psql(script, name)
    rows = server.psql(STATE, name)
    dump = server.run("pg_dump", "--schema-only", database=name)
    # The key after \restrict is random.
    lines = [line for line in (rows + dump).splitlines() if not line.startswith("\\")]
    # Privileges are dumped in the order of their granting, which means nothing.
    grants = sorted(line for line in lines if line.startswith("GRANT "))
    return [line for line in lines if line not in grants] + grants


def check_upgrades(server, checkout):
    """Returns the versions that it upgraded."""
    folder = server.installation.sharedir / "extension"
    for old in folder.glob("walfeed*"):
        old.unlink()
    run(checkout / "scripts/extension-files.sh", folder)
    fresh = state(server, f"CREATE EXTENSION walfeed; {IN_USE}")
    versions = []
    for script in sorted(checkout.glob("packaging/released/walfeed--*.sql")):
        # That of the current version was overwritten.
        (folder / script.name).write_bytes(script.read_bytes())
        (folder / script.name).chmod(0o644)
        versions.append(script.stem.removeprefix("walfeed--"))
        create = f"CREATE EXTENSION walfeed VERSION '{versions[-1]}'"
        upgraded = state(server, f"{create}; {IN_USE} ALTER EXTENSION walfeed UPDATE")
        assert upgraded == fresh, f"from {versions[-1]}"
    return versions


def test_every_released_version_upgrades(server):
    starts = {script.name.split("--")[1] for script in CHECKOUT.glob("sql/upgrades/*.sql")}
    assert starts and starts <= set(check_upgrades(server, CHECKOUT))


def test_the_versions_agree():
    cargo = tomllib.loads((CHECKOUT / "Cargo.toml").read_text())["workspace"]["package"]
    meta = json.loads((CHECKOUT / "META.json").read_text())
    provided = meta["provides"]["walfeed"]
    assert {cargo["version"], meta["version"], provided["version"]} == {current_version()}
    assert (CHECKOUT / provided["file"]).is_file() and (CHECKOUT / provided["docfile"]).is_file()


ADDITION = "CREATE FUNCTION walfeed.added() RETURNS int LANGUAGE sql AS 'SELECT 1';\n"


@pytest.fixture
def next_release(tmp_path):
    """A checkout that has released the current version, and has gained a function since."""
    shutil.copytree(CHECKOUT / "sql", tmp_path / "sql", ignore=shutil.ignore_patterns("upgrades"))
    for name in ("walfeed.control", "scripts/extension-files.sh", "packaging/freeze.sh"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(CHECKOUT / name, tmp_path / name)
    run(tmp_path / "packaging/freeze.sh")
    with (tmp_path / "sql/ddl.sql").open("a") as part:
        part.write(ADDITION)
    return tmp_path


def raise_version(checkout, upgrade):
    control = checkout / "walfeed.control"
    control.write_text(control.read_text().replace(current_version(), "999.0.0"))
    if upgrade is not None:
        (checkout / "sql/upgrades").mkdir()
        (checkout / f"sql/upgrades/walfeed--{current_version()}--999.0.0.sql").write_text(upgrade)


def test_a_right_upgrade_passes(server, next_release):
    (next_release / "sql/added.sql").write_text(ADDITION)
    raise_version(next_release, "\\ir ../added.sql\n")
    assert check_upgrades(server, next_release) == [current_version()]


# These try the check rather than the server, so one version is enough.
on_the_newest = pytest.mark.since(18)


@on_the_newest
@pytest.mark.parametrize(
    "upgrade",
    [
        ADDITION.replace("SELECT 1", "SELECT 2"),
        ADDITION + "REVOKE ALL ON walfeed.slot_health FROM pg_monitor;",
        # It changes no privilege, but records the user's grants as the extension's.
        ADDITION + "GRANT SELECT ON walfeed.feeds TO pg_database_owner;",
        ADDITION + "CREATE POLICY p ON walfeed.feeds USING (true);",
        ADDITION + "ALTER TABLE walfeed.feeds ENABLE ROW LEVEL SECURITY;",
        ADDITION + "DELETE FROM walfeed.feeds;",
    ],
    ids=["body", "privilege", "initial privilege", "policy", "row security", "feeds"],
)
def test_a_wrong_upgrade_is_noticed(server, next_release, upgrade):
    raise_version(next_release, upgrade)
    with pytest.raises(AssertionError, match=f"from {current_version()}"):
        check_upgrades(server, next_release)


@on_the_newest
def test_a_missing_upgrade_is_noticed(server, next_release):
    raise_version(next_release, None)
    with pytest.raises(CommandError, match="no update path"):
        check_upgrades(server, next_release)


@on_the_newest
def test_a_released_version_cannot_change(server, next_release):
    again = subprocess.run(next_release / "packaging/freeze.sh", capture_output=True, text=True)
    assert again.returncode == 1 and "raise the version" in again.stderr
    with pytest.raises(AssertionError, match=f"from {current_version()}"):
        check_upgrades(server, next_release)
