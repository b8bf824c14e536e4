"""Names and catalog changes, at one and at ten times the size.

The tables and the changes both grow tenfold. So a cost in proportion to either takes ten times
as long, and one in proportion to their product a hundred times.
"""

import time
from contextlib import closing
from dataclasses import replace

from bench import formats, report
from bench.contenders import FLOOR, WALFEED, Contender
from bench.database import Database, start_database
from bench.errors import BenchError
from bench.interfaces import SQL
from bench.options import Options
from bench.race import Race
from bench.targets import at_most, print_targets
from bench.workloads import scaled

# The smaller size.
_TABLES = 2_000
_TEMPORARY_TABLES = 100
_ALTERED_TABLES = 400
_SCHEMAS = 20
_OWNER_CHANGES = 100

_GROWTH = 10
_MOST_SLOWDOWN = 15

# One transaction locks every table that it alters.
_SETTINGS = {"max_locks_per_transaction": "256"}
# Names are checked at the first row after DDL, so DDL alone would cost nothing.
_ROW = "INSERT INTO part_0 VALUES (1);"
_OWNER_CASE = "capture on, `ALTER SCHEMA ... OWNER`"
_OWNER = "SELECT nspowner::regrole::text FROM pg_namespace WHERE nspname = 'owned'"


class Size:
    """A server with every case at one size."""

    def __init__(self, database: Database, scale: float, factor: int) -> None:
        self._database = database
        self._scale = scale
        self._factor = factor
        # By case.
        self.counts: dict[str, int] = {}
        self._races: dict[str, Race] = {}
        self._owner_seconds: list[float] = []
        self.tables = self._count(_TABLES)

    def load(self) -> None:
        session = self._database.session
        report.progress(f"creating {self.tables:,} tables")
        for table in range(self.tables):
            session.execute(f"CREATE TABLE part_{table} (id int)")
        exact = WALFEED.variant(WALFEED.name, {"tables": _names(self.tables)})

        step = "EXECUTE format('INSERT INTO part_%s VALUES (1)', n);"
        self._record("exact names, a row in each table", "each_table", exact, step, self.tables)

        step = f"CREATE TEMPORARY TABLE scratch (id int) ON COMMIT DROP; {_ROW} COMMIT;"
        count = self._count(_TEMPORARY_TABLES)
        self._record("exact names, temporary tables", "temporary_tables", exact, step, count)

        wildcard = WALFEED.variant(WALFEED.name, {"tables": "*.part_*"})
        step = f"EXECUTE format('CREATE SCHEMA new_%s', n); {_ROW} COMMIT;"
        count = self._count(_SCHEMAS)
        self._record("a wildcard, `CREATE SCHEMA`", "new_schemas", wildcard, step, count)

        session.execute("CREATE EXTENSION walfeed; SELECT walfeed.capture_ddl(true)")
        count = self._count(_ALTERED_TABLES)
        ddl = WALFEED.variant(WALFEED.name, {"tables": _names(count), "ddl": "on"})
        ddl = replace(ddl, format=formats.WALFEED_DDL)
        step = "EXECUTE format('ALTER TABLE part_%s ADD weight int', n);"
        case = "`ddl=on`, exact names, one transaction alters each"
        self._record(case, "altered_tables", ddl, step, count)

        session.execute("CREATE ROLE owner_0; CREATE ROLE owner_1; CREATE SCHEMA owned")
        self.counts[_OWNER_CASE] = self._count(_OWNER_CHANGES)

    def run_round(self, case: str) -> None:
        if case == _OWNER_CASE:
            self._owner_seconds.append(self._change_owners())
        else:
            self._races[case].run_round()

    def seconds(self, case: str) -> float:
        if case == _OWNER_CASE:
            return min(self._owner_seconds)
        return self._races[case].best[WALFEED.name].seconds

    def floor_seconds(self, case: str) -> float | None:
        return None if case == _OWNER_CASE else self._races[case].best[FLOOR.name].seconds

    def _count(self, smaller: int) -> int:
        return scaled(smaller, self._scale) * self._factor

    def _record(self, case: str, slot: str, contender: Contender, step: str, count: int) -> None:
        """Each step must give one event of the kind that the contender's format counts."""
        recording = self._database.record(slot, _repeat(step, count), count)
        self.counts[case] = count
        self._races[case] = Race(self._database, recording, SQL, (FLOOR, contender))

    def _change_owners(self) -> float:
        """Capture works in the writer, so this times the statements and not a reader."""
        count = self.counts[_OWNER_CASE]
        step = "EXECUTE format('ALTER SCHEMA owned OWNER TO owner_%s', n % 2); COMMIT;"
        with closing(self._database.connect()) as session:
            # Also loads the extension, which is not what is timed.
            session.execute("ALTER SCHEMA owned OWNER TO CURRENT_USER")
            start = time.perf_counter()
            session.execute(_repeat(step, count))
            seconds = time.perf_counter() - start
        if self._database.session.value(_OWNER) != f"owner_{(count - 1) % 2}":
            raise BenchError("the schema's owner did not change")
        return seconds


def run(options: Options) -> None:
    with start_database(**_SETTINGS) as first, start_database(**_SETTINGS) as second:
        small, large = Size(first, options.scale, 1), Size(second, options.scale, _GROWTH)
        small.load()
        large.load()
        for _ in range(options.rounds):
            for case in small.counts:
                small.run_round(case)
                large.run_round(case)

    report.heading("Catalog changes", level=3)
    report.paragraph(
        f"{small.tables:,} tables and {large.tables:,}, with {_GROWTH} times the changes too. "
        f"Through `{SQL.title}`, but for the last case, which times the writer. "
        "The floor shows how the server's own work grows."
    )
    report.table(
        ["case", "tables", "changes", "walfeed, s", "floor, s"],
        [
            [
                case,
                f"{size.tables:,}",
                f"{size.counts[case]:,}",
                f"{size.seconds(case):.3f}",
                f"{floor:.3f}" if (floor := size.floor_seconds(case)) else "",
            ]
            for case in small.counts
            for size in (small, large)
        ],
    )
    slowdowns = {case: large.seconds(case) / small.seconds(case) for case in small.counts}
    print_targets(
        [
            at_most(f"time at {_GROWTH} times the size: {case}", slowdown, _MOST_SLOWDOWN)
            for case, slowdown in slowdowns.items()
        ]
    )


def _names(tables: int) -> str:
    return ", ".join(f"part_{table}" for table in range(tables))


def _repeat(step: str, count: int) -> str:
    # Written out, each statement would have a cached plan, and every invalidation visits them all.
    return f"DO $$ BEGIN FOR n IN 0..{count - 1} LOOP {step} END LOOP; END $$"
