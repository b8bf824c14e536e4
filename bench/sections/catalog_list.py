"""A row filter with a long IN list, beside no filter."""

from dataclasses import replace

from bench import report
from bench.contenders import WALFEED
from bench.database import start_database
from bench.interfaces import SQL
from bench.options import Options
from bench.race import Race
from bench.targets import at_most, print_targets
from bench.workloads import scaled

_VALUES = 20_000
_TRANSACTIONS = 500
_ROWS_PER_TRANSACTION = 1_000
_MOST_SLOWDOWN = 1.5

_SCHEMA = "CREATE TABLE visits (id int, amount numeric(12,2), created_at timestamptz, note text)"
_LOAD = """
DO $$ BEGIN FOR t IN 0..{last} LOOP
  INSERT INTO visits SELECT g % {ids}, 19.99, '2026-01-01 09:30:00.123456+00', 'ring twice'
  FROM generate_series(t * {rows} + 1, (t + 1) * {rows}) g;
  COMMIT;
END LOOP; END $$
"""


def run(options: Options) -> None:
    values = scaled(_VALUES, options.scale)
    transactions = scaled(_TRANSACTIONS, options.scale)
    rows = transactions * _ROWS_PER_TRANSACTION
    # Nearly all rows pass, so that the filter gains nothing by sending less. The few that do not
    # show that it was applied.
    load = _LOAD.format(
        last=transactions - 1, rows=_ROWS_PER_TRANSACTION, ids=values + scaled(values, 0.01)
    )
    condition = f"id IN ({', '.join(map(str, range(values)))})"
    plain = WALFEED.variant("no filter", {"tables": "visits"})
    listed = WALFEED.variant(f"{values:,} values", {"tables": f"visits WHERE ({condition})"})
    with start_database() as database:
        database.session.execute(_SCHEMA)
        recording = database.record("in_list", load, rows)
        matching = database.session.value(f"SELECT count(*) FROM visits WHERE {condition}")
        races = (
            Race(database, recording, SQL, [plain]),
            Race(database, replace(recording, rows=matching), SQL, [listed]),
        )
        for _ in range(options.rounds):
            for race in races:
                race.run_round()
    seconds = {name: best.seconds for race in races for name, best in race.best.items()}

    report.heading("An IN list", level=3)
    report.paragraph(f"{matching:,} of {rows:,} rows pass the filter. Through `{SQL.title}`.")
    report.table(["case", "seconds"], [[name, f"{each:.3f}"] for name, each in seconds.items()])
    subject = f"time with an IN list of {values:,} over no filter"
    print_targets([at_most(subject, seconds[listed.name] / seconds[plain.name], _MOST_SLOWDOWN)])
