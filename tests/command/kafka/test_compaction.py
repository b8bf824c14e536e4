"""After the broker has compacted a topic, it equals the table."""

from random import Random

import pytest

from command.kafka.consumer import without_repeats
from command.loads.copies import LARGE, table_of
from support.kafka_cluster import COMPACTED

FORMATS = ["native", "debezium"]


@pytest.fixture
def source(db, tail):
    db.run("CREATE EXTENSION walfeed; DROP TABLE t", table_of(40))
    db.drop_slot(db.slot)
    return db


def flags_for(kafka, form):
    if form == "native":
        return *kafka.flags, "--compacted"
    return *kafka.debezium_flags, "--unchanged=fetch"


@pytest.mark.parametrize("snapshot", ["--snapshot", "--snapshot=incremental"])
@pytest.mark.parametrize("form", FORMATS)
def test_the_topic_equals_the_table(source, tail, kafka, form, snapshot):
    kafka.create_topic("public.t", 3, **COMPACTED)
    flags, random = (*flags_for(kafka, form), snapshot), Random(1)
    tail.run(*flags)
    for step in range(150):
        row = f"id = (SELECT min(id) FROM t WHERE id >= {random.randrange(1000)})"
        fresh = 1 + 10 * random.randrange(100) + 1000 * step
        source.run(
            random.choice(
                [
                    f"UPDATE t SET n = n + 1 WHERE {row}",
                    f"UPDATE t SET n = n + 1 WHERE id % 7 = {step % 7}",
                    f"UPDATE t SET id = {fresh} WHERE {row}",
                    f"UPDATE t SET id = -id WHERE {row}; UPDATE t SET id = -id WHERE id < 0",
                    f"DELETE FROM t WHERE {row}",
                    f"INSERT INTO t VALUES ({fresh}, 0, {LARGE})",
                ]
            )
        )
        if step == 70:
            tail.run(*flags)
    assert "compacted" not in tail.attempt(*flags).stderr
    before = len(kafka.read("public.t"))
    kept = kafka.read_compacted("public.t")
    assert len(kept) < before
    rows = {
        each.key["id"]: each.value.get("new") or each.value["after"] for each in kept if each.value
    }
    assert rows == dict(source.rows("SELECT id, to_json(t) FROM t"))


def test_a_changed_key_is_a_delete_a_tombstone_and_an_insert(source, tail, kafka):
    flags = (*kafka.flags, "--compacted", "--create-topics=1", "--create")
    tail.run(*flags)
    source.run("UPDATE t SET id = 11 WHERE id = 10")
    tail.run(*flags)
    delete, tombstone, insert = records = kafka.read("public.t")
    assert [each.key for each in records] == [{"id": 10}, {"id": 10}, {"id": 11}]
    assert (delete.value["op"], tombstone.raw_value, insert.value["op"]) == (
        "delete",
        None,
        "insert",
    )
    assert ("part" in delete.value, insert.value["part"], insert.value["seq"]) == (False, 1, 1)
    assert insert.value["new"] == source.value("SELECT to_json(t) FROM t WHERE id = 11")
    assert len(without_repeats(records * 2)) == 2
    assert kafka.setting("public.t", "cleanup.policy") == "compact"


def test_what_has_no_key_gets_one_of_its_own(source, tail, kafka):
    source.run("CREATE TABLE bare (n int); INSERT INTO bare VALUES (1), (1)")
    for topic in ("public.bare", "note"):
        kafka.create_topic(topic, 3, **COMPACTED)
    flags = (*kafka.flags, "--snapshot=incremental")
    error = tail.fails(*flags)
    assert 'read event of table "public.bare"' in error and "Add --compacted" in error
    tail.run(*flags, "--compacted")
    source.run("INSERT INTO bare VALUES (1), (2)")
    source.run(
        *(f"SELECT pg_logical_emit_message({each}, 'note', 'a')" for each in ("true", "false"))
    )
    tail.run(*flags, "--compacted")
    rows = [
        each.value["new"]["n"]
        for each in kafka.read_compacted("public.bare")
        if "new" in each.value
    ]
    assert rows == [1, 1, 1, 2]
    assert len(kafka.read_compacted("note")) == 2


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    "change, warning",
    [
        ("TRUNCATE t", "was truncated"),
        ("SELECT walfeed.request_reload('t')", "is being loaded again"),
        ("ALTER TABLE t RENAME id TO key; UPDATE t SET n = 2", "has another key"),
    ],
)
def test_it_warns_of_what_stays_behind(source, tail, kafka, form, change, warning):
    kafka.create_topic("public.t", 1, **COMPACTED)
    flags = (*flags_for(kafka, form), "--snapshot=incremental")
    assert "keeps" not in tail.attempt(*flags).stderr
    source.run(change)
    assert (
        f'{warning}, and its compacted topic "{kafka.name("public.t")}" keeps'
        in tail.attempt(*flags).stderr
    )
    # As the warning says.
    kafka.delete_topics(["public.t"])
    kafka.create_topic("public.t", 1, **COMPACTED)
    cure = tail.attempt(*flags, "--reload=t")
    assert cure.returncode == 0 and "keeps" not in cure.stderr
    assert len(kafka.read("public.t")) == source.value("SELECT count(*) FROM t")


