import pytest

from docs.pages import examples, find, normalised

PAGE = "docs/guides/apply.md"
CREATE = "CREATE TABLE orders"
ROWS = "SELECT id, region FROM orders ORDER BY id"
COPY = "walfeed apply -d centre -S east --snapshot --target"


@examples(PAGE, create=CREATE, copy="--target copy")
def test_the_usual_path(user, example):
    user.create_databases("centre", "copy")
    user.sql(example.create, "centre")
    assert "public.orders: equal, 2 rows" in user.sh(example.copy, {" --until-caught-up": ""})


@examples(
    PAGE,
    create=CREATE,
    regions="--target west",
    masked="-S masked",
    move="UPDATE orders",
    shown="****1111",
)
def test_a_centre_two_regions_and_a_masked_copy(user, example):
    user.create_databases("centre", "east", "west", "analytics")
    user.sql(example.create, "centre")
    user.sh(example.regions)
    assert (user.sql(ROWS, "east"), user.sql(ROWS, "west")) == ("1|east", "2|west")
    user.sh(example.masked)

    user.sql(example.move, "centre")
    user.sh(example.regions)
    user.sh(example.masked.use().split("\n", 1)[1])  # Its first line is for once only.
    assert user.sql(ROWS, "west") == ""
    example.shown.assert_shows(user.sh("psql analytics -P footer=off -c 'TABLE orders ORDER BY 1'"))


@pytest.mark.since(15)
@examples(PAGE, create=CREATE, grant="TO copier")
def test_the_grants_are_enough(user, example):
    user.create_databases("centre", "east")
    user.create_role("copier")
    user.sql(example.create, "centre")
    user.sql(example.grant, "east")
    user.sh(f"{COPY} 'dbname=east user=copier'")
    user.sql("DELETE FROM orders WHERE id = 1", "centre")
    user.sh(f"{COPY} 'dbname=east user=copier'")
    assert user.sql(ROWS, "east") == "2|west"


@examples(PAGE, create=CREATE, retire="pg_replication_origin_drop")
def test_retiring_a_source(user, example):
    user.create_databases("centre", "east")
    user.sql(example.create, "centre")
    user.sh(f"{COPY} east")
    user.sql("SELECT pg_drop_replication_slot('east')", "centre")
    system = user.sql("SELECT system_identifier FROM pg_control_system()")
    user.sql(example.retire, "east", {"7301234567890123456": system})
    left = "TABLE walfeed_apply.sources; TABLE walfeed_apply.tables; TABLE pg_replication_origin"
    assert user.sql(left, "east") == ""
    assert user.sql(ROWS, "east") == "1|east\n2|west"


@examples(PAGE, create=CREATE, shown="walfeed: error")
def test_a_conflict(user, example):
    user.create_databases("centre", "east")
    user.sql(example.create.use() + "INSERT INTO orders VALUES (7)", "centre")
    user.sh(f"{COPY} east")
    user.sql("DELETE FROM orders", "east")
    user.sql("UPDATE orders SET note = 'x' WHERE id = 7", "centre")
    [error] = normalised(example.shown.use())
    assert error in normalised(user.sh(f"! {COPY} east 2>&1"))


@examples("docs/guides/several-sources.md", merge="--target total")
def test_several_sources(user, example):
    user.create_databases("east", "west", "total")
    for source in ("east", "west"):
        user.sql(find(PAGE, CREATE), source)
    user.sh(example.merge)
    assert user.sql(ROWS, "total") == "1|east\n2|west"
    user.sql("TRUNCATE orders", "east")
    user.sql("UPDATE orders SET id = 3 WHERE id = 2", "west")
    user.sh(example.merge)
    assert user.sql(ROWS, "total") == "3|west"
