"""wal2json's two formats, written by wal2json and by walfeed."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import geometric_mean

from bench import formats, report
from bench.contenders import Contender
from bench.database import start_database
from bench.errors import BenchError
from bench.interfaces import INTERFACES, RECVLOGICAL, Interface, Run
from bench.options import Options
from bench.race import Race
from bench.targets import Target, at_least, print_targets
from bench.workloads import HEADLINE

# The best runs of wal2json and of walfeed, by workload, by format.
Results = dict[str, dict[str, tuple[Run, Run]]]

_THEIRS = (
    Contender("format 1", "wal2json", formats.WAL2JSON_1, {}),
    Contender("format 2", "wal2json", formats.WAL2JSON, {"format-version": "2"}),
)
_PAIRS = [
    (theirs, replace(theirs, name=f"walfeed's {theirs.name}", plugin="walfeed_wal2json"))
    for theirs in _THEIRS
]


def run(options: Options) -> None:
    report.heading("wal2json's formats")
    with start_database() as database:
        if not database.installed(_THEIRS):
            return report.paragraph("Not measured: this server lacks wal2json.")
    results = _measure(options)
    report.paragraph("The same bytes from wal2json and from walfeed, as `walfeed_wal2json`.")
    for interface, by_format in results.items():
        report.heading(interface.title, level=3)
        rows = [
            [name, workload, f"{theirs.seconds:.3f}", f"{ours.seconds:.3f}"]
            + [f"{theirs.seconds / ours.seconds:.2f}"]
            for name, by_workload in by_format.items()
            for workload, (theirs, ours) in by_workload.items()
        ]
        header = ["format", "workload", "wal2json, s", "walfeed, s", "times as fast"]
        report.table(header, rows, labels=2)
        print_targets(list(_targets(interface, by_format)))


def _measure(options: Options) -> dict[Interface, Results]:
    results: dict[Interface, Results] = {interface: {} for interface in INTERFACES}
    contenders = [contender for pair in _PAIRS for contender in pair]
    for workload in options.workloads:
        with start_database() as database:
            recording = database.record_workload(workload)
            for interface in INTERFACES:
                best = Race(database, recording, interface, contenders).run(options.rounds)
                for theirs, ours in _PAIRS:
                    runs = best[theirs.name], best[ours.name]
                    if runs[0].bytes != runs[1].bytes:
                        raise BenchError(f"{ours.name} of {workload.name} differs in size")
                    results[interface].setdefault(theirs.name, {})[workload.name] = runs
    return results


def _targets(interface: Interface, results: Results) -> Iterator[Target]:
    for name, runs in results.items():
        leads = {each: theirs.seconds / ours.seconds for each, (theirs, ours) in runs.items()}
        subject = f"walfeed's speed over wal2json's, {name}"
        if interface is RECVLOGICAL:
            worst = min(leads, key=leads.__getitem__)
            yield at_least(f"{subject}, at worst ({worst})", leads[worst], 1.0)
        elif leads.keys() >= set(HEADLINE):
            mean = geometric_mean(leads[workload] for workload in HEADLINE)
            yield at_least(f"{subject}, geometric mean", mean, 2.0)
