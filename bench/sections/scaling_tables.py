"""Time per row with few tables, many tables, many partitions, and DDL between the rows.

The load runs in passes, each of which reaches every table, and consecutive rows never share
one. The first pass fills the server's caches and the plugin's. Its time is taken separately
and subtracted, which leaves the steady state.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bench import report
from bench.contenders import FLOOR, PGOUTPUT, WALFEED
from bench.database import Database, start_database
from bench.interfaces import SQL
from bench.options import Options
from bench.race import Race
from bench.targets import at_most, print_targets
from bench.workloads import scaled

_FEW_TABLES = 10
_MANY_TABLES = 10_000
_PARTITIONS = 1_000
_STEADY_PASSES = 50
_ROWS_PER_TRANSACTION = 500
_MOST_SLOWDOWN = 1.5

_CONTENDERS = (FLOOR, WALFEED, PGOUTPUT)
_COLUMNS = "(id int, part int, amount numeric(12,2), created_at timestamptz, note text)"
_VALUES = "first_id + {row}, {part}, 19.99, '2026-01-01 09:30:00.123456+00', 'ring twice'"
_UNRELATED_DDL = (
    "CREATE TABLE unrelated (id int PRIMARY KEY)",
    "ALTER TABLE unrelated ADD COLUMN note text",
    "DROP TABLE unrelated",
)


@dataclass(frozen=True)
class Timing:
    first_pass_seconds: float
    steady_seconds_per_row: float


@dataclass(frozen=True)
class Case:
    first_pass: Race
    all_passes: Race
    steady_rows: int

    def timings(self) -> dict[str, Timing]:
        timings = {}
        for name, first in self.first_pass.best.items():
            steady_seconds = self.all_passes.best[name].seconds - first.seconds
            timings[name] = Timing(first.seconds, steady_seconds / self.steady_rows)
        return timings


def run(options: Options) -> None:
    many = max(_FEW_TABLES, scaled(_MANY_TABLES, options.scale))
    partitions = max(_FEW_TABLES, scaled(_PARTITIONS, options.scale))
    # Every case has the same rows: a pass is as long as the largest needs.
    rows_per_pass = many

    with start_database() as small, start_database() as tree, start_database() as large:
        _create(small, _plain_tables(_FEW_TABLES), _FEW_TABLES, rows_per_pass)
        _create(tree, _partitions(partitions), partitions, rows_per_pass)
        _create(large, _plain_tables(many), many, rows_per_pass)
        cases = (
            _load(small, "few_tables", rows_per_pass),
            _load(tree, "partitions", rows_per_pass),
            _load(large, "many_tables", rows_per_pass),
            _load(large, "with_ddl", rows_per_pass, _UNRELATED_DDL),
        )
        # The targets compare the cases with one another, so those are interleaved too.
        for _ in range(options.rounds):
            for case in cases:
                case.first_pass.run_round()
                case.all_passes.run_round()
    few, partitioned, calm, with_ddl = (case.timings() for case in cases)

    report.heading("Tables", level=3)
    report.paragraph(
        f"Through `{SQL.title}`, with each row in another table than the one before. The first "
        f"pass of {rows_per_pass:,} rows reaches every table; the steady state is the "
        f"{_STEADY_PASSES} passes after it. With DDL, an unrelated table is created, altered or "
        "dropped before each pass: if that rebuilt every plan, each row would pay for a rebuild."
    )
    _print_timings(
        {
            f"{_FEW_TABLES} tables": few,
            f"{partitions:,} partitions": partitioned,
            f"{many:,} tables": calm,
            f"{many:,} tables, with DDL": with_ddl,
        }
    )
    report.paragraph(
        f"With {partitions:,} partitions, walfeed's time per row is "
        f"{_slowdown(partitioned, few):.2f} times that with {_FEW_TABLES} tables. "
        f"With DDL, it is {_slowdown(with_ddl, calm):.2f} times that without."
    )
    subject = f"walfeed's time per row, {many:,} tables over {_FEW_TABLES}"
    print_targets([at_most(subject, _slowdown(calm, few), _MOST_SLOWDOWN)])


def _slowdown(case: dict[str, Timing], base: dict[str, Timing]) -> float:
    return case[WALFEED.name].steady_seconds_per_row / base[WALFEED.name].steady_seconds_per_row


def _print_timings(cases: dict[str, dict[str, Timing]]) -> None:
    report.table(
        ["case", "contender", "first pass, s", "steady state, ns a row"],
        [
            [
                case,
                contender,
                f"{timing.first_pass_seconds:.3f}",
                f"{timing.steady_seconds_per_row * 1e9:,.0f}",
            ]
            for case, timings in cases.items()
            for contender, timing in timings.items()
        ],
        labels=2,
    )


def _plain_tables(count: int) -> Iterator[str]:
    for part in range(count):
        yield f"CREATE TABLE part_{part} {_COLUMNS}"


def _partitions(count: int) -> Iterator[str]:
    yield f"CREATE TABLE root {_COLUMNS} PARTITION BY LIST (part)"
    for part in range(count):
        yield f"CREATE TABLE part_{part} PARTITION OF root FOR VALUES IN ({part})"


def _create(database: Database, schema: Iterator[str], tables: int, rows_per_pass: int) -> None:
    report.progress(f"creating {tables:,} tables")
    for statement in schema:
        database.session.execute(statement)
    # Written out, because PL/pgSQL keeps the plans of static statements and not of dynamic ones.
    body = []
    for row in range(1, rows_per_pass + 1):
        part = row % tables
        body.append(f"INSERT INTO part_{part} VALUES ({_VALUES.format(row=row, part=part)});")
        if row % _ROWS_PER_TRANSACTION == 0:
            body.append("COMMIT;")
    database.session.execute(
        "CREATE PROCEDURE load_pass(first_id int) LANGUAGE plpgsql AS %s",
        f"BEGIN {' '.join(body)} END",
    )


def _load(database: Database, slot: str, rows_per_pass: int, ddl: Sequence[str] = ()) -> Case:
    first_pass = database.record(slot, "CALL load_pass(0)", rows_per_pass)
    for number in range(_STEADY_PASSES):
        if ddl:
            database.session.execute(ddl[number % len(ddl)])
        database.session.execute("CALL load_pass(%s)", (number + 1) * rows_per_pass)
    steady_rows = _STEADY_PASSES * rows_per_pass
    all_passes = replace(first_pass, end_lsn=database.settle(), rows=rows_per_pass + steady_rows)
    return Case(
        Race(database, first_pass, SQL, _CONTENDERS),
        Race(database, all_passes, SQL, _CONTENDERS),
        steady_rows,
    )
