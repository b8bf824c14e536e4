"""A throw-away server, and the stretches of its log that contenders decode."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench import report
from bench.contenders import PUBLICATION, Contender
from bench.session import Session
from bench.waiting import wait_for
from bench.workloads import Workload
from scripts.scratch import Server

COPY_SLOT = "SELECT pg_copy_logical_replication_slot(%s, %s, false, %s)"

# Nothing may work in the background, or write to the log, during a timed run.
_SETTINGS = {
    "autovacuum": "off",
    "checkpoint_timeout": "1d",
    "max_wal_size": "20GB",
    "shared_buffers": "256MB",
}


@dataclass(frozen=True)
class Recording:
    """The log from a slot's position to `end_lsn`. Only copies of the slot are read."""

    slot: str
    end_lsn: str
    # What a contender that sends rows must deliver.
    rows: int


class Database:
    def __init__(self, server: Server, session: Session) -> None:
        self._server = server
        self.session = session
        self.dsn = server.dsn()
        self.major_version = server.major
        self.output_directory = server.folder
        self.postmaster = int((server.datadir / "postmaster.pid").read_text().split()[0])

    def connect(self) -> Session:
        return Session(self.dsn)

    def program(self, name: str) -> Path:
        return self._server.program(name)

    def installed(self, contenders: Sequence[Contender]) -> list[Contender]:
        libraries = self._server.installation.pkglibdir
        return [each for each in contenders if (libraries / f"{each.plugin}.so").exists()]

    def create_slot(self, slot: str, plugin: str) -> None:
        self.session.execute("SELECT pg_create_logical_replication_slot(%s, %s)", slot, plugin)

    def slot_reader(self, slot: str) -> int:
        """The process that holds the slot, or 0."""
        query = "SELECT active_pid FROM pg_replication_slots WHERE slot_name = %s"
        return self.session.value(query, slot) or 0

    def record_workload(self, workload: Workload) -> Recording:
        self.session.execute(workload.schema)
        return self.record(workload.name, workload.load, workload.rows)

    def record(self, slot: str, load: str, rows: int) -> Recording:
        report.progress(f"{slot}: loading")
        # The plugin is a placeholder: each copy names its own.
        self.create_slot(slot, "pgoutput")
        self.session.execute(load)
        return Recording(slot, self.settle(), rows)

    def settle(self) -> str:
        """Finish the writing that a load leaves behind, and return the end of the log."""
        self.session.execute("CHECKPOINT")
        return str(self.session.value("SELECT pg_current_wal_flush_lsn()"))

    @contextmanager
    def slot_copy(self, recording: Recording, contender: Contender) -> Iterator[str]:
        slot = "reader"
        self.session.execute(COPY_SLOT, recording.slot, slot, contender.plugin)
        yield slot
        wait_for("the slot to be released", lambda: not self.slot_reader(slot))
        self.session.execute("SELECT pg_drop_replication_slot(%s)", slot)


@contextmanager
def start_database(**settings: str) -> Iterator[Database]:
    """A server for one workload.

    A reader that is sent nothing learns of its end position only at the end of the log, so
    another workload's rows after it would count against that reader.
    """
    with (
        Server(settings=_SETTINGS | settings) as server,
        closing(Session(server.dsn())) as session,
    ):
        session.execute(
            f"CREATE PUBLICATION {PUBLICATION} FOR ALL TABLES "
            "WITH (publish_via_partition_root = true)"
        )
        yield Database(server, session)
