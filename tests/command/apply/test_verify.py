"""`walfeed verify` finds every difference between a copy and its source, and invents none."""

import fcntl
import hmac
import json
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import contextmanager

import pytest

from command.apply.applying import LARGE, prepare_source, restore_schema
from support.tailing import read_terminal

KEY = b"a key of more than sixteen bytes"
KINDS = "missing", "extra", "different", "undecided"
SOON = "--timeout", "2s"


def table(name="t", rows=10):
    return f"""CREATE TABLE {name} (id int PRIMARY KEY, note text);
               INSERT INTO {name} SELECT g, 'n' || g FROM generate_series(1, {rows}) g"""


def lines(apply, status, *arguments):
    result = apply.verify(*arguments)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout.splitlines()


def reports(apply, status, *arguments):
    return [json.loads(line) for line in lines(apply, status, "--json", *arguments)]


def counts(report):
    return {kind: report[kind] for kind in KINDS if report[kind]}


def error(apply, *arguments):
    result = apply.verify(*arguments)
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert "hint: " in result.stderr
    return result.stderr.partition("walfeed: error: ")[2]


def hashed(text):
    return hmac.new(KEY, text.encode(), "sha256").hexdigest()


def start_following(apply):
    apply.start()
    apply.wait_until_confirmed()


@contextmanager
def pgbench(apply, probe, *arguments):
    """Writes that have reached the target, as the query `probe` shows, and go on."""
    source = apply.source
    words = [source.server.program("pgbench"), "-n", "-c2", "-R200", "-T3600", *arguments]
    with subprocess.Popen([*words, source.dsn], stdout=subprocess.DEVNULL) as writer:
        try:
            apply.wait_until(lambda: apply.target.value(probe), "the writes arrive")
            yield
            assert writer.poll() is None
        finally:
            writer.kill()


@pytest.fixture
def copy(source, apply):
    """An equal copy of ten rows in `t`, with the command stopped."""
    source.run(table())
    apply.run()
    return apply


@pytest.fixture
def copy_of(source, target, make_apply):
    """Loads the target with these options."""

    def load(*options):
        apply = make_apply(source, target, "--snapshot", *(f"--option={each}" for each in options))
        apply.run()
        return apply

    return load


@pytest.fixture
def key_file(source):
    path = source.server.folder / "verify.key"
    path.write_bytes(KEY)
    path.chmod(0o644)
    source.run(f"ALTER DATABASE {source.name} SET walfeed.mask_key_file = '{path}'")
    yield
    path.unlink()


# What it prints


def test_equal_tables_get_a_line_each_in_order(source, apply):
    source.run(table("z", 1000), table("b", 0), "CREATE SCHEMA crm", table("crm.y", 2))
    apply.run()
    assert lines(apply, 0) == [
        "crm.y: equal, 2 rows",
        "public.b: equal, 0 rows",
        "public.z: equal, 1000 rows",
    ]


def test_it_names_missing_extra_and_different_rows(source, target, copy):
    source.run("DELETE FROM t WHERE id IN (8, 9)")
    copy.run()
    target.run(
        "DELETE FROM t WHERE id = 7; INSERT INTO t VALUES (8), (9)",
        "UPDATE t SET note = 'wrong' WHERE id = 3",
    )
    assert lines(copy, 3) == [
        "public.t: differs, 8 rows: 1 missing (id=7), 2 extra (id=8; id=9), 1 different (id=3)"
    ]


def test_json_has_one_object_a_table(source, target, apply):
    source.run(table("t"), table("u"))
    apply.run()
    target.run("DELETE FROM u WHERE id = 7")
    none = {kind: [] for kind in KINDS}
    equal = {"schema": "public", "table": "t", "status": "equal", "rows": 10, "problem": None}
    equal |= dict.fromkeys(KINDS, 0) | {"keys": none}
    keys = none | {"missing": [{"id": "7"}]}
    different = equal | {"table": "u", "status": "different", "missing": 1, "keys": keys}
    assert reports(apply, 3) == [equal, different]


