"""Wherever memory runs out, the reader gets an error and the backend lives on.

heavy_limits.py tries every kind of large value.
"""

import pytest

from plugin.faults.large_values import CASES
from plugin.faults.low_memory import read_under_growing_memory_limit
from plugin.faults.processes import MB


@pytest.mark.parametrize("name", ["text", "converted-and-masked", "unclosed-message"])
def test_a_large_value(make_db, name):
    case = CASES[name]
    db = make_db(encoding=case.encoding)
    case.write(db, MB)
    assert read_under_growing_memory_limit(db, case.options, MB // 2) > 0


def test_a_long_list_of_tables(db):
    db.run("CREATE TABLE t (a int)", "INSERT INTO t VALUES (1)")
    names = ", ".join(f"x{n}*" for n in range(20_000))
    assert read_under_growing_memory_limit(db, ("exclude-tables", names), MB) > 0
