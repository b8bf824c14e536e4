"""Copies that fan out, feed others, merge, and span versions."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from command.apply.applying import PlainDatabase, contents, prepare_source
from scripts.scratch import Server

ORDERS = """
    CREATE TABLE orders (id int PRIMARY KEY, region text, card text, note text);
    ALTER TABLE orders REPLICA IDENTITY FULL"""


def region(name):
    return "-o", f"tables=orders WHERE (region = '{name}')"


def test_a_centre_feeds_two_regions_and_one_of_them_a_masked_copy(source, make_db, make_apply):
    source.run(
        ORDERS,
        """INSERT INTO orders SELECT g, (ARRAY['east', 'west'])[1 + g % 2], 4000000 + g, 'n'
           FROM generate_series(1, 20) g""",
    )
    east, west, masked = prepare_source(make_db()), make_db(), make_db()
    follow = "--snapshot", "-o", "ddl=on"
    to_east = make_apply(source, east, *follow, *region("east"))
    to_west = make_apply(source, west, *follow, *region("west"))
    masks = "tables=*.* EXCEPT (note) WHERE (id > 0), orders MASK (card last4)"
    to_masked = make_apply(east, masked, *follow, "-o", masks)
    for apply in (to_east, to_west, to_masked):
        apply.run()
        apply.start()
    source.run(
        "UPDATE orders SET region = 'west' WHERE id IN (2, 4)",
        "ALTER TABLE orders ADD paid bool DEFAULT true",
        "UPDATE orders SET region = 'east', paid = false WHERE id IN (1, 3, 4)",
        "UPDATE orders SET region = 'north' WHERE id IN (5, 6); DELETE FROM orders WHERE id > 18",
    )
    for apply in (to_east, to_west, to_masked):
        apply.wait_until_confirmed()
        apply.stop()
    to_east.assert_copied("orders", where="region = 'east'")
    to_west.assert_copied("orders", where="region = 'west'")
    expected = """SELECT id, region, '****' || right(card, 4) AS card, paid
                  FROM orders WHERE region = 'east'"""
    assert contents(masked, "SELECT * FROM orders") == contents(source, expected)
    assert masked.value("SELECT count(*) FROM walfeed_apply.sources") == 1


@pytest.fixture
def regions(make_db):
    east, west = prepare_source(make_db()), prepare_source(make_db())
    east.run(ORDERS, "INSERT INTO orders VALUES (1, 'east')")
    west.run(ORDERS, "INSERT INTO orders VALUES (2, 'west')")
    return east, west


def test_a_source_removes_only_its_own_rows_from_a_shared_table(regions, target, make_apply):
    east, west = regions
    from_east = make_apply(east, target, "--snapshot", "-o", "ddl", *region("east"))
    from_west = make_apply(west, target, "--snapshot", "-o", "ddl", *region("west"))
    from_east.run()
    from_west.run()

    def after(apply, change):
        apply.source.run(change)
        apply.run()
        return target.rows("SELECT id, n FROM orders ORDER BY id")

    assert after(from_east, "ALTER TABLE orders ADD n int DEFAULT 1") == [(1, 1), (2, 1)]
    assert after(from_west, "ALTER TABLE orders ADD n int DEFAULT 2") == [(1, 1), (2, 2)]
    refill = "TRUNCATE orders; INSERT INTO orders VALUES (3, 'east')"
    assert after(from_east, refill) == [(2, 2), (3, 1)]
    rewrite = "ALTER TABLE orders ALTER n TYPE int USING n + 10"
    assert after(from_west, rewrite) == [(2, 12), (3, 1)]
    assert after(from_east, "ALTER TABLE orders DROP n") == [(2, 12), (3, 1)]
    assert after(from_east, "DROP TABLE orders") == [(2, 12)]


@pytest.mark.parametrize(
    "selection", ["tables=orders", "tables=orders WHERE (id < 5)"], ids=["no filter", "overlap"]
)
def test_it_stops_if_it_cannot_tell_the_sources_apart(regions, target, make_apply, selection):
    east, west = regions
    from_east = make_apply(east, target, "--snapshot", *region("east"))
    from_east.run()
    from_west = make_apply(west, target, "--snapshot", "-o", selection)
    from_west.run()
    east.run("TRUNCATE orders")
    assert "cannot tell this source's rows" in from_east.fails()
    assert target.column("SELECT id FROM orders ORDER BY id") == [1, 2]
    mend = "UPDATE walfeed_apply.tables SET row_filter = 'id = 2' WHERE origin LIKE %s"
    target.rows(mend, f"%{from_west.slot}")
    from_east.run()
    assert target.column("SELECT id FROM orders") == [2]


def test_from_the_oldest_version_to_the_newest(server, request, make_apply):
    if server.major != 14:
        pytest.skip("runs with the plugin for PostgreSQL 14")
    folder = Path(os.environ.get("WALFEED_POSTGRES_DIR", "/var/tmp/walfeed-postgres"))
    pg_config = folder / "18/bin/pg_config"
    if not pg_config.exists():
        pytest.skip("needs PostgreSQL 18: run scripts/conda-postgres.sh 18")
    source = request.getfixturevalue("source")
    # The target needs neither the plugin nor logical decoding.
    with Server(pg_config) as newest, closing(PlainDatabase(newest)) as target:
        source.run(ORDERS, "INSERT INTO orders VALUES (1, 'east'), (2, 'west')")
        apply = make_apply(source, target, "--snapshot", "-o", "ddl", *region("east"))
        apply.run()
        source.run(
            "CREATE TYPE state AS ENUM ('new'); ALTER TABLE orders ADD s state DEFAULT 'new'",
            "UPDATE orders SET region = CASE id WHEN 1 THEN 'west' ELSE 'east' END",
        )
        apply.run()
        apply.assert_copied("orders", where="region = 'east'")
        source.run("ALTER TABLE orders ALTER id TYPE bigint", "UPDATE orders SET note = 'n'")
        apply.run()
        apply.assert_copied("orders", where="region = 'east'")
        assert target.value("SHOW server_version").startswith("18")
