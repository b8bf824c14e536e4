"""A release's flags, exit statuses, reports and SQL objects are still there."""

import json
import re
import shutil

import pytest

from releases.shop import EAST, read_files, replay, table, write
from scripts.scratch import CHECKOUT, CommandError
from scripts.scratch.commands import run

FLAG = re.compile(r"^ {2,6}(-\w|--[\w-]+)(?:, (--[\w-]+))?(?: <(.+?)>)?(?=\s)", re.MULTILINE)

# Each member of the extension, with its columns or its signature, and who may use it.
OBJECTS = """
    WITH members AS (
        SELECT classid, objid FROM pg_depend JOIN pg_extension ON refobjid = oid
        WHERE deptype = 'e' AND extname = 'walfeed'
    )
    SELECT pg_describe_object(classid, objid, 0) FROM members
    UNION ALL
    SELECT format('%s %s %s %s', attrelid::regclass, attnum, attname, atttypid::regtype)
    FROM members JOIN pg_attribute ON attrelid = objid WHERE attnum > 0
    UNION ALL
    SELECT format('%s(%s) %s', proname, pg_get_function_arguments(oid), pg_get_function_result(oid))
    FROM members JOIN pg_proc ON oid = objid
    UNION ALL
    SELECT format('%s %s', relname, unnest(relacl)) FROM members JOIN pg_class ON oid = objid
    UNION ALL
    SELECT format('%s %s', proname, unnest(coalesce(proacl, acldefault('f', proowner))))
    FROM members JOIN pg_proc ON oid = objid
"""


def help_of(build, *command):
    done = build.attempt(*command, "--help")
    assert done.returncode == 0, done.stderr
    return done.stdout


def flags(text):
    """Each spelling of a flag, the name of its value if it takes one, and its description."""
    found = list(FLAG.finditer(text))
    ends = [*(match.start() for match in found[1:]), len(text)]
    return {
        name: (match[3], text[match.end() : end])
        for match, end in zip(found, ends, strict=True)
        for name in filter(None, match.group(1, 2))
    }


def test_every_flag_is_accepted_and_keeps_its_default(old, new):
    def default(description):
        """A value, rather than a phrase, whose wording may change."""
        return re.findall(r'\[default: (\S+|".*?")\]', description)

    commands = re.findall(r"^  (?!help)(\w+)  ", help_of(old), re.MULTILINE)
    assert "tail" in commands
    for command in [[], *([name] for name in commands)]:
        text = help_of(old, *command)
        then, now = flags(text), flags(help_of(new, *command))
        assert set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", text, re.MULTILINE)) <= set(then)
        for flag, (value, description) in then.items():
            choices = re.findall(r"^ +- (\w+):", description, re.MULTILINE)
            for word in choices or ["a=b" if "=" in (value or "") else "1"]:
                # The flags before --help are parsed, and nothing is run.
                help_of(new, *command, flag, *([word] if value else []))
            if default(description):
                assert default(now[flag][1]) == default(description), flag
        assert new.attempt(*command, "--no-such-flag", "--help").returncode != 0


def test_exit_statuses(db, old, new):
    source = ("-d", db.dsn, "--until-caught-up")
    absent = ("-d", db.server.dsn("absent"))
    for arguments in [
        (),
        ("tail", "--no-such-flag"),
        ("tail", *source, "-S", db.slot),
        ("tail", *source, "-S", db.slot, "-ono-such-option"),
        ("tail", *source, "-S", "absent"),
        ("apply", *source, "-S", db.slot),
        ("apply", *source, "-S", db.slot, "--target", db.server.dsn("absent")),
        ("setup", "-d", db.dsn, "--dry-run"),
        ("setup", *absent),
        ("doctor", "-d", db.dsn, "--watch=0"),
        ("doctor", "-d", db.dsn, "--max-lag=much"),
        ("doctor", *absent),
    ]:
        assert new.attempt(*arguments).returncode == old.attempt(*arguments).returncode, arguments


