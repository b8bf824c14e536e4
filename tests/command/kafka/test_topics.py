"""No table shares a topic by accident, and no message gets into one."""

import json

import pytest

from support.tailing import ids, insert


def emit(db, prefix, content="a", transactional=True):
    db.rows("SELECT pg_logical_emit_message(%s, %s, %s)", transactional, prefix, content)


@pytest.mark.parametrize(
    "one, other, problem",
    [
        ('"a b"', "a_20b", "would share topic"),
        ('"x.y"', "x_y", "Kafka takes to collide"),
        ("s.a_b", "s_a.b", "Kafka takes to collide"),
    ],
)
def test_tables_whose_topics_collide(db, tail, kafka, one, other, problem):
    db.run("CREATE SCHEMA s; CREATE SCHEMA s_a", f"CREATE TABLE {one} (id int)", insert(1))
    db.run(f"INSERT INTO {one} VALUES (1)")
    tail.run(*kafka.flags)
    db.run(f"CREATE TABLE {other} (id int)", insert(2), f"INSERT INTO {other} VALUES (2)")
    assert problem in tail.fails(*kafka.flags)
    assert sorted(ids(each.value for each in kafka.read("public.t"))) == [1, 2]
    db.run(f"INSERT INTO {one} VALUES (3)")
    tail.run(*kafka.flags, "-o", f"exclude-tables={other}")
    [topic] = set(kafka.topics()) - {"public.t"}
    assert ids(each.value for each in kafka.read(topic)) == [1, 3]


def test_debeziums_names_collide_too(db, tail, kafka):
    db.run('CREATE TABLE "né" (id int); CREATE TABLE "nè" (id int); INSERT INTO "né" VALUES (1)')
    assert f'would share topic "{kafka.name("public.n_")}"' in tail.fails(*kafka.debezium_flags)


def test_a_template_may_share_a_topic_unless_it_is_compacted(db, tail, kafka):
    db.run(
        "CREATE EXTENSION walfeed; CREATE TABLE u (id int)", insert(1), "INSERT INTO u VALUES (2)"
    )
    db.run("TRUNCATE t, u")
    flags = (f"--kafka={kafka.brokers}", f"--topic={kafka.name('all')}", "--create-topics=1")
    assert "compaction would mix up their keys" in tail.fails(*flags, "--compacted")
    tail.run(*flags)
    assert [each.value["op"] for each in kafka.read("all")] == ["insert", "insert", "truncate"]


@pytest.mark.parametrize("has_letters", [False, True], ids=["warning", "dead letter"])
def test_a_message_stays_out_of_the_topics_of_tables(db, tail, kafka, path, has_letters):
    db.run("CREATE TABLE idle (id int); CREATE TABLE hidden (id int)")
    taken = [
        "public.t",
        "public_t",
        "public.idle",
        "public.hidden",
        "walfeed.state",
        "__consumer_offsets",
    ]
    for prefix in [*taken, "public.free"]:
        emit(db, prefix)
    emit(db, "public.t", transactional=False)
    db.run(insert(1))
    flags = [
        "--kafka",
        kafka.brokers,
        "-oexclude-tables=hidden",
        *["--dead-letter", path] * has_letters,
    ]
    log = tail.attempt(*flags)
    assert log.returncode == 0 and log.stderr.count("belongs to a table") == len(taken) + 1
    assert [each.value["op"] for each in kafka.read("/public.t")] == ["insert"]
    assert len(kafka.read("/public.free")) == 1
    assert not any(kafka.read_all(["/public.idle", "/public.hidden", "/walfeed.state"]).values())
    if has_letters:
        letters = map(json.loads, path.read_text().splitlines())
        assert [each["event"]["prefix"] for each in letters] == [*taken, "public.t"]


def test_no_message_stops_the_stream(db, tail, kafka):
    for topic in ("public.t", "a.b", "fine"):
        kafka.create_topic(topic, 1)
    kafka.create_topic("keyed", 1, **{"cleanup.policy": "compact"})
    emit(db, "fine", "x" * 1_100_000)
    for prefix in ["keyed", "a_b", "\nwalfeed: forged", "é" * 5000, *map(str, range(100))]:
        emit(db, prefix)
    emit(db, "fine")
    db.run(insert(1))
    log = tail.attempt(
        *kafka.flags, "-Xallow.auto.create.topics=false", "-Xtopic.metadata.propagation.max.ms=1000"
    )
    assert log.returncode == 0 and log.stderr.count("It is passed over") == 105
    assert "\nwalfeed: forged" not in log.stderr and max(map(len, log.stderr.splitlines())) < 1000
    assert (len(kafka.read("fine")), len(kafka.read("public.t"))) == (1, 1)


def test_a_table_stays_out_of_the_state_topic(db, tail, kafka):
    db.run(insert(1))
    assert "would go to the state topic" in tail.fails(
        *kafka.flags, "--state-topic", kafka.name("public.t")
    )


@pytest.mark.parametrize("flags", [[], ["--exactly-once"]], ids=["at least once", "exactly once"])
def test_a_topic_that_is_deleted_meanwhile(db, tail, kafka, flags):
    db.run(insert(1))
    running = tail.start(
        *kafka.flags, *flags, "--create-topics=2", "-Xtopic.metadata.propagation.max.ms=500"
    )
    running.wait_until_confirmed(db)
    kafka.delete_topics(["public.t"])
    db.run(insert(2), insert(3))
    running.wait_until_confirmed(db)
    assert sorted(ids(each.value for each in kafka.read("public.t"))) == [2, 3]
    assert "has been deleted, and is created again" in running.stderr()


def test_a_topic_that_collides_with_an_existing_one(db, tail, kafka):
    kafka.create_topic("public_t", 1)
    db.run(insert(1))
    assert "only in '.' and '_'" in tail.fails(*kafka.flags, "--create-topics=1")
    kafka.delete_topics(["public_t"])
    tail.run(*kafka.flags, "--create-topics=1")
    assert ids(each.value for each in kafka.read("public.t")) == [1]
