"""Small and larger transactions over ten tables, of which one is selected."""

from collections.abc import Iterator

from bench import report
from bench.contenders import FLOOR, PGOUTPUT, WALFEED
from bench.database import start_database
from bench.interfaces import SQL
from bench.options import Options
from bench.race import Race
from bench.targets import at_least, print_targets
from bench.workloads import scaled

_TABLES = 10
# In each pass, every table has one larger transaction and starts this many small ones.
_PASSES = 50
_SMALL_TRANSACTIONS = 50
_SMALL_ROWS = 4
_LARGER_ROWS = 1_000
_LEAST_LEAD = 2

_COLUMNS = (
    "(id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, customer uuid, status text, "
    "amount numeric(12,2), created_at timestamptz, note text)"
)
_INSERT = """
INSERT INTO part_{table} (customer, status, amount, created_at, note)
SELECT md5(g::text)::uuid, 'new', g * 7919 % 1000000 / 100.0,
  timestamptz '2026-01-01 00:00+00' + g * interval '1.234567 s', 'leave parcel ' || g
FROM generate_series(1, {rows}) g;
"""
_UPDATE = "UPDATE part_{table} SET amount = amount + 1 WHERE id = pass * {stride} + small;"

_DROPPING = WALFEED.variant("walfeed", {"publications": "tenth"})
_PGOUTPUT = PGOUTPUT.variant("pgoutput", {"publication_names": "tenth"})
_CONTENDERS = (FLOOR, _DROPPING, _DROPPING.buffered("walfeed, early-drop=off"), _PGOUTPUT)


def run(options: Options) -> None:
    passes = scaled(_PASSES, options.scale)
    selected = passes * (_LARGER_ROWS + _SMALL_TRANSACTIONS * _SMALL_ROWS)
    with start_database() as database:
        for table in range(_TABLES):
            database.session.execute(f"CREATE TABLE part_{table} {_COLUMNS}")
        database.session.execute("CREATE PUBLICATION tenth FOR TABLE part_0")
        load = f"DO $$ BEGIN FOR pass IN 0..{passes - 1} LOOP {' '.join(_pass())} END LOOP; END $$"
        recording = database.record("mixed", load, selected)
        runs = Race(database, recording, SQL, _CONTENDERS).run(options.rounds)

    report.heading("A mixed load")
    report.paragraph(
        f"{passes * _TABLES * _SMALL_TRANSACTIONS:,} transactions of two inserts and two updates, "
        f"each in another table, among {passes * _TABLES:,} of {_LARGER_ROWS:,} inserts. One table "
        f"of {_TABLES} is published: {selected:,} of {selected * _TABLES:,} rows. "
        f"Through `{SQL.title}`."
    )
    report.table(
        ["contender", "seconds", "server CPU, s", "MB sent"],
        [
            [
                name,
                f"{best.seconds:.3f}",
                f"{best.server_cpu_seconds:.2f}",
                report.megabytes(best.bytes),
            ]
            for name, best in runs.items()
        ],
    )
    lead = runs[_PGOUTPUT.name].seconds / runs[_DROPPING.name].seconds
    print_targets([at_least("walfeed's speed over pgoutput's", lead, _LEAST_LEAD)])


def _pass() -> Iterator[str]:
    # The larger transactions come first, so that every update finds its row.
    for table in range(_TABLES):
        yield _INSERT.format(table=table, rows=_LARGER_ROWS)
        yield "COMMIT;"
    yield f"FOR small IN 1..{_SMALL_TRANSACTIONS} LOOP"
    for first in range(_TABLES):
        for row in range(_SMALL_ROWS):
            statement = _UPDATE if row % 2 else _INSERT
            yield statement.format(table=(first + row) % _TABLES, rows=1, stride=_LARGER_ROWS)
        yield "COMMIT;"
    yield "END LOOP;"