def test_it_counts_every_row_and_shows_five_keys(target, copy):
    target.run("UPDATE t SET note = 'wrong'")
    [line] = lines(copy, 3)
    assert line.startswith("public.t: differs, 10 rows: 10 different (")
    assert len(set(re.findall(r"id=\d+", line))) == 5


def test_table_narrows_it(source, target, apply):
    source.run(table("t"), table("u"), table("v"))
    apply.run()
    target.run("DELETE FROM u")
    assert lines(apply, 0, "--table", "v", "--table", "public.t") == [
        "public.t: equal, 10 rows",
        "public.v: equal, 10 rows",
    ]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        ("DROP TABLE t", "it is not in the target"),
        ("ALTER TABLE t DROP note", 'column "note" is not in the target'),
    ],
    ids=["table", "column"],
)
def test_what_the_target_lacks_is_a_difference(target, copy, damage, problem):
    target.run(damage)
    assert lines(copy, 3) == [f"public.t: differs: {problem}"]
    [report] = reports(copy, 3)
    assert (report["status"], report["problem"]) == ("different", problem)


def test_odd_names_and_keys_stay_on_one_line(source, target, apply):
    name = '"a ""b\'.c"."two\nlines; %s"'
    source.run(
        'CREATE SCHEMA "a ""b\'.c"',
        f'CREATE TABLE {name} ("Key\n""" text PRIMARY KEY, "select" text)',
        f"INSERT INTO {name} VALUES (E'x\\ny''\"\\\\', 'v'), ('plain', 'v')",
    )
    apply.run()
    [line] = lines(apply, 0)
    assert line.endswith(": equal, 2 rows")
    target.run(f'DELETE FROM {name} WHERE "Key\n""" <> \'plain\'')
    [line] = lines(apply, 3)
    assert ": differs, 2 rows: 1 missing (" in line
    [report] = reports(apply, 3)
    assert (report["schema"], report["table"]) == ("a \"b'.c", "two\nlines; %s")
    assert report["keys"]["missing"] == [{'Key\n"': "x\ny'\"\\"}]


def test_only_a_terminal_gets_a_progress_bar(source, apply):
    source.run(table(rows=200_000), "ANALYZE t")
    apply.run()
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    streams = {"stdout": subprocess.PIPE, "stderr": theirs}
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(apply.words("verify"), env=environment, **streams) as process:
        os.close(theirs)
        shown = read_terminal(ours).decode()
        assert process.stdout.read() == b"public.t: equal, 200000 rows\n"
    assert process.returncode == 0
    assert re.search("[█░]", shown), shown
    assert not re.search("[█░\x1b]", apply.verify().stderr)


# Small differences


@pytest.mark.parametrize(
    ("damage", "found"),
    [
        ("UPDATE t SET note = 'n123457' WHERE id = 123456", "1 different (id=123456)"),
        ("DELETE FROM t WHERE id = 123456", "1 missing (id=123456)"),
        ("INSERT INTO t VALUES (0, 'n0')", "1 extra (id=0)"),
    ],
    ids=["changed", "missing", "extra"],
)
def test_one_row_among_many(source, target, apply, damage, found):
    source.run(table(rows=200_000))
    apply.run()
    target.run(damage)
    assert lines(apply, 3) == [f"public.t: differs, 200000 rows: {found}"]


def test_an_emptied_target_has_exact_counts(source, target, apply):
    source.run(table(rows=150_000))
    apply.run()
    target.run("TRUNCATE t")
    [report] = reports(apply, 3)
    assert (report["rows"], counts(report)) == (150_000, {"missing": 150_000})
    assert len(report["keys"]["missing"]) == 5


