"""A server that lives in one temporary folder and listens only on a socket there."""

import atexit
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

from . import commands
from .commands import Argument, CommandError
from .installation import Installation

_SETTINGS = {
    "listen_addresses": "",
    "wal_level": "logical",
    "max_prepared_transactions": "20",
    "max_replication_slots": "20",
    "max_wal_senders": "20",
    "fsync": "off",
    "jit": "off",
    "timezone": "UTC",
    "log_timezone": "UTC",
}
_ALLOWED_PLUGINS = "walfeed, walfeed_wal2json, pgoutput, test_decoding, wal2json"
_STOP_SIGNALS = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}
_PATIENCE_SECONDS = 60

StopMode = Literal["fast", "immediate"]


class Server:
    """Use it in a `with` block, which starts it and afterwards removes every trace.

    `pg_config` defaults to $PG_CONFIG and `library` to $WALFEED_LIBRARY. With
    `standby_of`, the server is a physical standby of that running one. `wrapper` is a
    command, such as valgrind, to run the server under.
    """

    user = "postgres"
    port = 5432  # Only names the socket, so servers never collide.

    def __init__(
        self,
        pg_config: str | Path | None = None,
        settings: Mapping[str, str] | None = None,
        library: str | Path | None = None,
        standby_of: "Server | None" = None,
        wrapper: Sequence[Argument] = (),
    ) -> None:
        commands.forget_libpq_environment()
        self._original = Installation.find(pg_config)
        self._settings = dict(settings or {})
        self._library = library or os.environ.get("WALFEED_LIBRARY")
        self._primary = standby_of
        self._wrapper = wrapper
        self._postmaster: subprocess.Popen[bytes] | None = None
        self.major = self._original.major

    def __enter__(self) -> Self:
        _exit_normally_on_termination()
        # Not $TMPDIR: it may be closed to the server's account, or too long for sockets.
        self.folder = Path(tempfile.mkdtemp(prefix="walfeed-", dir="/tmp"))
        atexit.register(self.remove)
        try:
            commands.give_to_server(self.folder)
            self.installation = self._original.private_copy(self.folder / "install")
            if self._library:
                self.installation.add_plugin(Path(self._library))
            self._create_cluster()
            self.start()
        except BaseException:
            self.remove()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    @property
    def datadir(self) -> Path:
        return self.folder / "data"

    @property
    def log_path(self) -> Path:
        return self.folder / "server.log"

    def log(self, offset: int = 0) -> str:
        """The server's log from a byte offset, such as an earlier size of `log_path`."""
        with self.log_path.open("rb") as log:
            log.seek(offset)
            return log.read().decode(errors="replace")

    def dsn(self, database: str = "postgres") -> str:
        """A libpq connection string."""
        return f"host={self.folder} port={self.port} user={self.user} dbname={database}"

    def program(self, name: str) -> Path:
        """The path of one of this server's programs, such as `pg_recvlogical`."""
        return self.installation.bindir / name

    def environment(self, database: str = "postgres") -> dict[str, str]:
        """An environment in which client programs connect to this server."""
        return {
            **os.environ,
            "LC_ALL": "C",
            "PGHOST": str(self.folder),
            "PGPORT": str(self.port),
            "PGUSER": self.user,
            "PGDATABASE": database,
            "PGCLIENTENCODING": "UTF8",
        }

    def run(self, name: str, *arguments: Argument, database: str = "postgres") -> str:
        """Run a client program against this server and return its output."""
        environment = self.environment(database)
        return commands.run(self.program(name), *arguments, env=environment)

    def run_as_server(self, name: str, *arguments: Argument) -> None:
        """Run a program that works on the data folder, under the server's account."""
        commands.run(
            self.program(name),
            *arguments,
            cwd=self.folder,
            env={**os.environ, "LC_ALL": "C"},
            **commands.server_account(),
        )

    def psql(self, script: str, database: str = "postgres") -> str:
        """Run a script, stopping at its first error, and return the bare rows."""
        return commands.run(
            self.program("psql"),
            "-XqAt",
            "--set=ON_ERROR_STOP=1",
            input=script,
            env=self.environment(database),
        ).rstrip("\n")

    def configure(self, settings: Mapping[str, str]) -> None:
        """Add settings, which apply from the next restart or reload."""
        with (self.datadir / "postgresql.conf").open("a") as file:
            for name, value in settings.items():
                quoted = str(value).replace("\\", "\\\\").replace("'", "''")
                file.write(f"{name} = '{quoted}'\n")

    def start(self) -> None:
        """Start the stopped server, and wait until it accepts connections."""
        with self.log_path.open("ab") as log:
            self._postmaster = subprocess.Popen(
                [*self._wrapper, self.program("postgres"), "-D", self.datadir],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env={**os.environ, "LC_ALL": "C"},
                start_new_session=True,  # Ctrl-C comes to us, and we stop the server.
                **commands.server_account(),
            )
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self.is_ready():
            if self._postmaster.poll() is not None or time.monotonic() > deadline:
                raise CommandError(f"the server did not start:\n{self.log()}")
            time.sleep(0.02)

    def is_ready(self) -> bool:
        """Whether the server accepts connections now."""
        try:
            self.run("pg_isready")
        except CommandError:
            return False
        return True

    def stop(self, mode: StopMode = "fast") -> None:
        """Stop the server; `immediate` is a crash as far as its files can tell."""
        if self._postmaster is not None:
            self._postmaster.send_signal(_STOP_SIGNALS[mode])
            self._postmaster.wait(_PATIENCE_SECONDS)
            self._postmaster = None

    def restart(self, mode: StopMode = "fast") -> None:
        self.stop(mode)
        self.start()

    def upgrade_from(self, old: "Server") -> None:
        """Stop both servers, and give this new one the other's data with `pg_upgrade`."""
        old.stop()
        self.stop()
        self.run_as_server(
            "pg_upgrade",
            *(["--no-sync"] if self.major >= 15 else []),
            *("-U", self.user, "-b", old.installation.bindir),
            *("-B", self.installation.bindir, "-d", old.datadir, "-D", self.datadir),
        )

    def remove(self) -> None:
        """Stop the server and delete its folder."""
        self.stop("immediate")
        shutil.rmtree(self.folder, ignore_errors=True)
        atexit.unregister(self.remove)

    def _create_cluster(self) -> None:
        if self._primary:
            self.run_as_server(
                "pg_basebackup",
                f"--pgdata={self.datadir}",
                f"--dbname={self._primary.dsn()}",
                "--write-recovery-conf",
                "--checkpoint=fast",
                "--no-sync",
            )
        else:
            self.run_as_server(
                "initdb",
                f"--pgdata={self.datadir}",
                f"--username={self.user}",
                "--auth=trust",
                "--encoding=UTF8",
                "--locale=C",
                "--no-sync",
            )
        self.configure({**_SETTINGS, "unix_socket_directories": str(self.folder)})
        if self._has_plugin_allow_list():
            self.configure({"output_plugin_libraries": _ALLOWED_PLUGINS})
        self.configure(self._settings)

    def _has_plugin_allow_list(self) -> bool:
        try:
            self.run_as_server("postgres", "-D", self.datadir, "-C", "output_plugin_libraries")
        except CommandError:
            return False
        return True


def _exit_normally_on_termination() -> None:
    """By default these signals skip `with` blocks and would leave the server running."""
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda received, _: sys.exit(128 + received))
