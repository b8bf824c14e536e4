"""The cost of many names, catalog changes and listed values."""

from bench import report
from bench.options import Options
from bench.sections import catalog_changes, catalog_list


def run(options: Options) -> None:
    report.heading("Large catalogs and long options")
    catalog_changes.run(options)
    catalog_list.run(options)
