"""Fixtures. $PG_CONFIG chooses the server and $WALFEED_LIBRARY the build to test.

def test_insert(db, reader):  # Runs twice: through SQL and through a walsender.
    db.run("CREATE TABLE t (a int)", "INSERT INTO t VALUES (1)")
    assert reader.new_rows(values="text") == [{"a": "1"}]
"""

import os
import re
import shutil
import subprocess
from contextlib import closing

import pytest

pytest.register_assert_rewrite("support", "plugin.filtering.checks", "extension.calls")

from scripts.peers import Brokers, free_port  # noqa: E402
from scripts.scratch import CHECKOUT, Server, commands  # noqa: E402
from support import Connection, Database, ReplicationReader, SqlReader, wait_until  # noqa: E402
from support.health import Health  # noqa: E402
from support.kafka_cluster import Cluster, MockCluster  # noqa: E402
from support.tailing import Tail  # noqa: E402

SETTINGS = {
    "autovacuum": "off",  # Its transactions would appear in the tests' slots at random times.
    "synchronous_commit": "local",  # A test opts in to waiting for a standby.
    "log_line_prefix": "%m [%p] %e ",
    "log_checkpoints": "off",
    "log_min_error_statement": "panic",
}

# XX000 is how a Rust panic reaches the log; the last three are leaked server resources.
TROUBLE = re.compile(
    r"terminated by (signal|exception)|exited with exit code [2-9]|TRAP:|PANIC:|panicked"
    r"| XX000 (ERROR|FATAL)|reference leak|resource was not closed|you don't own a lock"
)


def pytest_configure(config):
    if not os.path.isfile(os.environ.get("WALFEED_LIBRARY", "")):
        raise pytest.UsageError("WALFEED_LIBRARY must name a built plugin; `make e2e` sets it")
    config.addinivalue_line("markers", "database(encoding, two_phase): how `db` is created")
    config.addinivalue_line("markers", "since(major): the oldest PostgreSQL that can run the test")


@pytest.fixture(scope="session")
def server():
    with Server(settings=SETTINGS) as server:
        yield server


@pytest.fixture(scope="module")
def loopback_server():
    """For pgJDBC, which cannot use a Unix socket."""
    port = free_port()
    server = Server(settings={"listen_addresses": "127.0.0.1", "port": str(port)})
    server.port = port
    with server:
        yield server


@pytest.fixture(scope="session")
def brokers():
    with Brokers(settings={"num.partitions": 4}) as brokers:
        yield brokers


@pytest.fixture
def kafka(brokers):
    with closing(Cluster(brokers.address)) as cluster:
        yield cluster


@pytest.fixture
def mock_kafka():
    with closing(MockCluster()) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def walfeed_command():
    """The path of the `walfeed` program to test."""
    path = os.environ.get("WALFEED_COMMAND", "")
    assert os.path.isfile(path), "WALFEED_COMMAND must name a built command; `make e2e` sets it"
    return os.path.abspath(path)


@pytest.fixture(scope="session")
def real_wal2json(server):
    """Puts wal2json 2.6 in the server's private installation, in place of any other version."""
    if not shutil.which("apt-get"):
        pytest.skip("the source of wal2json comes from apt")
    built = commands.run(CHECKOUT / "tests/plugin/wal2json/build-wal2json.sh").strip()
    installed = server.installation.pkglibdir / "wal2json.so"
    installed.unlink(missing_ok=True)  # It is a link into the real installation.
    shutil.copyfile(built, installed)
    installed.chmod(0o755)


@pytest.fixture(autouse=True)
def _skip_older_servers(request, server):
    marker = request.node.get_closest_marker("since")
    if marker and server.major < marker.args[0]:
        pytest.skip(f"needs PostgreSQL {marker.args[0]}")


@pytest.fixture(autouse=True)
def _no_backend_crashed(server):
    offset = server.log_path.stat().st_size
    yield
    log = server.log(offset)
    trouble = TROUBLE.search(log)
    assert not trouble, log[max(trouble.start() - 1000, 0) :][:4000]


@pytest.fixture
def make_db(server):
    """Makes databases, each with a slot, that are dropped after the test."""
    made = []

    def make(**arguments):
        made.append(Database(server, **arguments))
        return made[-1]

    yield make
    for db in made:
        db.drop()


@pytest.fixture
def db(request, make_db):
    marker = request.node.get_closest_marker("database")
    return make_db(**(marker.kwargs if marker else {}))


@pytest.fixture(params=[SqlReader, ReplicationReader], ids=["sql", "walsender"])
def reader(request, db):
    """Both interfaces, since a walsender runs some callbacks outside any transaction."""
    return request.param(db)


@pytest.fixture
def sql_reader(db):
    return SqlReader(db)


@pytest.fixture
def walsender(db):
    return ReplicationReader(db)


@pytest.fixture
def alter_system(server):
    """`alter_system("name = value")` changes a server setting until the test ends."""

    def load_time():
        connection = Connection(server.dsn())
        try:
            return connection.value("SELECT pg_conf_load_time()")
        finally:
            connection.close()

    def alter(clause):
        before = load_time()
        server.psql(f"ALTER SYSTEM {clause}; SELECT pg_reload_conf()")
        wait_until(lambda: load_time() != before, "the settings are reloaded")

    yield lambda assignment: alter(f"SET {assignment}")
    alter("RESET ALL")


@pytest.fixture
def trouble(db, alter_system):
    """Ways to put a slot in trouble, on a server that has no finding yet and no extension."""
    alter_system("max_slot_wal_keep_size = '10GB'")
    return Health(db)


@pytest.fixture
def health(trouble):
    """The same as `trouble`, with the extension created."""
    trouble.db.run("CREATE EXTENSION walfeed")
    return trouble


@pytest.fixture
def allow_list(db):
    """Skips the test on a server without the setting output_plugin_libraries."""
    if not db.rows("SELECT FROM pg_settings WHERE name = 'output_plugin_libraries'"):
        pytest.skip("needs a server with output_plugin_libraries")


@pytest.fixture
def plain_role(db):
    """The name of a role that can log in and has no other privilege."""
    name = f"{db.name}_plain"
    db.run(f"CREATE ROLE {name} LOGIN")
    yield name
    db.run("RESET ROLE", f"DROP OWNED BY {name}", f"DROP ROLE {name}")


@pytest.fixture
def run_walfeed(walfeed_command):
    """Runs the command to its end, against a database of a scratch server."""

    def run(server, *arguments, database="postgres"):
        done = subprocess.run(
            [walfeed_command, *arguments],
            env=server.environment(database),
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        assert "panicked" not in done.stderr
        return done

    return run


@pytest.fixture
def path(tmp_path):
    """A name for --file, or for --dead-letter."""
    return tmp_path / "events.jsonl"


@pytest.fixture
def tail(walfeed_command, db, tmp_path):
    """Runs `walfeed tail` on the slot of `db`, which has a table `t`."""
    db.run("CREATE TABLE t (id int PRIMARY KEY, note text)")
    tail = Tail(walfeed_command, db.dsn, db.slot, tmp_path)
    yield tail
    tail.kill_all()
