"""The walsender's memory after a tenth of each workload, and after all of it."""

from bench import report
from bench.contenders import WALFEED
from bench.database import start_database
from bench.interfaces import check_rows
from bench.options import Options
from bench.processes import peak_private_memory
from bench.recvlogical import follow
from bench.targets import at_most, print_targets
from bench.workloads import Workload, read_workloads

_MOST_GROWTH_MB = 5
_HAS_WRITTEN = "SELECT bool_or(write_lsn >= %s) FROM pg_stat_replication"


def run(options: Options) -> None:
    tenths = read_workloads(options.scale / 10)
    lines = []
    growth = {}
    for whole in options.workloads:
        tenth = tenths[whole.name]
        small, large = _peak_memory(tenth), _peak_memory(whole)
        growth[whole.name] = (large - small) / 1e6
        lines.append(
            [
                whole.name,
                *(f"{tenth.rows:,}", report.megabytes(small)),
                *(f"{whole.rows:,}", report.megabytes(large)),
            ]
        )
    report.heading("Memory", level=3)
    report.paragraph("The walsender's peak under walfeed, without shared buffers. One run each.")
    report.table(["workload", "rows, 1x", "peak, MB", "rows, 10x", "peak, MB"], lines)
    worst = max(growth, key=growth.__getitem__)
    subject = f"MB added by ten times the rows, at worst ({worst})"
    print_targets([at_most(subject, growth[worst], _MOST_GROWTH_MB)])


def _peak_memory(workload: Workload) -> int:
    with start_database() as database:
        recording = database.record_workload(workload)
        with (
            database.slot_copy(recording, WALFEED) as slot,
            follow(database, slot, WALFEED) as follower,
        ):
            with peak_private_memory(database.slot_reader(slot)) as peak:
                follower.wait_for(
                    "pg_recvlogical to reach the end",
                    lambda: database.session.value(_HAS_WRITTEN, recording.end_lsn),
                    interval=0.05,
                )
            check_rows(recording, WALFEED, WALFEED.format.count_rows(follower.output.read_bytes()))
    return peak.bytes
