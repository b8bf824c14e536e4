"""What early drop costs when it judges every row and can drop none."""

from bench import report
from bench.contenders import WALFEED
from bench.database import start_database
from bench.errors import BenchError
from bench.interfaces import SQL
from bench.options import Options
from bench.race import Race
from bench.targets import at_most, print_targets
from bench.workloads import Workload, headline_mean

_MOST_SLOWDOWN = 1.02
# The margin is smaller than the noise of a few rounds.
_ROUNDS_FACTOR = 3

_TABLES = """
SELECT string_agg(relname, ', ') FROM pg_class
WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
"""


def run(options: Options) -> None:
    report.heading("Everything selected")
    if not options.headline_workloads:
        return report.paragraph("Not measured: none of the main workloads was chosen.")
    rounds = options.rounds * _ROUNDS_FACTOR
    seconds = {each.name: _measure(each, rounds) for each in options.headline_workloads}
    costs = {workload: on / off for workload, (on, off, _) in seconds.items()}
    noise = {workload: again / off for workload, (_, off, again) in seconds.items()}
    report.paragraph(
        f"`tables` names every table, so early drop is at work. Best of {rounds}, through "
        f"`{SQL.title}`, where its share of the time is largest. `early-drop=off` runs twice: "
        "how far the last column is from 1 is the noise."
    )
    lines = [
        [workload, *(f"{each:.3f}" for each in (on, off, costs[workload], noise[workload]))]
        for workload, (on, off, _) in seconds.items()
    ]
    cost, mean_noise = headline_mean(costs), headline_mean(noise)
    if cost and mean_noise:
        lines.append(["geometric mean", "", "", f"{cost:.3f}", f"{mean_noise:.3f}"])
    report.table(["workload", "on, s", "off, s", "on over off", "off over off"], lines)
    if cost:
        subject = "time with early drop over without, geometric mean"
        print_targets([at_most(subject, cost, _MOST_SLOWDOWN)])


def _measure(workload: Workload, rounds: int) -> tuple[float, float, float]:
    """The best seconds with early drop on, off, and off again."""
    with start_database() as database:
        recording = database.record_workload(workload)
        on = WALFEED.variant("early-drop=on", {"tables": database.session.value(_TABLES)})
        contenders = (on, on.buffered("early-drop=off"), on.buffered("early-drop=off, again"))
        runs = Race(database, recording, SQL, contenders).run(rounds)
    if len({best.bytes for best in runs.values()}) != 1:
        raise BenchError(f"early drop changes the size of {workload.name}")
    first, second, third = (runs[each.name].seconds for each in contenders)
    return first, second, third