def test_two_rows_that_swapped_a_value(target, copy):
    target.run("UPDATE t SET note = 'n' || 5 - id WHERE id IN (2, 3)")
    assert lines(copy, 3) == ["public.t: differs, 10 rows: 2 different (id=2; id=3)"]


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        ("text", "NULL, 'x'", "'', 'x'"),
        ("text", "'', 'x'", "NULL, 'x'"),
        ("text", "NULL, 'x'", "'x', NULL"),
        ("text", "'a,b', 'c'", "'a', 'b,c'"),
        ("text", "'a', 'x'", "'a ', 'x'"),
        ("numeric", "1.0, 0", "1.00, 0"),
        ("float8", "0.3, 0", "0.30000000000000004, 0"),
        ("json", "'[1,2]', '0'", "'[1, 2]', '0'"),
    ],
)
def test_values_that_are_nearly_equal_differ(source, target, apply, kind, right, wrong):
    source.run(
        f"CREATE TABLE t (id int PRIMARY KEY, a {kind}, b {kind})",
        f"INSERT INTO t VALUES (1, {right}), (2, {right})",
    )
    apply.run()
    target.run(f"UPDATE t SET (a, b) = ({wrong}) WHERE id = 2")
    assert lines(apply, 3) == ["public.t: differs, 2 rows: 1 different (id=2)"]


# Kinds of table and of selection


def test_a_composite_key(source, target, apply):
    source.run(
        "CREATE TABLE t (a int, note text, b text, PRIMARY KEY (a, b))",
        "INSERT INTO t VALUES (1, 'n', '2'), (1, 'n', '23'), (12, 'n', '3')",
    )
    apply.run()
    assert lines(apply, 0) == ["public.t: equal, 3 rows"]
    target.run("UPDATE t SET note = 'wrong' WHERE b = '2'; DELETE FROM t WHERE a = 12")
    assert lines(apply, 3) == [
        "public.t: differs, 3 rows: 1 missing (a=12, b=3), 1 different (a=1, b=2)"
    ]


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        ("DELETE FROM t WHERE ctid = (SELECT min(ctid) FROM t WHERE note = 'x')", {"missing": 1}),
        ("DELETE FROM t WHERE note = 'x'", {"missing": 2}),
        ("INSERT INTO t VALUES (1, 'x'), (1, 'x')", {"extra": 2}),
        ("UPDATE t SET note = 'wrong' WHERE n = 2", {"missing": 1, "extra": 1}),
    ],
    ids=["one twin", "both twins", "two more", "changed"],
)
def test_a_table_without_a_key_counts_duplicates(source, target, apply, damage, expected):
    source.run(
        "CREATE TABLE t (n int, note text); ALTER TABLE t REPLICA IDENTITY FULL",
        "INSERT INTO t VALUES (1, 'x'), (1, 'x'), (2, 'y'), (NULL, NULL)",
    )
    apply.run()
    assert lines(apply, 0) == ["public.t: equal, 4 rows"]
    target.run(damage)
    assert [counts(report) for report in reports(apply, 3)] == [expected]


def test_a_row_without_a_key_is_shown_as_its_text(source, target, apply):
    source.run(
        "CREATE TABLE t (n int, note text)", "INSERT INTO t VALUES (1, 'same'), (2, 'right')"
    )
    apply.run()
    target.run("UPDATE t SET note = 'wrong' WHERE n = 2")
    [line] = lines(apply, 3)
    assert re.fullmatch(r"public.t: differs, 2 rows: 1 missing .*right.*, 1 extra .*wrong.*", line)


def test_a_hashed_key_is_compared_and_shown_masked(source, target, copy_of, key_file):
    source.run(
        "CREATE TABLE t (email text PRIMARY KEY, n int)",
        "INSERT INTO t SELECT 'é' || g || '@example.com', g FROM generate_series(1, 100) g",
    )
    apply = copy_of("tables=t MASK (email hash)")
    assert lines(apply, 0) == ["public.t: equal, 100 rows"]
    target.run("DELETE FROM t WHERE n = 7; UPDATE t SET n = 0 WHERE n = 3")
    missing, different = hashed("é7@example.com"), hashed("é3@example.com")
    result = apply.verify()
    assert result.stdout == (
        f"public.t: differs, 100 rows: 1 missing (email={missing}), "
        f"1 different (email={different})\n"
    )
    assert "example.com" not in result.stderr


