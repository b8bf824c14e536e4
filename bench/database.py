"""A throw-away server, and the stretches of its log that contenders decode."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench import report
from bench.contenders import PUBLICATION, Contender
from bench.processes import backend_cpu_time
from bench.session import Session
from bench.waiting import wait_for
from bench.workloads import Workload, scaled
from scripts.scratch import Server

COPY_SLOT = "SELECT pg_copy_logical_replication_slot(%s, %s, false, %s)"

# Nothing may work in the background, or write to the log, during a timed run.
_SETTINGS = {
    "autovacuum": "off",
    "checkpoint_timeout": "1d",
    "max_wal_size": "20GB",
    "shared_buffers": "256MB",
}
# The server's default, and the least that it takes.
_WORK_MEM_KB = 65_536
_LEAST_WORK_MEM_KB = 64
# Before 15, a collector process gathers statistics, and a query may see them this much later.
_FIRST_VERSION_WITH_SHARED_STATISTICS = 15
_COLLECTOR_DELAY_SECONDS = 0.6


@dataclass(frozen=True)
class Recording:
    """The log from a slot's position to `end_lsn`. Only copies of the slot are read."""

    slot: str
    end_lsn: str
    # What a contender that sends rows must deliver.
    rows: int
    # Whether each run also asks how much the server spilled.
    measures_spill: bool = False


class Database:
    def __init__(self, server: Server, session: Session) -> None:
        self._server = server
        self.session = session
        self.dsn = server.dsn()
        self.port = server.port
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

    def install(self, plugin: str, library: Path) -> None:
        """Adds a plugin to this server's private installation."""
        installed = self._server.installation.pkglibdir / f"{plugin}.so"
        shutil.copyfile(library, installed)
        installed.chmod(0o755)
        # Only the newer minor releases have this list.
        allowed = self.session.value("SELECT current_setting('output_plugin_libraries', true)")
        if allowed is not None:
            self._server.configure({"output_plugin_libraries": f"{allowed}, {plugin}"})
            self.session.execute("SELECT pg_reload_conf()")
            show = "SHOW output_plugin_libraries"
            wait_for("the server to reload", lambda: self.session.value(show) != allowed)

    def create_slot(self, slot: str, plugin: str) -> None:
        self.session.execute("SELECT pg_create_logical_replication_slot(%s, %s)", slot, plugin)

    def slot_reader(self, slot: str) -> int:
        """The process that holds the slot, or 0."""
        query = "SELECT active_pid FROM pg_replication_slots WHERE slot_name = %s"
        return self.session.value(query, slot) or 0

    def spilled_bytes(self, slot: str) -> int:
        """What the slot's readers have spilled. They must have exited."""
        if self.major_version < _FIRST_VERSION_WITH_SHARED_STATISTICS:
            time.sleep(_COLLECTOR_DELAY_SECONDS)
        query = "SELECT spill_bytes FROM pg_stat_replication_slots WHERE slot_name = %s"
        return int(self.session.value(query, slot))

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
        # Copying loads the plugin, and two builds of walfeed cannot share a backend, since both
        # define the same settings. Its exit is awaited, so that the run is not charged for it.
        with backend_cpu_time(self.postmaster), closing(self.connect()) as session:
            session.execute(COPY_SLOT, recording.slot, slot, contender.plugin)
        yield slot
        wait_for("the slot to be released", lambda: not self.slot_reader(slot))
        self.session.execute("SELECT pg_drop_replication_slot(%s)", slot)


def scaled_work_mem(scale: float) -> str:
    """A `logical_decoding_work_mem` that shrinks with the rows, so that a quick try exceeds it."""
    return f"{max(_LEAST_WORK_MEM_KB, scaled(_WORK_MEM_KB, scale))}kB"


@contextmanager
def start_database(**settings: str) -> Iterator[Database]:
    """A server for one workload.

    A reader that is sent nothing learns of its end position only at the end of the log, so
    another workload's rows after it would count against that reader.
    """
    unstarted = Server(settings=_SETTINGS | settings)
    unstarted.port = int(settings.get("port", unstarted.port))
    with (
        unstarted as server,
        closing(Session(server.dsn())) as session,
    ):
        session.execute(
            f"CREATE PUBLICATION {PUBLICATION} FOR ALL TABLES "
            "WITH (publish_via_partition_root = true)"
        )
        yield Database(server, session)
