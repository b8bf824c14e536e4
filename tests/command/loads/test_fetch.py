"""`--unchanged fetch` by itself."""

import pytest

from command.loads.copies import LARGE, table_of
from support import without_framing

FETCH = ["--unchanged", "fetch"]


@pytest.fixture
def table(source, tail):
    source.run("DROP TABLE t", table_of(2), "ALTER TABLE t ADD last int DEFAULT 1")
    tail.run()


@pytest.mark.usefixtures("table")
@pytest.mark.parametrize("options", [[], ["-o", "streaming=on"], ["-o", "two-phase=on"]])
def test_an_update_has_its_values_in_the_order_of_the_table(source, tail, options):
    if "two-phase=on" in options and source.server.major == 14:
        pytest.skip("14 cannot make a slot two-phase")
    source.run("BEGIN; UPDATE t SET n = 1; PREPARE TRANSACTION 'g'", "COMMIT PREPARED 'g'")
    events = without_framing(tail.run(*FETCH, *options))
    assert [list(each) for each in events] == [["op", "schema", "table", "key", "new"]] * 2
    expected = source.column("SELECT to_json(t) FROM t ORDER BY id")
    assert [list(each["new"].items()) for each in events] == [
        list(each.items()) for each in expected
    ]


@pytest.mark.usefixtures("table")
def test_a_row_that_is_gone_or_no_longer_selected_keeps_unchanged(source, tail):
    source.run("UPDATE t SET n = 1", "DELETE FROM t WHERE id = 10", "UPDATE t SET id = 99")
    events = without_framing(tail.run(*FETCH, "-o", "tables=t WHERE (id < 50)"))
    assert [each.get("unchanged") for each in events] == [["body"], ["body"], None, None]
    assert not any("ref" in each for each in events)


@pytest.mark.usefixtures("table")
def test_a_value_goes_through_the_masks_and_the_limit(source, tail):
    source.run("UPDATE t SET n = 1 WHERE id = 10")
    [event] = without_framing(tail.run(*FETCH, "-o", "tables=t MASK (body last4)"))
    assert event["new"]["body"] == source.value(
        "SELECT '****' || right(body, 4) FROM t WHERE n = 1"
    )
    source.run("UPDATE t SET n = 2 WHERE id = 10")
    [event] = without_framing(tail.run(*FETCH, "-o", "max-value-bytes=100"))
    assert event["oversize"] == ["body"] and "unchanged" not in event


@pytest.mark.usefixtures("table")
@pytest.mark.parametrize("rules", ["t MASK (body last4)", "t EXCEPT (body)", "t WHERE (id < 0)"])
def test_a_value_that_a_feed_has_hidden_since_is_not_fetched(source, tail, rules):
    source.run("INSERT INTO walfeed.feeds VALUES ('f', 't')")
    tail.run()
    source.run("UPDATE t SET n = 1 WHERE id = 10", f"UPDATE walfeed.feeds SET tables = '{rules}'")
    assert without_framing(tail.run(*FETCH, "-o", "feed=f"))[0]["unchanged"] == ["body"]


@pytest.mark.usefixtures("table")
def test_a_masked_column_that_is_renamed_since_is_not_fetched_bare(source, tail):
    source.run("UPDATE t SET n = 1 WHERE id = 10", "ALTER TABLE t RENAME body TO text")
    [event] = without_framing(tail.run(*FETCH, "-o", "tables=t MASK (body last4)"))
    assert event["unchanged"] == ["body"]


@pytest.mark.usefixtures("table")
def test_more_values_than_one_call_brings(source, tail):
    source.run(f"INSERT INTO t SELECT -i, 0, repeat({LARGE}, 8) FROM generate_series(1, 600) i")
    tail.run()
    source.run("UPDATE t SET n = 1")
    found = {each["new"]["id"]: each["new"]["body"] for each in without_framing(tail.run(*FETCH))}
    assert found == dict(source.rows("SELECT id, body FROM t"))


@pytest.mark.usefixtures("table")
def test_a_role_that_may_not_read_the_table_stops_and_loses_nothing(source, tail, plain_role):
    source.run(f"ALTER ROLE {plain_role} REPLICATION", "UPDATE t SET n = 1 WHERE id = 10")
    tail.dsn += f" user={plain_role}"
    assert "could not fetch an unchanged value: permission denied" in tail.fails(*FETCH)
    source.run(f"GRANT SELECT ON t TO {plain_role}")
    assert "body" in without_framing(tail.run(*FETCH))[0]["new"]


@pytest.mark.usefixtures("table")
def test_into_kafka(source, tail, kafka):
    source.run("UPDATE t SET n = 1 WHERE id = 10")
    tail.run(*FETCH, *kafka.flags)
    [record] = kafka.read("public.t")
    assert record.value["new"] == source.value("SELECT to_json(t) FROM t WHERE id = 10")
