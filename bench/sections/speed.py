"""Every workload through both interfaces, walfeed beside the other plugins."""

from collections.abc import Iterator
from statistics import geometric_mean

from bench import report
from bench.chart import Panel, draw_chart
from bench.contenders import FLOOR, PGOUTPUT, UNBATCHED, WAL2JSON, WALFEED, Contender
from bench.database import start_database
from bench.errors import BenchError
from bench.interfaces import INTERFACES, RECVLOGICAL, SQL, Interface, Run
from bench.options import Options
from bench.race import Race
from bench.targets import Target, at_least, at_most, print_targets
from bench.workloads import HEADLINE

# The best run by contender, by workload.
Results = dict[str, dict[str, Run]]

# Through this interface, the first contender should be this many times as fast as the second.
_MEAN_TARGETS = (
    (RECVLOGICAL, WALFEED, PGOUTPUT, 2.0),
    (RECVLOGICAL, WALFEED, WAL2JSON, 3.0),
    (RECVLOGICAL, UNBATCHED, PGOUTPUT, 1.0),
    (SQL, WALFEED, PGOUTPUT, 1.5),
    (SQL, WALFEED, WAL2JSON, 3.0),
)
_NEAR_FLOOR_WORKLOADS = ("orders", "oltp")
_NEAR_FLOOR = 1.5


def run(options: Options) -> None:
    results = _measure(options)
    rows = {workload.name: workload.rows for workload in options.workloads}
    report.heading("Speed")
    report.paragraph(
        f"`{FLOOR.name}` is walfeed with every table excluded: the server's own work. "
        f"`{UNBATCHED.name}` is `batch-bytes=0`. wal2json writes its format 2."
    )
    for interface, runs in results.items():
        report.heading(interface.title, level=3)
        _print_runs(runs, rows)
        _print_ratios(runs)
        print_targets(list(_targets(interface, runs)))
    if options.chart:
        panels = {interface.title: _seconds(runs) for interface, runs in results.items()}
        options.chart.write_text(draw_chart(panels), encoding="utf-8")


def _measure(options: Options) -> dict[Interface, Results]:
    results: dict[Interface, Results] = {}
    for workload in options.workloads:
        with start_database() as database:
            contenders = database.installed(options.contenders)
            if not contenders:
                raise BenchError("none of the chosen contenders is installed on this server")
            recording = database.record_workload(workload)
            for interface in INTERFACES:
                if any(map(interface.serves, contenders)):
                    runs = Race(database, recording, interface, contenders).run(options.rounds)
                    results.setdefault(interface, {})[workload.name] = runs
    return results


def _seconds(results: Results) -> Panel:
    return {
        workload: {contender: best.seconds for contender, best in runs.items()}
        for workload, runs in results.items()
    }


def _contenders(results: Results) -> list[str]:
    return list(next(iter(results.values())))


def _time_ratios(results: Results, contender: str, baseline: str) -> dict[str, float]:
    return {
        workload: runs[contender].seconds / runs[baseline].seconds
        for workload, runs in results.items()
    }


def _headline_mean(ratios: dict[str, float]) -> float | None:
    """None unless all four were run: a mean of fewer is not the figure that the targets name."""
    if not ratios.keys() >= set(HEADLINE):
        return None
    return geometric_mean(ratios[workload] for workload in HEADLINE)


def _print_runs(results: Results, rows: dict[str, int]) -> None:
    report.table(
        ["workload", "contender", "seconds", "server CPU, s", "rows a second", "bytes a row"],
        [
            [
                workload,
                contender,
                f"{best.seconds:.3f}",
                f"{best.server_cpu_seconds:.2f}",
                f"{rows[workload] / best.seconds:,.0f}",
                f"{best.bytes / rows[workload]:,.0f}",
            ]
            for workload, runs in results.items()
            for contender, best in runs.items()
        ],
        labels=2,
    )


def _print_ratios(results: Results) -> None:
    contenders = _contenders(results)
    if WALFEED.name not in contenders or len(contenders) == 1:
        return
    lines = []
    for contender in contenders:
        if contender != WALFEED.name:
            ratios = _time_ratios(results, contender, WALFEED.name)
            figures = [*ratios.values(), _headline_mean(ratios)]
            lines.append([contender, *("" if each is None else f"{each:.2f}" for each in figures)])
    report.paragraph(
        "Time as a multiple of walfeed's: above 1, walfeed is faster. "
        f"The geometric mean is of {', '.join(HEADLINE)}."
    )
    report.table(["contender", *results, "geometric mean"], lines)


def _targets(interface: Interface, results: Results) -> Iterator[Target]:
    """The targets that the workloads and contenders of this run can judge."""

    def ratios(contender: Contender, baseline: Contender) -> dict[str, float]:
        both_ran = {contender.name, baseline.name} <= set(_contenders(results))
        return _time_ratios(results, contender.name, baseline.name) if both_ran else {}

    for through, ours, rival, limit in _MEAN_TARGETS:
        mean = _headline_mean(ratios(rival, ours))
        if through is interface and mean is not None:
            yield at_least(f"{ours.name}'s speed over {rival.name}'s, geometric mean", mean, limit)
    if leads := ratios(PGOUTPUT, WALFEED):
        worst = min(leads, key=leads.__getitem__)
        yield at_least(f"walfeed's speed over pgoutput's, at worst ({worst})", leads[worst], 1.0)
    if interface is RECVLOGICAL:
        for workload, ratio in ratios(WALFEED, FLOOR).items():
            if workload in _NEAR_FLOOR_WORKLOADS:
                yield at_most(f"walfeed's time over the floor's, {workload}", ratio, _NEAR_FLOOR)