@pytest.mark.parametrize("leak", ["card = '4000123412341111'", "born = '1990-01-02'"])
def test_masked_columns_must_hold_the_masked_values(source, target, copy_of, leak):
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY, card text, pin int, born date)",
        """INSERT INTO t VALUES (1, '4000123412341111', 123456, '1990-01-02'),
           (2, 'äöü', 12, NULL), (3, NULL, NULL, '1991-01-02'), (4, 'äöüßé', 0, NULL)""",
    )
    apply = copy_of("tables=t MASK (card last4, pin last4, born null)")
    assert lines(apply, 0) == ["public.t: equal, 4 rows"]
    target.run(f"UPDATE t SET {leak} WHERE id = 1")
    assert lines(apply, 3) == ["public.t: differs, 4 rows: 1 different (id=1)"]


def test_columns_and_tables_outside_the_selection_do_not_count(source, target, copy_of):
    source.run(table("t"), table("u"), "ALTER TABLE t ADD secret text DEFAULT 's'")
    apply = copy_of("tables=t EXCEPT (secret)")
    target.run("ALTER TABLE t ADD own int DEFAULT 1", table("v"))
    assert lines(apply, 0) == ["public.t: equal, 10 rows"]


@pytest.mark.parametrize(
    ("definition", "option"),
    [
        ("SELECT", "tables=t WHERE (id <= 5)"),
        ("INSERT INTO walfeed.feeds VALUES ('f', 't WHERE (id <= 5)')", "feed=f"),
        pytest.param(
            "CREATE PUBLICATION p FOR TABLE t WHERE (id <= 5)",
            "publications=p",
            marks=pytest.mark.since(15),
        ),
    ],
    ids=["tables", "feed", "publication"],
)
def test_only_the_rows_of_the_filter_belong_there(source, target, copy_of, definition, option):
    source.run(table("t"), table("u"), definition)
    apply = copy_of(option)
    assert lines(apply, 0) == ["public.t: equal, 5 rows"]
    target.run("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (6, 'n6')")
    assert lines(apply, 3) == ["public.t: differs, 5 rows: 1 missing (id=2), 1 extra (id=6)"]


def test_a_filter_may_read_a_column_that_is_not_copied(source, copy_of):
    source.run(
        table(), "ALTER TABLE t REPLICA IDENTITY FULL", "UPDATE t SET note = NULLIF(note, 'n1')"
    )
    apply = copy_of("tables=t (id) WHERE (note <> 'n2')")
    assert lines(apply, 0) == ["public.t: equal, 8 rows"]


def test_a_filter_may_name_an_enum_label_that_does_not_exist(source, target, copy_of):
    source.run(
        "CREATE TYPE mood AS ENUM ('glad', 'sad'); CREATE TABLE t (id int PRIMARY KEY, m mood)",
        "ALTER TABLE t REPLICA IDENTITY FULL",
        "INSERT INTO t VALUES (1, 'glad'), (2, 'sad'), (3, 'glad'), (4, NULL)",
    )
    apply = copy_of("tables=t WHERE (m IN ('glad', 'elated'))")
    assert lines(apply, 0) == ["public.t: equal, 2 rows"]
    target.run("DELETE FROM t WHERE id = 3")
    assert lines(apply, 3) == ["public.t: differs, 2 rows: 1 missing (id=3)"]


@pytest.mark.parametrize("is_partitioned", [False, True], ids=["plain copy", "partitioned copy"])
def test_a_partitioned_table_is_compared_as_one(source, target, copy_of, is_partitioned):
    source.run(
        """CREATE TABLE t (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
           CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (50);
           CREATE TABLE high (note text, id int NOT NULL);
           ALTER TABLE t ATTACH PARTITION high DEFAULT""",
        "INSERT INTO t SELECT g, 'n' || g FROM generate_series(1, 100) g",
    )
    if is_partitioned:
        restore_schema(source, target)
    apply = copy_of("tables=t WHERE (id > 10)")
    assert lines(apply, 0) == ["public.t: equal, 90 rows"]
    target.run("DELETE FROM t WHERE id = 20; UPDATE t SET note = '' WHERE id = 70")
    assert lines(apply, 3) == ["public.t: differs, 90 rows: 1 missing (id=20), 1 different (id=70)"]


