"""walfeed apply beside a built-in subscription, from one server to another, and walfeed verify."""

from dataclasses import dataclass
from statistics import geometric_mean

from bench import report
from bench.contenders import PGOUTPUT, PUBLICATION, WALFEED
from bench.database import Database, start_database
from bench.options import Options
from bench.sections.apply_runs import Run, best, fresh_copy, run_command, run_subscription, tables
from bench.targets import at_least, at_most, print_targets
from bench.waiting import wait_for
from bench.workloads import Workload, read_workloads

_MEAN_SPEED = 1.5
_MEMORY_LIMIT_MB = 64
_LOAD_SLOT = "loader"

_HAS_APPLIED = "SELECT bool_or(remote_lsn >= %s) FROM pg_replication_origin_status"
_IS_READY = "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"
_LAST_COMMIT = "SELECT max(lsn) FROM pg_logical_slot_peek_changes(%s, NULL, NULL, 'tables', '*')"


@dataclass(frozen=True)
class _Race:
    apply: Run
    subscription_seconds: float

    @property
    def speed(self) -> float:
        return self.subscription_seconds / self.apply.seconds

    def cells(self, rows: int) -> list[str]:
        seconds = [f"{self.apply.seconds:.3f}", f"{self.subscription_seconds:.3f}"]
        rate = f"{rows / self.apply.seconds:,.0f}"
        return [f"{rows:,}", *seconds, rate, report.megabytes(self.apply.peak_bytes)]


@dataclass(frozen=True)
class _Figures:
    workload: Workload
    catch_up: _Race
    final_rows: int
    load: _Race
    verify: Run


_HEADER = [
    "workload",
    "rows",
    "apply, s",
    "subscription, s",
    "apply, rows a second",
    "apply's memory, MB",
]


def run(options: Options) -> None:
    figures = [_measure(workload, options.rounds) for workload in options.workloads]
    report.heading("Apply")
    _report_catch_up(figures)
    _report_load(figures)


def _report_catch_up(figures: list[_Figures]) -> None:
    report.paragraph(
        "Catching up on a workload, from one server to another on this machine. Apply is timed "
        "from its start to its exit, and the subscription from when its worker has the slot."
    )
    lines, targets = [], []
    for each in figures:
        name, race = each.workload.name, each.catch_up
        lines.append([name, *race.cells(each.workload.rows)])
        targets += [
            at_least(f"apply's speed over a subscription's, {name}", race.speed, 1),
            at_most(f"apply's memory in MB, {name}", race.apply.peak_bytes / 1e6, _MEMORY_LIMIT_MB),
        ]
    # A mean of fewer workloads is not the figure that the target names.
    if len(figures) == len(read_workloads(1)):
        mean = geometric_mean(each.catch_up.speed for each in figures)
        targets.append(at_least("apply's speed over a subscription's, mean", mean, _MEAN_SPEED))
    report.table(_HEADER, lines)
    print_targets(targets)


def _report_load(figures: list[_Figures]) -> None:
    report.paragraph(
        "A first load of each workload's final rows into empty tables that have their keys: "
        "`apply --snapshot`, and a subscription with `copy_data` until all its tables are ready. "
        "`verify` then compares apply's copy with the source."
    )
    lines, targets = [], []
    for each in figures:
        name, verify = each.workload.name, each.verify
        verified = [f"{verify.seconds:.3f}", report.megabytes(verify.peak_bytes)]
        lines.append([name, *each.load.cells(each.final_rows), *verified])
        share = verify.seconds / each.load.apply.seconds
        targets += [
            at_least(f"a first load's speed over a subscription's, {name}", each.load.speed, 1),
            at_most(f"verify's time over a first load's, {name}", share, 1),
        ]
    report.table([*_HEADER, "verify, s", "verify's memory, MB"], lines)
    print_targets(targets)


def _measure(workload: Workload, rounds: int) -> _Figures:
    # The launcher starts a subscription's worker no sooner than this after the last.
    with start_database() as source, start_database(wal_retrieve_retry_interval="100ms") as target:
        catch_up = _catch_up(source, target, workload, rounds)
        load, verify = _load_and_verify(source, target, workload, rounds)
        rows = sum(source.session.value(f"SELECT count(*) FROM {t}") for t in tables(source))
    return _Figures(workload, catch_up, rows, load, verify)


def _catch_up(source: Database, target: Database, workload: Workload, rounds: int) -> _Race:
    recording = source.record_workload(workload)
    with source.slot_copy(recording, WALFEED) as slot:
        has_applied = source.session.render(_HAS_APPLIED, source.session.value(_LAST_COMMIT, slot))
    ours, theirs = [], []
    for _ in range(rounds):
        report.progress(f"{workload.name}: apply and a subscription catch up")
        with (
            fresh_copy(source, target, workload.schema),
            source.slot_copy(recording, WALFEED) as slot,
        ):
            ours.append(run_command("apply", source, slot, target, "--until-caught-up"))
        with (
            fresh_copy(source, target, workload.schema) as copy,
            source.slot_copy(recording, PGOUTPUT) as slot,
        ):
            theirs.append(run_subscription(source, slot, copy, has_applied, copy_data=False))
    return _Race(best(ours), min(theirs))


def _load_and_verify(
    source: Database, target: Database, workload: Workload, rounds: int
) -> tuple[_Race, Run]:
    names = ", ".join(tables(source))
    # A publication for all tables would include the extension's.
    source.session.execute(
        f"DROP PUBLICATION {PUBLICATION}; CREATE PUBLICATION {PUBLICATION} FOR TABLE {names};"
        "CREATE EXTENSION walfeed"
    )
    source.session.execute("VACUUM ANALYZE")
    source.settle()
    empty = f"{workload.schema} TRUNCATE {names}"
    ours, theirs, verifies = [], [], []
    for _ in range(rounds):
        report.progress(f"{workload.name}: first loads, and verify")
        with fresh_copy(source, target, empty):
            flags = "--snapshot", "--until-caught-up"
            ours.append(run_command("apply", source, _LOAD_SLOT, target, *flags))
            verifies.append(run_command("verify", source, _LOAD_SLOT, target))
            _drop_load_slot(source)
        with fresh_copy(source, target, empty) as copy:
            source.create_slot(_LOAD_SLOT, PGOUTPUT.plugin)
            theirs.append(run_subscription(source, _LOAD_SLOT, copy, _IS_READY, copy_data=True))
            _drop_load_slot(source)
    return _Race(best(ours), min(theirs)), best(verifies)


def _drop_load_slot(source: Database) -> None:
    wait_for("the slot to be released", lambda: not source.slot_reader(_LOAD_SLOT))
    source.session.execute("SELECT pg_drop_replication_slot(%s)", _LOAD_SLOT)
