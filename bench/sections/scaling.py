"""How memory grows with rows, and time with tables."""

from bench import report
from bench.options import Options
from bench.sections import scaling_memory, scaling_tables


def run(options: Options) -> None:
    report.heading("Scaling")
    scaling_memory.run(options)
    scaling_tables.run(options)