def test_each_source_answers_for_its_own_rows_and_for_nobodys(make_db, target, make_apply):
    copies = []
    for first, region in ((1, "east"), (11, "west")):
        source = prepare_source(make_db())
        source.run(
            "CREATE TABLE t (id int PRIMARY KEY, region text); ALTER TABLE t REPLICA IDENTITY FULL",
            f"INSERT INTO t VALUES ({first}, '{region}'), ({first + 1}, '{region}')",
        )
        selection = f"tables=t WHERE (region = '{region}')"
        copies.append(make_apply(source, target, "--snapshot", "-o", selection))
        copies[-1].run()
    east, west = copies
    assert lines(east, 0) == lines(west, 0) == ["public.t: equal, 2 rows"]
    target.run("INSERT INTO t VALUES (3, 'east')")
    assert lines(east, 3) == ["public.t: differs, 2 rows: 1 extra (id=3)"]
    assert lines(west, 0) == ["public.t: equal, 2 rows"]
    for nobodys in ("'north'", "NULL"):
        target.run(f"UPDATE t SET region = {nobodys} WHERE id = 3")
        assert lines(east, 3) == lines(west, 3) == ["public.t: differs, 2 rows: 1 extra (id=3)"]


# Targets that are set up differently

WORDS = "('a', 1), ('B', 2), ('é', 3), ('Z z', 4), ('_ß', 5)"


@pytest.mark.since(14)
def test_the_target_may_have_another_collation(source, make_target, make_apply):
    target = make_target()
    if not target.rows("SELECT FROM pg_collation WHERE collname = 'en-x-icu'"):
        pytest.skip("needs a server with ICU")
    source.run("CREATE TABLE t (word text PRIMARY KEY, n int)", f"INSERT INTO t VALUES {WORDS}")
    target.run('CREATE TABLE t (word text COLLATE "en-x-icu" PRIMARY KEY, n int)')
    apply = make_apply(source, target, "--snapshot")
    apply.run()
    assert lines(apply, 0) == ["public.t: equal, 5 rows"]
    target.run("UPDATE t SET word = 'b' WHERE n = 2")
    assert lines(apply, 3) == ["public.t: differs, 5 rows: 1 missing (word=B), 1 extra (word=b)"]


@pytest.mark.since(14)
@pytest.mark.parametrize(("ours", "theirs"), [("UTF8", "LATIN1"), ("LATIN1", "UTF8")])
def test_the_target_may_have_another_encoding(make_db, make_target, make_apply, ours, theirs):
    source, target = prepare_source(make_db(encoding=ours)), make_target(encoding=theirs)
    source.run("CREATE TABLE t (word text PRIMARY KEY, n int)", f"INSERT INTO t VALUES {WORDS}")
    apply = make_apply(source, target, "--snapshot")
    apply.run()
    assert lines(apply, 0) == ["public.t: equal, 5 rows"]
    target.run("UPDATE t SET n = 0 WHERE n = 3")
    assert lines(apply, 3) == ["public.t: differs, 5 rows: 1 different (word=é)"]


@pytest.mark.since(14)
def test_the_target_may_have_other_settings_and_column_order(source, make_target, make_apply):
    target = make_target()
    columns = ["at timestamptz PRIMARY KEY", "day date", "span interval", "x float8", "b bytea"]
    source.run(
        f"CREATE TABLE t ({', '.join(columns)})",
        """INSERT INTO t SELECT timestamptz '2026-01-02 03:04+00' + g * interval '1 day',
           date '2026-01-02' + g, g * interval '1 day -1.5 s', g / 7.0::float8, int4send(g)
           FROM generate_series(1, 10) g""",
        f"ALTER DATABASE {source.name} SET TimeZone = 'America/New_York'",
    )
    target.run(f"CREATE TABLE t ({', '.join(reversed(columns))})")
    for setting in (
        "TimeZone = 'Asia/Kolkata'",
        "DateStyle = 'SQL, DMY'",
        "IntervalStyle = sql_standard",
        "extra_float_digits = -3",
        "bytea_output = escape",
    ):
        target.run(f"ALTER DATABASE {target.name} SET {setting}")
    apply = make_apply(source, target, "--snapshot")
    apply.run()
    assert lines(apply, 0) == ["public.t: equal, 10 rows"]
    target.run("UPDATE t SET day = day + 1 WHERE b = int4send(3)")
    assert [counts(report) for report in reports(apply, 3)] == [{"different": 1}]


