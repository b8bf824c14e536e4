"""Running `walfeed apply`, and comparing a copy with its source."""

import re
import signal
import subprocess

from support import Connection, wait_until
from support.waiting import PATIENCE_SECONDS

# 6 kB that do not compress, and so are stored out of line.
LARGE = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 200))"


class Apply:
    def __init__(self, program, source, target, arguments, log):
        self.source, self.target = source, target
        self.slot = f"{source.name}_to_{target.name}"
        self.target_dsn = target.dsn
        self._words = [program, "apply", "-d", source.dsn, "-S", self.slot, *arguments]
        self._program, self._log = program, log
        self._process = None

    def _command(self, *arguments):
        return [*self._words, "--target", self.target_dsn, *arguments]

    def attempt(self, *arguments):
        """Run until caught up, whatever the outcome."""
        self.source.flush_wal()
        command = self._command("--until-caught-up", *arguments)
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)

    def run(self, *arguments):
        """Run until caught up, and return its standard error after the notices of the start."""
        result = self.attempt(*arguments)
        assert result.returncode == 0, result.stderr
        return re.sub(r"\A(walfeed: (warning: |slot .* loads nothing).*\n)*", "", result.stderr)

    def fails(self, *arguments):
        """Expect an error, and return its text."""
        result = self.attempt(*arguments)
        assert result.returncode == 1, result.stderr
        return result.stderr.partition("walfeed: error: ")[2]

    def verify(self, *arguments):
        return self._examine("verify", *arguments)

    def cutover(self, *arguments):
        return self._examine("cutover", *arguments)

    def words(self, command):
        """For `verify` or `cutover`."""
        places = "-d", self.source.dsn, "-S", self.slot, "--target", self.target_dsn
        return [self._program, command, *places]

    def _examine(self, command, *arguments):
        words = [*self.words(command), *arguments]
        return subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE_SECONDS)

    def start(self, *arguments):
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(self._command(*arguments), stderr=log)

    def wait_until(self, condition, what):
        def is_met():
            assert self._process.poll() is None, self._log.read_text()
            return condition()

        return wait_until(is_met, what)

    def wait_until_confirmed(self, end=None):
        end = end or self.source.flush_wal()
        self.wait_until(lambda: self.source.confirmed_lsn(self.slot) >= end, "it has caught up")

    def stop(self):
        self._process.send_signal(signal.SIGTERM)
        assert self._process.wait(PATIENCE_SECONDS) == 0, self._log.read_text()

    def wait_until_failed(self):
        assert self._process.wait(PATIENCE_SECONDS) == 1, self.stderr()
        return self.stderr()

    def kill(self):
        """Returns whether it was still running."""
        was_running = self._process is not None and self._process.poll() is None
        if was_running:
            self._process.kill()
            self._process.wait()
        return was_running

    def stderr(self):
        return self._log.read_text()

    def forget_origin(self):
        forget_origins(self.target.server, self.slot)

    def assert_copied(self, *tables, columns="*", where="true"):
        """Rows and column names, and the types too where all columns are copied."""
        for table in tables:
            expected = contents(self.source, f"SELECT {columns} FROM {table} WHERE {where}")
            assert contents(self.target, f"SELECT * FROM {table}") == expected, table
            if columns == "*":
                assert definition(self.target, table) == definition(self.source, table)


class PlainDatabase(Connection):
    """The database `postgres` of a server that is only a target."""

    name = "postgres"

    def __init__(self, server):
        self.server, self.dsn = server, server.dsn()
        super().__init__(self.dsn)


def forget_origins(server, slot):
    """Origins belong to the cluster, which has room for only a few."""
    if not server.datadir.exists():
        return
    admin = Connection(server.dsn())
    sessions = "FROM pg_stat_activity WHERE application_name = 'walfeed'"
    admin.rows(f"SELECT pg_terminate_backend(pid, 60000) {sessions}")
    admin.rows(
        "SELECT pg_replication_origin_drop(roname) FROM pg_replication_origin WHERE roname ~ %s",
        f"^walfeed.*{slot}([.]load)?$",
    )
    admin.close()


def prepare_source(db):
    db.run("CREATE EXTENSION walfeed", "SELECT walfeed.capture_ddl(true)")
    return db


def restore_schema(source, target):
    """By `pg_dump -s`, without the extension walfeed, which a target does not need."""
    flags = "--schema-only", "--no-publications", "--exclude-schema=walfeed", source.dsn
    dump = target.server.run("pg_dump", *flags)
    ours = r"^(CREATE SCHEMA|CREATE EXTENSION IF NOT EXISTS|COMMENT ON EXTENSION) walfeed\b.*"
    target.server.psql(re.sub(ours, "", dump, flags=re.MULTILINE), target.name)


def follow_hint(db, error):
    """Run the statements in an error's hint, and return them."""
    found = re.search(r"hint: .*?run: (.*?;)(?!\s+[A-Z]{2})", error, re.DOTALL)
    assert found, error
    db.server.psql(found[1], db.name)
    return found[1]


def assert_verified(apply):
    result = apply.verify()
    assert result.returncode == 0, result.stdout + result.stderr


def contents(db, query):
    """The column names, and the rows in their text form."""
    with db.raw.cursor() as cursor:
        cursor.execute(f"{query} LIMIT 0")
        names = [column.name for column in cursor.description]
    return names, sorted(db.column(f"SELECT (q.*)::text FROM ({query}) q"))


def definition(db, table):
    return db.rows(
        """SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
           WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum""",
        table,
    )


def primary_key(db, table):
    query = """SELECT max(pg_get_constraintdef(oid)) FROM pg_constraint
               WHERE conrelid = %s::regclass AND contype = 'p'"""
    return db.value(query, table)


def table_names(db):
    return db.column(
        """SELECT oid::regclass::text FROM pg_class
           WHERE relkind IN ('r', 'p') AND NOT relispartition
           AND relnamespace::regnamespace::text !~ '^(pg_|information_schema|walfeed)' ORDER BY 1"""
    )