def ids_in(kafka, topic):
    last = {each.key["id"]: each.value for each in kafka.read(topic) if "id" in each.key}
    return sorted(key for key, value in last.items() if value)


@pytest.mark.parametrize("form", FORMATS)
def test_a_renamed_table_is_loaded_into_its_new_topic(source, tail, kafka, form):
    source.run("SELECT walfeed.capture_ddl(true)")
    flags = (*flags_for(kafka, form), "--snapshot=incremental", "-oddl=on")
    flags += ("--create-topics=2", *["--compacted"] * (form == "debezium"))
    tail.run(*flags)
    source.run("CREATE TABLE fresh (id int PRIMARY KEY); INSERT INTO fresh VALUES (1), (2)")
    tail.run(*flags)
    source.run("ALTER TABLE t RENAME TO old; ALTER TABLE fresh RENAME TO t")
    warnings = tail.attempt(*flags).stderr
    assert ids_in(kafka, "public.old") == source.value("SELECT array_agg(id ORDER BY id) FROM old")
    assert ids_in(kafka, "public.t")[:2] == [1, 2]
    assert f'was renamed, and its compacted topic "{kafka.name("public.t")}" keeps' in warnings
    assert kafka.name("public.old") not in warnings
    source.run("DROP TABLE old")
    assert "was dropped, and its compacted topic" in tail.attempt(*flags).stderr


@pytest.mark.parametrize("snapshot", ["--snapshot", "--snapshot=incremental"])
def test_it_warns_of_a_first_load_into_a_topic_with_records(source, tail, kafka, snapshot):
    flags = (*kafka.flags, "--compacted", "--create-topics=3")
    assert "keeps" not in tail.attempt(*flags, "--snapshot").stderr
    source.drop_slot(source.slot)
    assert "keeps any rows that have gone" in tail.attempt(*flags, snapshot).stderr


def test_other_topics_get_a_load(source, tail, kafka):
    flags = (f"--kafka={kafka.brokers}", "--compacted", "--snapshot=incremental")
    for topic in ("one", "other", "other"):
        tail.run(*flags, f"--topic={kafka.name(topic)}")
        assert len(kafka.read(topic)) == source.value("SELECT count(*) FROM t")


@pytest.mark.parametrize(
    "table, properties",
    [
        (
            "(a int PRIMARY KEY, b int NOT NULL UNIQUE); "
            "ALTER TABLE u REPLICA IDENTITY USING INDEX u_b_key",
            [],
        ),
        ("(a int PRIMARY KEY DEFERRABLE, b int); ALTER TABLE u REPLICA IDENTITY FULL", []),
        ("(a int UNIQUE, b int); ALTER TABLE u REPLICA IDENTITY FULL", []),
        ("(a numeric PRIMARY KEY, b int)", ["--debezium=decimal.handling.mode=double"]),
        (
            "(a int, b int, c timestamp PRIMARY KEY DEFAULT now())",
            ["--debezium=time.precision.mode=connect"],
        ),
    ],
    ids=["another identity", "deferrable", "nullable", "a double", "milliseconds"],
)
def test_a_key_of_debeziums_that_is_unfit(source, tail, kafka, table, properties):
    kafka.create_topic("public.u", 1, **COMPACTED)
    source.run(f"CREATE TABLE u {table}")
    tail.run("--create")
    source.run("INSERT INTO u VALUES (1, 1)")
    flags, problem = (*kafka.debezium_flags, *properties), "would keep the wrong rows of table"
    assert problem in tail.fails(*flags, "--compacted")
    assert kafka.read("public.u") == []
    warned = tail.attempt(*flags, "--unchanged=fetch")
    assert (warned.returncode, problem in warned.stderr) == (0, True)
    source.run("INSERT INTO u VALUES (2, 2)", "UPDATE t SET n = 1 WHERE id = 10")
    tail.run(*flags, "--compacted", "-oexclude-tables=u")
    assert (len(kafka.read("public.u")), ids_in(kafka, "public.t")) == (1, [10])


def test_it_warns_of_a_compacted_topic_that_would_lose_data(source, tail, kafka):
    kafka.create_topic("public.t", 1, **COMPACTED)
    tail.run("--create")
    for flags, hint in [(kafka.flags, "--compacted"), (kafka.debezium_flags, "--unchanged fetch")]:
        source.run("UPDATE t SET n = n + 1")
        assert f"Add {hint}." in tail.attempt(*flags).stderr


@pytest.mark.parametrize(
    "flags",
    [
        ["--unchanged=keep"],
        ["-oupdates=changed"],
        ["-oactions=insert"],
        ["--format=debezium", "--debezium=topic.prefix=a", "--debezium=tombstones.on.delete=false"],
        ["--format=debezium", "--debezium=topic.prefix=a", "--debezium=skipped.operations=d"],
    ],
)
def test_what_contradicts_it_is_refused(tail, kafka, flags):
    assert "--compacted cannot be used with" in tail.fails(*kafka.flags, "--compacted", *flags)
