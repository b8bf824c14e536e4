"""--format debezium without Kafka, and its mistakes. tests/peers compares it with Debezium."""

import pytest

from support.tailing import insert, parse_lines

FORMAT = ("--format=debezium", "--debezium=topic.prefix=shop")


def steps(values):
    return [(each["op"], (each["after"] or each["before"])["id"]) for each in values]


@pytest.mark.parametrize("streaming", ["off", "on"])
def test_lines_are_the_values_that_kafka_gets(db, tail, kafka, path, streaming):
    tail.dsn += " options=-clogical_decoding_work_mem=64kB"
    slots = [db.create_slot(f"{db.slot}_{name}") for name in ("file", "kafka")]
    db.run(
        insert(1, 900),
        "UPDATE t SET id = 0 WHERE id = 1",
        "ALTER TABLE t ADD n int",
        "DELETE FROM t WHERE id = 2",
    )
    flags = (
        "--format=debezium",
        f"--debezium=topic.prefix={kafka.prefix}",
        f"-ostreaming={streaming}",
    )
    printed = tail.run(*flags)
    assert steps(printed)[-4:] == [("c", 900), ("d", 1), ("c", 0), ("d", 2)]
    tail.slot = slots[0]
    tail.run(*flags, "--file", path)
    tail.slot = slots[1]
    tail.run(*flags, "--kafka", kafka.brokers, "--create-topics=1")
    sent = [each.value for each in kafka.read("public.t") if each.value]
    timeless = {"ts_ms": 0, "ts_us": 0, "ts_ns": 0}
    for values in (parse_lines(path.read_text()), sent):
        assert [each | timeless for each in values] == [each | timeless for each in printed]


def test_a_file_keeps_its_format_and_each_change_once(db, tail, path):
    db.run("CREATE EXTENSION walfeed", insert(1))
    flags = (*FORMAT, "--file", path, "--snapshot=incremental")
    db.drop_slot(db.slot)
    tail.run(*flags)
    with path.open("a") as file:
        file.write(path.read_text())  # As a kill before the state was saved would leave it.
    db.run(insert(2))
    assert "--format debezium" in tail.fails("--file", path)
    tail.run(*flags)
    values = parse_lines(path.read_text())
    assert steps(values) == [("r", 1), ("c", 2)]
    assert [each["source"]["snapshot"] for each in values] == ["incremental", "false"]


@pytest.mark.parametrize("to_file", [False, True], ids=["stdout", "file"])
def test_a_required_value_that_has_no_form_stops_it(db, tail, path, to_file):
    db.run("CREATE TABLE n (id int PRIMARY KEY, loose numeric, firm numeric NOT NULL)")
    db.run("INSERT INTO n VALUES (1, 'NaN', 1)", "INSERT INTO n VALUES (2, 1, 'NaN')")
    flags = (*FORMAT, *["--file", path] * to_file)
    stopped = tail.attempt(*flags)
    assert (
        stopped.returncode == 1 and '"loose" of table "public.n", so it is lost' in stopped.stderr
    )
    assert '"firm" of table "public.n", and the column is NOT NULL' in stopped.stderr
    values = parse_lines(stopped.stdout) + tail.run(
        *flags, "--debezium=decimal.handling.mode=string"
    )
    values = parse_lines(path.read_text()) if to_file else values
    assert steps(values) == [("c", 1), ("c", 2)] and values[1]["after"]["firm"] == "NAN"


def test_a_key_that_would_be_left_out_stops_it(db, tail):
    db.run("CREATE TABLE k (at pg_lsn PRIMARY KEY)", "INSERT INTO k VALUES ('0/1')")
    assert "part of its key" in tail.fails(*FORMAT)
    assert len(tail.run(*FORMAT, "--debezium=include.unknown.datatypes=true")) == 1


def test_masks_hide_defaults_and_labels_too(db, tail):
    db.run(
        """CREATE TYPE grade AS ENUM ('secret label');
              ALTER TABLE t ADD g grade DEFAULT 'secret label', ADD pin text DEFAULT 'secret pin',
                            ADD gone text DEFAULT 'secret'""",
        insert(1),
    )
    masks = "-otables=t EXCEPT (gone) MASK (g null, pin last4)"
    [value] = tail.run(*FORMAT, "--debezium=schemas.enable=true", masks)
    assert "secret" not in str(value) and value["payload"]["after"]["g"] is None


def test_tables_that_swap_their_names_keep_their_shapes(db, tail):
    swap = "ALTER TABLE t RENAME TO x; ALTER TABLE u RENAME TO t; ALTER TABLE x RENAME TO u"
    db.run(
        "CREATE TABLE u (id int, note int)",
        insert(1),
        swap,
        "INSERT INTO t VALUES (2, 2)",
        swap,
        insert(3),
    )
    assert [each["after"]["note"] for each in tail.run(*FORMAT)] == ["x", 2, "x"]


def test_a_resync_is_reported(db, tail):
    db.run("CREATE EXTENSION walfeed; SELECT walfeed.capture_ddl(true)", insert(1))
    db.run("ALTER TABLE t ALTER note TYPE int USING 1")
    assert "has changed without events (rewrite)" in tail.attempt(*FORMAT, "-oddl=on").stderr


@pytest.mark.parametrize(
    "flags, words",
    [
        (["--format=debezium"], "topic.prefix=NAME"),
        (["--debezium=topic.prefix=a"], "--format debezium"),
        ([*FORMAT, "--debezium=topic.prefix=a b"], "ASCII letters"),
        ([*FORMAT, "--debezium=table.include.list=a"], "-o tables="),
        ([*FORMAT, "--debezium=column.exclude.list=a"], "EXCEPT"),
        ([*FORMAT, "--debezium=snapshot.mode=initial"], "--snapshot"),
        ([*FORMAT, "--debezium=decimal.mode=string"], "decimal.handling.mode"),
        ([*FORMAT, "--debezium=decimal.handling.mode=text"], "precise, double, string"),
        ([*FORMAT, "--debezium=skipped.operations=r"], "c, u, d and t"),
        ([*FORMAT, "--debezium=unavailable.value.placeholder=hex:a"], "two hex digits"),
        ([*FORMAT, "--debezium=bare"], "NAME=VALUE"),
        ([*FORMAT, "-oupdates=changed"], "whole rows"),
        ([*FORMAT, "-ovalues=safe"], "decimal.handling.mode"),
    ],
)
def test_mistakes_are_named(db, tail, flags, words):
    db.run(insert(1))
    assert words in tail.fails(*flags)
    assert len(tail.run(*FORMAT)) == 1
