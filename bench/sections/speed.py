"""Every workload through both interfaces, walfeed beside the other plugins."""

from collections.abc import Iterator

from bench import report
from bench.chart import Panel, draw_chart
from bench.contenders import FLOOR, PGOUTPUT, UNBATCHED, WALFEED
from bench.database import start_database
from bench.errors import BenchError
from bench.interfaces import INTERFACES, Interface, Run
from bench.options import Options
from bench.race import Race
from bench.targets import Target, at_least, print_targets
from bench.workloads import HEADLINE, headline_mean

# The best run by contender, by workload.
Results = dict[str, dict[str, Run]]


def run(options: Options) -> None:
    results = _measure(options)
    rows = {workload.name: workload.rows for workload in options.workloads}
    report.heading("Speed")
    report.paragraph(
        f"`{FLOOR.name}` is walfeed with every table excluded and `early-drop=off`: the server's "
        f"own work. `{UNBATCHED.name}` is `batch-bytes=0`. wal2json writes its format 2."
    )
    for interface, runs in results.items():
        report.heading(interface.title, level=3)
        _print_runs(runs, rows)
        _print_ratios(runs)
        print_targets(list(_targets(runs)))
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
            figures = [*ratios.values(), headline_mean(ratios)]
            lines.append([contender, *("" if each is None else f"{each:.2f}" for each in figures)])
    report.paragraph(
        "Time as a multiple of walfeed's: above 1, walfeed is faster. "
        f"The geometric mean is of {', '.join(HEADLINE)}."
    )
    report.table(["contender", *results, "geometric mean"], lines)


def _targets(results: Results) -> Iterator[Target]:
    if {WALFEED.name, PGOUTPUT.name} <= set(_contenders(results)):
        for workload, lead in _time_ratios(results, PGOUTPUT.name, WALFEED.name).items():
            yield at_least(f"walfeed's speed over pgoutput's, {workload}", lead, 1)
