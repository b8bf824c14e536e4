"""walfeed's own share of the time, which is that above the floor, beside a release's."""

import os
from dataclasses import replace
from pathlib import Path

from bench import report
from bench.contenders import FLOOR, WALFEED
from bench.database import start_database
from bench.interfaces import INTERFACES, Interface, Run
from bench.options import Options
from bench.race import Race
from bench.targets import at_most, print_targets
from bench.workloads import headline_mean
from scripts.scratch import CHECKOUT
from scripts.scratch.commands import run as run_command

_VERSION = "1.0.0"
_MOST_SHARE = 0.75
# A difference of two times is noisier than either.
_ROUNDS_FACTOR = 2

_RELEASE = replace(WALFEED, name=f"release {_VERSION}", plugin="walfeed_baseline")
_CONTENDERS = (FLOOR, WALFEED, _RELEASE)

# The best run by contender, by workload.
Results = dict[str, dict[str, Run]]


def run(options: Options) -> None:
    report.heading(f"Against release {_VERSION}")
    if not options.headline_workloads:
        return report.paragraph("Not measured: none of the main workloads was chosen.")
    library = _library()
    if library is None:
        return report.paragraph("Not measured: it needs git's history, or WALFEED_BASELINE.")
    rounds = options.rounds * _ROUNDS_FACTOR
    results: dict[Interface, Results] = {interface: {} for interface in INTERFACES}
    for workload in options.headline_workloads:
        with start_database() as database:
            database.install(_RELEASE.plugin, library)
            recording = database.record_workload(workload)
            for interface in INTERFACES:
                race = Race(database, recording, interface, _CONTENDERS)
                results[interface][workload.name] = race.run(rounds)
    report.paragraph(
        f"Best of {rounds}. Both builds are set against one floor: this build with every table "
        "excluded and `early-drop=off`."
    )
    for interface, by_workload in results.items():
        report.heading(interface.title, level=3)
        _print_results(by_workload)


def _library() -> Path | None:
    if prebuilt := os.environ.get("WALFEED_BASELINE"):
        return Path(prebuilt)
    if not (CHECKOUT / ".git").exists():
        return None
    report.progress(f"building release {_VERSION}, unless that is done already")
    return Path(run_command(CHECKOUT / "bench/build-baseline.sh", _VERSION).rstrip("\n"))


def _print_results(results: Results) -> None:
    lines = []
    shares = {}
    for workload, runs in results.items():
        floor, ours, theirs = (runs[each.name].seconds for each in _CONTENDERS)
        share = "lost in noise"
        if min(ours, theirs) > floor:
            shares[workload] = (ours - floor) / (theirs - floor)
            share = f"{shares[workload]:.2f}"
        lines.append([workload, f"{floor:.3f}", f"{ours:.3f}", f"{theirs:.3f}", share])
    times = [f"{each.name}, s" for each in _CONTENDERS]
    report.table(["workload", *times, "time above the floor, over the release's"], lines)
    if mean := headline_mean(shares):
        subject = f"time above the floor over {_RELEASE.name}'s, geometric mean"
        print_targets([at_most(subject, mean, _MOST_SHARE)])
    else:
        report.paragraph("The target is not judged: it needs a figure for each main workload.")
