"""The cost of a row filter with a column list, and of a table that is not selected."""

from collections.abc import Iterator
from dataclasses import replace

from bench import report
from bench.contenders import FLOOR, PGOUTPUT, WALFEED
from bench.database import start_database
from bench.interfaces import INTERFACES, Run
from bench.options import Options
from bench.race import Race
from bench.targets import Target, at_least, at_most, print_targets
from bench.workloads import read_workloads

_CONDITION = "region = $$east$$"
_SELECTION = f"orders (order_id, region, amount) WHERE ({_CONDITION})"
_FIRST_VERSION_WITH_PUBLICATION_FILTERS = 15
# An unselected row should cost no more than with every table excluded. The margin is for noise.
_NEAR_FLOOR = 1.1

_BY_TABLES = WALFEED.variant("filtered: walfeed, tables", {"tables": _SELECTION})
_BY_PUBLICATION = WALFEED.variant("filtered: walfeed, publications", {"publications": "east"})
_BY_PGOUTPUT = PGOUTPUT.variant("filtered: pgoutput", {"publication_names": "east"})
_UNSELECTED = (
    WALFEED.variant("unselected: walfeed, tables", {"tables": "idle"}).silent(),
    WALFEED.variant("unselected: walfeed, publications", {"publications": "empty"}).silent(),
)
# The floor's rows are buffered, so only these can show what it costs to filter a row at its replay.
_BUFFERED = tuple(each.buffered(f"{each.name}, early-drop=off") for each in _UNSELECTED)
_UNPUBLISHED = PGOUTPUT.variant("unselected: pgoutput", {"publication_names": "empty"}).silent()


def run(options: Options) -> None:
    orders = read_workloads(options.scale)["orders"]
    schema = f"{orders.schema} CREATE TABLE idle (id int PRIMARY KEY); CREATE PUBLICATION empty;"
    filtered = [_BY_TABLES]
    with start_database() as database:
        if database.major_version >= _FIRST_VERSION_WITH_PUBLICATION_FILTERS:
            schema += f"CREATE PUBLICATION east FOR TABLE {_SELECTION};"
            filtered += [_BY_PUBLICATION, _BY_PGOUTPUT]
        recording = database.record_workload(replace(orders, schema=schema))
        matching = database.session.value(f"SELECT count(*) FROM orders WHERE {_CONDITION}")
        recording = replace(recording, rows=matching)

        report.heading("Filters")
        report.paragraph(
            f"The filtered cases select `{_SELECTION}`: {matching:,} of {orders.rows:,} rows. "
            "The unselected ones name another table, or an empty publication."
        )
        contenders = [*filtered, *_UNSELECTED, *_BUFFERED, _UNPUBLISHED, FLOOR]
        for interface in INTERFACES:
            runs = Race(database, recording, interface, contenders).run(options.rounds)
            report.heading(interface.title, level=3)
            _print_runs(runs, orders.rows)
            print_targets(list(_targets(runs)))


def _print_runs(runs: dict[str, Run], logged_rows: int) -> None:
    report.table(
        ["case", "seconds", "server CPU, s", "ns a logged row", "over the floor, ns", "MB sent"],
        [
            [
                name,
                f"{best.seconds:.3f}",
                f"{best.server_cpu_seconds:.2f}",
                f"{best.seconds / logged_rows * 1e9:,.0f}",
                f"{(best.seconds - runs[FLOOR.name].seconds) / logged_rows * 1e9:+,.0f}",
                report.megabytes(best.bytes),
            ]
            for name, best in runs.items()
        ],
    )


def _targets(runs: dict[str, Run]) -> Iterator[Target]:
    if _BY_PGOUTPUT.name in runs:
        for contender in (_BY_TABLES, _BY_PUBLICATION):
            ratio = runs[_BY_PGOUTPUT.name].seconds / runs[contender.name].seconds
            yield at_least(f"{contender.name}: speed over pgoutput's", ratio, 1.0)
    for contender in _BUFFERED:
        ratio = runs[contender.name].seconds / runs[FLOOR.name].seconds
        yield at_most(f"{contender.name}: time over the floor's", ratio, _NEAR_FLOOR)