def test_doctors_keys_codes_and_metrics(db, old, new):
    def names(build):
        doctor = ("doctor", "-d", db.dsn, "--watch=0", "--max-lag=0", "--max-xmin-age=0")
        report = json.loads(build.attempt(*doctor, "--json").stdout)
        [slot], findings = report["slots"], report["findings"]
        metrics = build.attempt(*doctor, "--prometheus").stdout.splitlines()
        return {
            *((key, type(value)) for key, value in report.items()),
            *(("slot", key, type(value)) for key, value in slot.items()),
            *((finding["code"], finding["severity"], *finding) for finding in findings),
            *(line for line in metrics if line.startswith("# TYPE")),
            *(line.rpartition(" ")[0] for line in metrics if not line.startswith("#")),
        }

    write(db)
    assert names(old) <= names(new)


def test_sql_objects(db, upgrade):
    before = set(db.column(OBJECTS))
    upgrade()
    assert before and before <= set(db.column(OBJECTS))


def test_the_released_extension_can_still_be_created(db, old, new, make_db):
    for file in (db.server.installation.sharedir / "extension").glob("walfeed*"):
        file.unlink()
    new.install(db.server)
    other = make_db()
    other.run(f"CREATE EXTENSION walfeed VERSION '{old.version}'")
    assert sorted(other.column(OBJECTS)) == sorted(db.column(OBJECTS))


def test_the_kept_script_is_the_releases(old, tmp_path):
    run(old.source / "scripts/extension-files.sh", tmp_path)
    name = f"walfeed--{old.version}.sql"
    assert (CHECKOUT / "packaging/released" / name).read_text() == (tmp_path / name).read_text()


def assert_command_works(build, db, target, path):
    db.rows("INSERT INTO walfeed.feeds VALUES ('f', %s)", EAST)
    options = ("--snapshot", "-ofeed=f", "-oddl=on")
    for number in range(2):
        write(db)
        db.run(f"ALTER TABLE t ADD added_{number} int DEFAULT 7")
        build.catch_up(db, "tail", "filed", "--file", path, *options)
        build.catch_up(db, "apply", "copy", "--target", target.dsn, *options)
        assert replay(read_files(path)) == table(target) == table(db, "region = 'east'")
    assert build.attempt("setup", "-d", db.dsn).returncode == 0
    report = json.loads(build.attempt("doctor", "-d", db.dsn, "--watch=0", "--json").stdout)
    assert [finding["code"] for finding in report["findings"]] == ["unbounded_retention"]


def test_the_old_command_with_the_new_library(db, old, upgrade, make_db, tmp_path):
    upgrade()
    assert_command_works(old, db, make_db(), tmp_path / "events")


def test_the_new_command_with_the_old_library(db, new, make_db, tmp_path):
    assert_command_works(new, db, make_db(), tmp_path / "events")


def test_the_new_command_says_what_to_update(db, old, new):
    def said():
        flags = ("-d", db.dsn, "-S", db.slot, "--until-caught-up", "-omax-value-bytes=1MB")
        result = new.attempt("tail", *flags)
        assert result.returncode == 0, result.stderr
        return result.stderr

    assert ("Install a later release on the server" in said()) == (old.version == "1.0.0")
    new.install(db.server)
    [line] = said().splitlines()
    assert f"is at {old.version}" in line and "ALTER EXTENSION walfeed UPDATE" in line
    # This session has the old library loaded.
    db.close()
    db.reconnect()
    db.run("ALTER EXTENSION walfeed UPDATE")
    assert said() == ""


def test_a_shallow_clone_is_told_what_to_do(old, tmp_path):
    for name in ("scripts/build-release.sh", "packaging/released/commits"):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(CHECKOUT / name, tmp_path / name)
    run("git", "init", "-q", tmp_path)
    with pytest.raises(CommandError, match="git fetch --unshallow"):
        run(tmp_path / "scripts/build-release.sh")
