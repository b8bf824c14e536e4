"""One large transaction in a table that is not selected."""

from dataclasses import replace

from bench import report
from bench.contenders import PGOUTPUT, WALFEED
from bench.database import scaled_work_mem, start_database
from bench.errors import BenchError
from bench.interfaces import RECVLOGICAL, SQL, Run
from bench.options import Options
from bench.race import Race
from bench.targets import at_least, at_most, print_targets
from bench.workloads import scaled

_ROWS = 2_000_000
_LEAST_LEADS = {RECVLOGICAL: 2.5, SQL: 5}

_SCHEMA = """
CREATE TABLE staging (id bigint, sensor int, level float8, label text);
CREATE TABLE loads (id int PRIMARY KEY);
CREATE PUBLICATION loads FOR TABLE loads;
"""
# The selected row comes last, so a reader that delivers it has got past all the others.
_LOAD = """
INSERT INTO staging SELECT g, g % 1000, g / 7.0::float8, 'reading ' || g
FROM generate_series(1, {rows}) g;
COMMIT;
INSERT INTO loads VALUES (1);
"""

_DROPPING = WALFEED.variant("walfeed", {"publications": "loads"})
_PGOUTPUT = PGOUTPUT.variant("pgoutput", {"publication_names": "loads"})
_CONTENDERS = (_DROPPING, _DROPPING.buffered("walfeed, early-drop=off"), _PGOUTPUT)


def run(options: Options) -> None:
    rows = scaled(_ROWS, options.scale)
    work_mem = scaled_work_mem(options.scale)
    report.heading("A table that is not selected")
    report.paragraph(
        f"One transaction of {rows:,} rows in a table outside the publication, and then one "
        f"published row, with `logical_decoding_work_mem={work_mem}`."
    )
    with start_database(logical_decoding_work_mem=work_mem) as database:
        database.session.execute(_SCHEMA)
        load = f"DO $$ BEGIN {_LOAD.format(rows=rows)} END $$"
        recording = replace(database.record("unselected", load, 1), measures_spill=True)
        for interface, least_lead in _LEAST_LEADS.items():
            runs = Race(database, recording, interface, _CONTENDERS).run(options.rounds)
            ours, theirs = runs[_DROPPING.name], runs[_PGOUTPUT.name]
            if not theirs.spilled_bytes:
                raise BenchError("not even pgoutput spilled: raise --scale")
            report.heading(interface.title, level=3)
            _print_runs(runs)
            lead = theirs.seconds / ours.seconds
            print_targets(
                [
                    at_most("bytes that walfeed spilled", ours.spilled_bytes, 0),
                    at_least("walfeed's speed over pgoutput's", lead, least_lead),
                ]
            )


def _print_runs(runs: dict[str, Run]) -> None:
    report.table(
        ["contender", "seconds", "server CPU, s", "spilled, MB"],
        [
            [
                name,
                f"{best.seconds:.3f}",
                f"{best.server_cpu_seconds:.2f}",
                report.megabytes(best.spilled_bytes),
            ]
            for name, best in runs.items()
        ],
    )
