"""`walfeed run`: a file means what its flags do, and a mistake in it is named with its line."""

import os
import re
import subprocess

import pytest

from command.service.configs import Config, toml
from support.tailing import ids, parse_lines


@pytest.fixture
def config(walfeed_command, db, tmp_path):
    return Config(walfeed_command, db, tmp_path)


def refusal(config, text):
    """The message for a file that neither runs nor passes a check."""
    config.path.write_bytes(text if isinstance(text, bytes) else text.encode())
    done = config.attempt()
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert config.check(1) == done.stderr
    return done.stderr


def test_a_file_gives_what_its_flags_give(config, db, walfeed_command):
    db.create_slot(twin := f"{db.slot}_twin")
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, region text, note text); CREATE TABLE u (id int)",
        "INSERT INTO t VALUES (1, 'east', 'a'), (2, 'west', 'b'); INSERT INTO u VALUES (3)",
    )
    options = {
        "tables": ["t (id, region) WHERE (region = $$${REGION}$$)", "u"],
        "relations": True,
        "batch_bytes": 0,
    }
    config.write(create=False, receive_timeout="90s", chunk_rows=5, options=options)
    by_file = config.catch_up(env=os.environ | {"REGION": "east"})
    flags = ["-otables=t (id, region) WHERE (region = 'east'), u", "-orelations"]
    command = [walfeed_command, "tail", "-d", db.dsn, "-S", twin, "--until-caught-up", *flags]
    assert by_file == subprocess.check_output(command, text=True)
    assert ids(parse_lines(by_file)) == [1, 3]


@pytest.mark.parametrize("command", ["tail", "apply"])
def test_every_long_flag_is_a_key(config, walfeed_command, command):
    text = subprocess.check_output([walfeed_command, command, "--help"], text=True)
    flags = set(re.findall(r"^ +(?:-\w, )?--([\w-]+)", text, re.M))
    assert {"listen", "standby", "snapshot"} < flags
    for flag in flags - {"help", "option", "reload"}:
        error = refusal(config, f'command = "{command}"\n{flag} = [1]')
        assert f'line 2: "{flag}" must be' in error


def test_apply_runs_from_a_file_and_takes_a_reload_after_it(config, db, copy):
    db.run(
        "CREATE EXTENSION walfeed; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"
    )
    config.write(command="apply", target=copy.dsn, slot=f"{db.slot}_new", snapshot=True)
    config.catch_up()
    copy.run("DELETE FROM t")
    config.catch_up("--reload", "t")
    assert copy.column("SELECT id FROM t") == [1]


def test_a_flag_overrides_its_key(config, db):
    db.run("CREATE TABLE t (id int); INSERT INTO t VALUES (1)")
    assert ids(parse_lines(config.write(slot="no_such").catch_up("-S", db.slot))) == [1]


def test_a_bad_flag_is_not_blamed_on_the_file(config):
    done = config.write().attempt("--slot", "BAD")
    assert done.returncode == 2
    assert "in the flags after" in done.stderr and "line" not in done.stderr


def test_dotted_names_need_no_quotes(config, db, kafka):
    db.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    tables = {"debezium": {"topic.prefix": kafka.prefix, '"schemas.enable"': True}}
    config.write(kafka=kafka.brokers, format="debezium", librdkafka={"linger.ms": 2}, **tables)
    config.catch_up()
    assert [record.key["payload"] for record in kafka.read("public.t")] == [{"id": 1}]
    config.write(kafka=kafka.brokers, librdkafka={"linger.msec": 2})
    assert "linger.msec" in config.check(1)


SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "spaces": lambda text: text.replace(' = "', '\t=  "').replace('"\n', '"  \n  ').encode(),
}


@pytest.mark.parametrize("saved", SAVED)
def test_an_editor_changes_nothing(config, db, tmp_path, saved):
    db.run("CREATE TABLE t (id int, note text)")
    text = toml(config.keys | {"file": tmp_path / "out"})
    text += "[options]\ntables = '''\nt WHERE (note = $$é\nb$$)'''\n"
    for number, content in enumerate([text.encode(), SAVED[saved](text)]):
        db.run(f"INSERT INTO t VALUES ({number}, E'é\\nb'), (9, 'other')")
        config.path.write_bytes(content)
        done = config.attempt("--until-caught-up")
        assert (done.returncode, done.stderr) == (0, "")
    assert ids(parse_lines((tmp_path / "out").read_text())) == [0, 1]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('spool_dir = "x"', ['line 3: unknown key "spool_dir"', 'Did you mean "spool-dir"?']),
        ("[option]", ["line 3", 'Did you mean "options"?']),
        ('target = "x"', ["line 3", 'command = "apply"']),
        ('tables = "t"', ["line 3", "below the line [options]"]),
        ('reload = "t"', ["line 3", "request_reload"]),
        ('[options]\ntabels = "t"', ["line 4", 'Did you mean "tables"?']),
        ('[options]\nlisten = "x"', ["line 4", "above the file's first table"]),
        ("[librdkafka]\ncompacted = true", ["line 4", "above the file's first table"]),
        ("[librdkafka]\nlinger.mss = 1", ['line 4: unknown key "linger.mss"', "CONFIGURATION.md"]),
        ('[debezium]\ntopic.prefx = "p"', ['line 4: unknown key "topic.prefx"', "topic.prefix"]),
        ('password = "hunter2"', ["line 3", "in the connection string"]),
        ('dbname = ""', ["line 3", "is empty"]),
        ('options = "t"', ["line 3", "must be a table"]),
        ('create = "maybe"', ["line 3", "true or false"]),
        ("file = true", ["line 3", "a string or a number"]),
        ("\nchunk-rows = 0", ["line 4", "from 1 to"]),
        ('snapshot = "always"', ["line 3", "incremental"]),
        ("listen = 9187", ["line 3", "HOST:PORT"]),
        ('file = "a"\nkafka = "b"', ["line 3", "cannot be used with"]),
        ('rotate-size = "1MB"', ["required", "--file"]),
        ('slot = "t"', ["line 3", "duplicate"]),
        ('dbname = "${NO_SUCH_NAME}"', ["line 3", "NO_SUCH_NAME is not set"]),
        ('dbname = "${PATH:-x}"', ["line 3", "cannot have a default"]),
        ('dbname = "password=hunter2', ["line 3"]),
        ("dbname = “password=hunter2”", ["line 3", "U+201C"]),
        ('dbname\xa0= "password=hunter2"', ["line 3", "U+00A0"]),
        ('dbnam = "password=hunter2"', ['Did you mean "dbname"?']),
    ],
)
def test_a_mistake_is_named_with_its_line(config, lines, words):
    error = refusal(config, f'command = "tail"\nslot = "s"\n{lines}\n')
    assert [word for word in words if word not in error] == [], error
    assert "hint:" in error or "must be" in error
    assert "hunter2" not in error


def test_what_is_no_configuration_is_refused(config):
    assert '"command" is missing' in refusal(config, "")
    assert "line 1: there is no such command" in refusal(config, 'command = "doctor"')
    assert "line 2: this is not UTF-8" in refusal(config, '\nfile = "é"'.encode("latin-1"))
    assert "line 1" in refusal(config, "a = " + "[" * 100_000)
    assert "larger than 4 MB" in refusal(config, "#" * 5_000_000)
    config.path.unlink()
    assert "could not read" in config.check(1)