# While the source is written


@pytest.fixture
def bank(source, make_target, make_apply):
    """A running copy under pgbench. At scale 1, every transaction updates the same branch."""
    source.server.run("pgbench", "--initialize", "--scale=1", source.name)
    apply = make_apply(source, make_target(), "--snapshot", "-o", "ddl=on")
    source.run("INSERT INTO pgbench_accounts VALUES (0, 1, 0, 'never written by pgbench')")
    apply.run()
    apply.start()
    with pgbench(apply, "SELECT count(*) > 20 FROM pgbench_history"):
        yield apply


@pytest.mark.since(14)
def test_a_copy_is_equal_while_writes_go_on(bank):
    for _ in range(3):
        assert [report["status"] for report in reports(bank, 0)] == ["equal"] * 4


@pytest.mark.since(14)
def test_a_difference_is_found_while_writes_go_on(bank):
    bank.target.run("UPDATE pgbench_accounts SET abalance = 1 WHERE aid = 0")
    accounts, *others = lines(bank, 3)
    assert accounts == "public.pgbench_accounts: differs, 100001 rows: 1 different (aid=0)"
    assert [": equal, " in line for line in others] == [True] * 3


def test_a_busy_row_with_a_wrong_large_value_is_never_equal(source, target, apply, tmp_path):
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text)",
        f"INSERT INTO t VALUES (1, 0, {LARGE}), (2, 0, 'short')",
    )
    apply.run()
    target.run(f"UPDATE t SET body = {LARGE} WHERE id = 1")  # No update of `n` mends this.
    apply.start()
    (tmp_path / "script").write_text("UPDATE t SET n = n + 1 WHERE id = 1")
    with pgbench(apply, "SELECT max(n) > 0 FROM t", "-f", tmp_path / "script"):
        for _ in range(3):
            result = apply.verify("--json", *SOON)
            report = json.loads(result.stdout)
            assert (result.returncode, report["status"]) in [(3, "different"), (1, "undecided")]
            assert report["keys"][report["status"]] == [{"id": "1"}]


def test_a_target_that_stands_still_leaves_rows_undecided(source, target, copy):
    start_following(copy)
    blocker = target.connect()
    blocker.run("BEGIN; LOCK t IN SHARE MODE")
    source.run("UPDATE t SET note = 'new' WHERE id <= 3")
    [line] = lines(copy, 1, *SOON)
    assert re.fullmatch(r"public.t: undecided, 10 rows: 3 undecided \(id=1; id=2; id=3\); .+", line)
    blocker.run("ROLLBACK")
    assert lines(copy, 0) == ["public.t: equal, 10 rows"]


def test_with_apply_stopped_waiting_changes_leave_rows_undecided(source, copy):
    source.run("UPDATE t SET note = 'new' WHERE id <= 3")
    [report] = reports(copy, 1, *SOON)
    assert (report["status"], counts(report)) == ("undecided", {"undecided": 3})
    copy.run()
    assert lines(copy, 0) == ["public.t: equal, 10 rows"]


def test_with_apply_stopped_other_tables_count_and_the_slot_stays(source, target, apply):
    source.run(table("t"), table("u"))
    apply.run()
    source.wait_for_release(apply.slot)
    position = source.confirmed_lsn(apply.slot)
    source.run("INSERT INTO t VALUES (11)")
    target.run("DELETE FROM u WHERE id = 7")
    waiting, wrong = lines(apply, 3, *SOON)
    assert waiting.startswith("public.t: undecided, 11 rows: 1 undecided (id=11); ")
    assert wrong == "public.u: differs, 10 rows: 1 missing (id=7)"
    assert source.confirmed_lsn(apply.slot) == position
    assert target.value("SELECT count(*) FROM t") == 10


