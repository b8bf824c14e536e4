"""Reading a slot with pg_recvlogical."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.contenders import Contender
from bench.database import Database
from bench.errors import BenchError
from bench.waiting import wait_for


def command(
    database: Database, slot: str, contender: Contender, output: Path, end_lsn: str | None
) -> list[str]:
    return [
        str(database.program("pg_recvlogical")),
        f"--dbname={database.dsn}",
        f"--slot={slot}",
        "--start",
        "--no-loop",
        # Zero turns fsync off: the disk is not what is being measured.
        "--fsync-interval=0",
        f"--file={output}",
        # Without an end, its status reports are what tells how far it has come.
        f"--endpos={end_lsn}" if end_lsn else "--status-interval=1",
        *(f"--option={name}={value}" for name, value in contender.options.items()),
    ]


@contextmanager
def output_file(database: Database) -> Iterator[Path]:
    """An empty file, removed afterwards so that writing it back does not slow the next run."""
    path = database.output_directory / "output"
    path.touch()
    try:
        yield path
    finally:
        path.unlink()


@dataclass(frozen=True)
class Follower:
    """A pg_recvlogical that stays connected, so that its walsender can be watched."""

    process: "subprocess.Popen[str]"
    output: Path

    def wait_for(self, what: str, condition: Callable[[], object], interval: float = 0.005) -> None:
        def reached() -> object:
            if self.process.poll() is not None:
                raise BenchError(f"pg_recvlogical stopped: {self.process.communicate()[1].strip()}")
            return condition()

        wait_for(what, reached, interval)


@contextmanager
def follow(database: Database, slot: str, contender: Contender) -> Iterator[Follower]:
    with (
        output_file(database) as output,
        subprocess.Popen(
            command(database, slot, contender, output, None), stderr=subprocess.PIPE, text=True
        ) as process,
    ):
        try:
            follower = Follower(process, output)
            follower.wait_for("the walsender to start", lambda: database.slot_reader(slot))
            yield follower
        finally:
            process.terminate()
