"""Standard error: its formats, and that it holds no password and no value but a key."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from command.service.configs import Config


@pytest.fixture
def config(walfeed_command, db, tmp_path):
    return Config(walfeed_command, db, tmp_path)


def noisy_run(config, db, log_format):
    """It has a note, warnings, and an error with a hint and a line break."""
    db.run('CREATE TABLE "a\nb" (id int); INSERT INTO "a\nb" VALUES (1)')
    options = {"tables": 'no_such, "a\nb" (other)', "ddl": True}
    done = config.write(log_format=log_format, options=options, snapshot=True).attempt()
    assert done.returncode == 1
    return done.stderr.splitlines()


def test_json_has_an_object_on_each_line(config, db):
    entries = [json.loads(line) for line in noisy_run(config, db, "json")]
    assert {entry["level"] for entry in entries} == {"info", "warning", "error"}
    for entry in entries:
        assert abs(datetime.fromisoformat(entry["time"]) - datetime.now(UTC)) < timedelta(minutes=5)
        assert entry["message"]
    assert entries[-1]["level"] == "error"
    assert entries[-1]["hint"]


def test_text_has_a_time_and_a_level_on_each_line(config, db):
    lines = noisy_run(config, db, "text")
    stamp = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z (INFO|WARNING|ERROR) \S"
    assert {re.match(stamp, line)[1] for line in lines} == {"INFO", "WARNING", "ERROR"}
    assert " ERROR " in lines[-1]
    assert "hint: " in lines[-1]


def test_a_mistake_in_the_file_or_the_flags_has_the_format_too(config, tail):
    runs = [
        config.write(log_format="json", no_such=1).attempt(),
        config.write(log_format="text", no_such=1).attempt("--log-format", "json"),
        tail.attempt("--no_such", "--log-format=json"),
    ]
    config.path.write_text('log-format = "json"\nno_such = "')
    for done in [*runs, config.attempt()]:
        assert (done.returncode, json.loads(done.stderr)["level"]) == (2, "error")


def test_an_outage_is_a_warning_that_names_the_server(config, db, serve):
    instance = serve([config.program, "run", config.write(log_format="json").path])
    instance.wait_for_health(200, "streaming")
    db.rows(
        "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = %s",
        db.slot,
    )
    instance.wait_for_message("connected again")
    entries = map(json.loads, instance.stderr().splitlines())
    outage = next(entry for entry in entries if "trying again" in entry["message"])
    assert outage["level"] == "warning" and "lost the source" in outage["message"]


def test_a_filter_that_fails_gives_its_sqlstate_and_not_the_value(config, db):
    db.run("CREATE TABLE t (note text); INSERT INTO t VALUES ('hunter2')")
    done = config.write(options={"tables": "t WHERE (decode(note, 'hex') = '')"}).attempt()
    assert "SQLSTATE 22023" in done.stderr and "hunter2" not in done.stderr


@pytest.mark.parametrize(
    "dsn",
    [
        "host=/no/such password=hunter2",
        "host=/no/such password=my hunter2",
        "host=/no/such password='hunter2",
        "postgresql://me:hunter2%zz@%2Fno%2Fsuch/shop",
        "postgresql://me:my@hunter2@%2Fno%2Fsuch/shop",
        "postgresql://me:hunter2@[::1/shop",
        "postgresql://%2Fno%2Fsuch:hunter2/x@%2Fno%2Fsuch/shop",
        "postgresql+psycopg://me:hunter2@%2Fno%2Fsuch/shop",
    ],
)
def test_a_connection_string_that_fails_keeps_its_password(config, dsn):
    for keys in ({"dbname": dsn}, {"command": "apply", "target": dsn}):
        done = config.write(**keys).attempt()
        assert done.returncode == 1
        assert "hunter2" not in done.stderr


REFUSING = {
    "check": ("note text CHECK (note = '')", "t_note_check"),
    "not null": ("note text, other int NOT NULL", '"other"'),
    "unique": ("note text UNIQUE", "t_note_key"),
    "type": ("note int", "type integer"),
    "json": ("note json", "type json"),
    "length": ("note varchar(3)", '"note"'),
}


@pytest.mark.parametrize("is_load", [False, True], ids=["stream", "load"])
@pytest.mark.parametrize("case", REFUSING)
def test_a_row_that_the_target_refuses_is_not_quoted(config, db, copy, case, is_load):
    columns, words = REFUSING[case]
    copy.run(f"CREATE TABLE t (id int PRIMARY KEY, {columns})")
    db.run(
        "CREATE EXTENSION walfeed; CREATE TABLE t (id int PRIMARY KEY, note text)",
        """INSERT INTO t SELECT g, E'classified "classified"\\ncontext: classified'
           FROM generate_series(1, 2) g""",
    )
    load = {"slot": f"{db.slot}_new", "snapshot": True} if is_load else {}
    done = config.write(command="apply", target=copy.dsn, **load).attempt("--until-caught-up")
    assert done.returncode == 1
    assert words in done.stderr
    assert "classified" not in done.stderr