def test_an_open_transaction_makes_no_difference(source, copy):
    source.connect().run("BEGIN; UPDATE t SET note = 'uncommitted'")
    assert lines(copy, 0) == ["public.t: equal, 10 rows"]


# --repair

DAMAGE = (
    "DELETE FROM t WHERE id = 7; INSERT INTO t VALUES (11); UPDATE t SET note = '' WHERE id = 3"
)
UNLOADED = "SELECT FROM walfeed_apply.tables WHERE state IN ('stale', 'loading')"


def test_without_repair_it_changes_nothing(target, copy):
    target.run(DAMAGE)
    assert lines(copy, 3) == lines(copy, 3)
    assert target.rows(UNLOADED) == []


def test_repair_loads_the_tables_that_differ_if_the_slot_is_free(source, target, apply):
    source.run(table("t"), table("u"))
    apply.run()
    target.run(DAMAGE)
    versions = target.column("SELECT xmin::text FROM u")
    assert lines(apply, 3, "--repair")[0].startswith("public.t: differs, 10 rows: ")
    apply.assert_copied("t", "u")
    assert target.column("SELECT xmin::text FROM u") == versions
    lines(apply, 0)


def test_repair_has_a_running_apply_load_them(target, copy):
    start_following(copy)
    target.run(DAMAGE)
    lines(copy, 3, "--repair")
    copy.wait_until(lambda: not target.rows(UNLOADED), "the table is loaded")
    copy.assert_copied("t")
    lines(copy, 0)
    copy.stop()


def test_repair_keeps_to_the_filter_and_the_masks(source, target, copy_of):
    source.run(table())
    apply = copy_of("tables=t MASK (note last4) WHERE (id < 9)")
    target.run(DAMAGE)
    lines(apply, 3, "--repair")
    assert target.rows("TABLE t ORDER BY id") == [(id, "****") for id in range(1, 9)]
    lines(apply, 0)


# Mistakes


def test_an_unknown_table_is_an_error(copy):
    assert "nowhere" in error(copy, "--table", "nowhere")


def test_a_target_that_the_slot_never_fed_is_an_error(make_db, copy):
    stranger = make_db()
    stranger.run(table())
    copy.target_dsn = stranger.dsn
    assert copy.slot in error(copy)
    assert stranger.value("SELECT to_regnamespace('walfeed_apply')") is None


def test_the_source_needs_the_extension(db, target, make_apply):
    db.run(table())
    target.run(table())
    apply = make_apply(db, target, "--create")
    apply.run()
    assert "CREATE EXTENSION walfeed" in error(apply)


def test_a_partition_that_only_the_target_has_is_a_difference(source, target, make_apply):
    for db in (source, target):
        db.run(
            "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id)",
            "CREATE TABLE low PARTITION OF p FOR VALUES FROM (0) TO (5)",
        )
    target.run("CREATE TABLE rest PARTITION OF p DEFAULT")
    apply = make_apply(source, target, "--snapshot", "-o", "partitions=leaf")
    apply.run()
    assert apply.verify().returncode == 0
    target.run("INSERT INTO p VALUES (9)")
    result = apply.verify()
    assert result.returncode == 3
    assert "public.rest: differs: its rows are part of public.p only" in result.stdout


@pytest.mark.parametrize("tables", ["ordres", "ordres, orders", "ord*x"])
def test_a_name_that_matches_no_table_is_not_equal(source, target, make_apply, tables):
    source.run("CREATE TABLE orders (id int PRIMARY KEY)")
    apply = make_apply(source, target, "--snapshot", "-o", f"tables={tables}")
    apply.run()
    assert (apply.verify().returncode, apply.cutover().returncode) == (1, 1)
