"""Someone who follows a page, with a shell and psql that reach only the scratch server."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from docs.pages import Block
from scripts.scratch import CHECKOUT
from support import Connection, wait_until
from support.schema import check_if_native
from support.waiting import PATIENCE_SECONDS

# For the pages that speak of a table `orders` without creating it.
ORDERS = "CREATE TABLE orders (order_id int PRIMARY KEY, region text, amount numeric);"

# A person ends a reader with Ctrl-C. These end it at the end of the log instead.
_PRELUDE = r"""
pg_recvlogical() {
    if [[ " $* " == *" --start "* ]]; then
        psql -q -v ON_ERROR_STOP=1 <<< "$WRITES" > /dev/null
        end=$(psql -Atd postgres -c "SELECT pg_logical_emit_message(true, 'flush', '')")
        set -- "$@" --no-loop --endpos="$end"
    fi
    command pg_recvlogical "$@"
}
walfeed() {
    case $1 in
        tail | apply) set -- "$@" --until-caught-up ;;
        doctor) set -- "$@" --watch=0 ;;
    esac
    command walfeed "$@"
}
"""
_WAIT_FOR_JOBS = '\nfor job in $(jobs -p); do wait "$job"; done'


class User:
    def __init__(self, server, walfeed_command, folder):
        self.server, self.folder = server, folder
        self._admin = Connection(server.dsn())
        self._databases, self._roles = [], []
        programs = folder / "bin"
        programs.mkdir()
        (programs / "walfeed").symlink_to(walfeed_command)
        (folder / "examples").symlink_to(CHECKOUT / "examples")
        path = [programs, server.installation.bindir, Path(sys.executable).parent]
        self._environment = {
            **server.environment("shop"),
            "PATH": os.pathsep.join([*map(str, path), os.environ["PATH"]]),
            "PSQLRC": os.devnull,
            "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1",  # The JVM starts sooner.
        }
        self.create_databases("shop")

    def create_databases(self, *names):
        for name in names:
            self._admin.run(f"CREATE DATABASE {name}")
            self._databases.append(name)

    def create_role(self, name, attributes=""):
        self._admin.run(f"CREATE ROLE {name} LOGIN {attributes}")
        self._roles.append(name)

    def adopt_role(self, name):
        """Clean up a role that an example creates."""
        self._roles.append(name)

    def create_slot(self, name, plugin="walfeed"):
        self.sql(f"SELECT pg_create_logical_replication_slot('{name}', '{plugin}')")

    def sql(self, script, database="shop", replace=None):
        """Run a block or the test's own text in psql, and return the bare rows."""
        return self.server.psql(_text(script, replace), database).strip("\n")

    def sh(self, script, replace=None, writes="", stop_on_error=True, **options):
        """Run it to its end, and return what it printed.

        `writes` is SQL that someone runs in `shop` just as pg_recvlogical starts to read.
        """
        text = ("set -e\n" if stop_on_error else "") + _text(script, replace) + _WAIT_FOR_JOBS
        with self._shell(text, writes, **options) as shell:
            printed, complaints = shell.communicate(timeout=PATIENCE_SECONDS)
        assert shell.returncode == 0, f"{script}\n{complaints}"
        return printed

    def first_line(self, script, replace=None):
        """The first line of output of a program that never ends."""
        with self._shell(_text(script, replace)) as shell:
            line = shell.stdout.readline()
            assert line, shell.stderr.read()
        return line

    @contextmanager
    def running(self, script):
        """The lines of a program that never ends."""
        with self._shell(_text(script, None)) as shell:
            yield shell.stdout

    def changes(self, slot, *options):
        """What the slot holds, read through SQL with these names and values."""
        arguments = ", ".join([f"'{slot}', NULL, NULL", *(f"'{word}'" for word in options)])
        return self.sql(f"SELECT data FROM pg_logical_slot_get_changes({arguments})")

    def slots(self):
        return self._admin.column("SELECT slot_name FROM pg_replication_slots ORDER BY 1")

    def wait_for_setting(self, name, value):
        """A reload takes effect a moment after it is asked for."""
        query = "SELECT current_setting(%s, true)"
        wait_until(lambda: self._admin.value(query, name) == value, f"{name} is {value}")

    def clean_up(self):
        self._wait_for_readers()
        for name in self._databases:
            self._admin.run(f"DROP DATABASE {name} WITH (FORCE)")  # This drops its slots too.
        for name in self._roles:
            self._admin.run(f"DROP OWNED BY {name}", f"DROP ROLE {name}")
        self._admin.run("SELECT pg_replication_origin_drop(roname) FROM pg_replication_origin")
        self._admin.close()

    @contextmanager
    def _shell(self, text, writes="", **options):
        assert "sudo" not in text, "sudo drops the variables that name the scratch server"
        with subprocess.Popen(
            ["bash", "-c", _PRELUDE + text],
            env={**self._environment, "WRITES": writes},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
            **{"cwd": self.folder, **options},
        ) as shell:
            try:
                yield shell
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        self._wait_for_readers()

    def _wait_for_readers(self):
        """A backend keeps its slot or origin for a moment after the client has gone."""
        query = "SELECT FROM pg_stat_activity WHERE datname = ANY (%s) AND usename IS NOT NULL"
        wait_until(lambda: not self._admin.rows(query, self._databases), "the clients are gone")


def _text(script, replacements):
    return script.use(replacements) if isinstance(script, Block) else script


def events(printed):
    """The lines that are JSON objects; psql also prints what other statements return."""
    lines = [line for line in printed.splitlines() if line.startswith("{")]
    return [check_if_native(json.loads(line)) for line in lines]


def new_rows(printed):
    return [event["new"] for event in events(printed) if "new" in event]
