"""`walfeed cutover` says whether the target can take the source's place."""

import re
import subprocess

import pytest

from command.apply.applying import restore_schema
from support import wait_until
from support.waiting import PATIENCE_SECONDS

READY = "the target is ready"
LACKING = "the rows are equal; see above for what else differs"
TABLE = """CREATE TABLE t (id int PRIMARY KEY, note text);
           INSERT INTO t SELECT g, 'n' || g FROM generate_series(1, 10) g"""
SHOP = """
    CREATE TABLE customers (id int PRIMARY KEY, email text NOT NULL UNIQUE);
    CREATE TABLE "Order lines" (
        id int PRIMARY KEY, customer int REFERENCES customers, "the note" text DEFAULT 'it''s new',
        amount numeric NOT NULL DEFAULT 1 CHECK (amount > 0));
    CREATE INDEX by_customer ON "Order lines" (customer) WHERE amount > 5;
    CREATE UNIQUE INDEX by_email ON customers (lower(email));
    INSERT INTO customers VALUES (1, 'a@example.com'), (2, 'b@example.com');
    INSERT INTO "Order lines" VALUES (1, 1), (2, 1)"""
TRIGGER = """CREATE TRIGGER quiet BEFORE UPDATE ON t
             FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()"""
PARTITIONED = """CREATE TABLE events (id int PRIMARY KEY) PARTITION BY RANGE (id);
                 CREATE TABLE all_events PARTITION OF events DEFAULT"""

either_way = pytest.mark.parametrize("is_running", [False, True], ids=["stopped", "running"])


def lines(apply, status=0):
    result = apply.cutover()
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout.splitlines()


def findings(printed, word="lacks"):
    """The kind and the subject of each line that starts with the word."""
    return re.findall(rf"^{word} ([a-z ]+): (.*)$", "\n".join(printed), re.MULTILINE)


def kinds(printed):
    return {kind for kind, _ in findings(printed)}


def load(apply, is_running=False):
    apply.run()
    apply.source.wait_for_release(apply.slot)
    if is_running:
        apply.start()
        apply.wait_until_confirmed()


def load_into_a_dump(apply, is_running=False):
    restore_schema(apply.source, apply.target)
    load(apply, is_running)


def assert_refused_as_written(result):
    assert result.returncode == 3, result.stdout + result.stderr
    assert "written" in result.stderr
    assert READY not in result.stdout and LACKING not in result.stdout


@either_way
def test_it_catches_up_verifies_and_sets_the_sequence(source, target, apply, is_running):
    source.run("CREATE TABLE t (id serial PRIMARY KEY, note text)")
    load_into_a_dump(apply, is_running)
    source.run("INSERT INTO t (note) SELECT 'n' FROM generate_series(1, 42)")
    assert lines(apply) == [
        "public.t: equal, 42 rows",
        "sequence public.t_id_seq: set to 42",
        READY,
    ]
    apply.assert_copied("t")
    assert target.value("INSERT INTO t DEFAULT VALUES RETURNING id") == 43
    assert apply.kill() == is_running


@either_way
def test_it_stops_at_a_difference(source, target, apply, is_running):
    source.run(TABLE, "CREATE SEQUENCE tickets; SELECT setval('tickets', 42)")
    load_into_a_dump(apply, is_running)
    target.run("DELETE FROM t WHERE id = 7")
    assert lines(apply, 3) == ["public.t: differs, 10 rows: 1 missing (id=7)"]
    assert target.value("SELECT nextval('tickets')") == 1


def test_it_catches_up_with_the_stored_options(source, target, make_apply):
    source.run(TABLE)
    apply = make_apply(
        source, target, "--snapshot", "-o", "tables=t MASK (note null) WHERE (id > 8)"
    )
    load(apply)
    source.run("INSERT INTO t VALUES (0, 'secret'), (11, 'secret')")
    assert lines(apply)[0] == "public.t: equal, 3 rows"
    assert target.rows("TABLE t ORDER BY id") == [(9, None), (10, None), (11, None)]


def test_it_can_be_run_again_and_apply_can_go_on(source, apply):
    source.run(TABLE, "CREATE SEQUENCE tickets; SELECT nextval('tickets')")
    load_into_a_dump(apply)
    assert lines(apply) == lines(apply)
    source.run("DELETE FROM t WHERE id = 1")
    apply.run()
    apply.assert_copied("t")


def test_it_changes_nothing_at_the_source(source, apply):
    def state():
        dump = source.server.run("pg_dump", source.dsn)
        slots = source.column("SELECT slot_name FROM pg_replication_slots ORDER BY 1")
        return re.sub(r"\\(un)?restrict .*", "", dump), slots  # These lines have a random key.

    source.run(SHOP, "CREATE SEQUENCE tickets; SELECT nextval('tickets')")
    load_into_a_dump(apply)
    before = state()
    lines(apply)
    assert state() == before


def test_a_target_that_the_slot_never_fed_is_an_error(source, make_db, apply):
    source.run(TABLE)
    load(apply)
    apply.target_dsn = make_db().dsn
    result = apply.cutover()
    assert (result.returncode, result.stdout) == (1, "")
    assert "hint: " in result.stderr


# Sequences


@pytest.mark.parametrize(
    ("definition", "use", "name"),
    [
        (
            "CREATE TABLE s (id bigserial PRIMARY KEY)",
            "SELECT setval('s_id_seq', 5e9::int8)",
            "s_id_seq",
        ),
        (
            "CREATE TABLE s (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY)",
            "INSERT INTO s VALUES (DEFAULT), (DEFAULT)",
            "s_id_seq",
        ),
        ("CREATE SEQUENCE s", "SELECT nextval('s'), nextval('s')", "s"),
        ("CREATE SEQUENCE s INCREMENT -5", "SELECT nextval('s'), nextval('s')", "s"),
        ("CREATE SEQUENCE s START 100", "SELECT", "s"),
        ("CREATE SEQUENCE s", "SELECT setval('s', 42, false)", "s"),
        ('CREATE SEQUENCE "It\'s"', "SELECT setval('\"It''s\"', 42)", '"It\'s"'),
    ],
    ids=[
        "serial",
        "identity",
        "free-standing",
        "descending",
        "never used",
        "restarted",
        "odd name",
    ],
)
def test_a_sequence_goes_on_where_the_sources_would(source, target, apply, definition, use, name):
    source.run(TABLE, definition)
    load_into_a_dump(apply)
    source.run(use)
    assert lines(apply)[-1] == READY
    assert target.value("SELECT nextval(%s)", name) == source.value("SELECT nextval(%s)", name)


def test_a_sequence_is_matched_by_its_column_before_its_name(source, target, apply):
    source.run("CREATE TABLE t (id serial PRIMARY KEY)", "SELECT setval('t_id_seq', 42)")
    target.run(
        "CREATE SEQUENCE t_id_seq",
        "CREATE TABLE t (id int GENERATED BY DEFAULT AS IDENTITY (SEQUENCE NAME ids) PRIMARY KEY)",
    )
    load(apply)
    lines(apply)
    assert target.rows("SELECT nextval('ids'), nextval('t_id_seq')") == [(43, 43)]


def test_a_sequence_that_only_the_target_has_is_left_alone(source, target, apply):
    source.run(TABLE)
    target.run("CREATE SEQUENCE own; SELECT setval('own', 7)")
    load(apply)
    assert lines(apply) == ["public.t: equal, 10 rows", READY]
    assert target.value("SELECT nextval('own')") == 8


# What the target lacks


@pytest.mark.since(14)
def test_a_target_from_a_dump_is_ready(source, make_target, make_apply):
    source.run(SHOP, TABLE, TRIGGER, PARTITIONED, "ALTER TABLE t ADD n serial")
    apply = make_apply(source, make_target(), "--snapshot", "-o", "ddl=on")
    load_into_a_dump(apply)
    printed = lines(apply)
    assert (findings(printed), findings(printed, "surplus"), printed[-1]) == ([], [], READY)


@pytest.mark.since(14)
def test_the_statements_complete_a_target_that_apply_made(source, make_target, make_apply):
    source.run(SHOP)
    target = make_target()
    apply = make_apply(source, target, "--snapshot", "-o", "ddl=on")
    load(apply)
    printed = lines(apply)
    assert (kinds(printed), printed[-1]) == (
        {"default", "not null", "constraint", "index"},
        LACKING,
    )
    target.run(*(statement for _, statement in findings(printed)))
    printed = lines(apply)
    assert (findings(printed), findings(printed, "surplus"), printed[-1]) == ([], [], READY)
    assert target.value('INSERT INTO "Order lines" VALUES (3) RETURNING "the note"') == "it's new"


@pytest.mark.parametrize(
    ("kind", "statement", "subject"),
    [
        ("trigger", TRIGGER, "quiet"),
        ("sequence", "CREATE SEQUENCE tickets", "tickets"),
        ("partitioning", PARTITIONED, "events"),
        ("large objects", "SELECT lo_from_bytea(0, 'contents')", ""),
        ("unlogged table", "CREATE UNLOGGED TABLE cache AS SELECT 1 AS n", "cache"),
        (
            "materialized view",
            "CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM t",
            "totals",
        ),
    ],
    ids=["trigger", "sequence", "partitioning", "large objects", "unlogged", "view"],
)
def test_it_lists_what_apply_does_not_copy(source, apply, kind, statement, subject):
    source.run(TABLE)
    load(apply)
    source.run(statement)
    printed = lines(apply)
    assert (kinds(printed), printed[-1]) == ({kind}, LACKING)
    assert all(subject in text for _, text in findings(printed))


def test_a_dump_leaves_views_to_refresh_and_unlogged_tables_to_fill(source, apply):
    source.run(
        TABLE,
        "CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM t",
        "CREATE UNLOGGED TABLE cache AS SELECT 1 AS n",
    )
    load_into_a_dump(apply)
    assert kinds(lines(apply)) == {"materialized view", "unlogged table"}


def test_it_lists_the_rules_that_only_the_target_has(source, target, apply):
    source.run(TABLE)
    load(apply)
    target.run(
        "ALTER TABLE t ADD CONSTRAINT positive CHECK (id > 0)",
        "CREATE UNIQUE INDEX one_note ON t (note); CREATE INDEX harmless ON t (note, id)",
    )
    (first, constraint), (second, index) = sorted(findings(lines(apply), "surplus"))
    assert (first, second) == ("constraint", "index")
    assert "id > 0" in constraint or "positive" in constraint
    assert "one_note" in index


# Writes that have not stopped


def cutover_around(apply, write):
    """A lock in the target holds the command up while the source is written."""
    blocker = apply.target.connect()
    blocker.run("BEGIN; LOCK t")
    waiters = "SELECT FROM pg_locks WHERE relation = 't'::regclass AND NOT granted"
    words = apply.words("cutover")
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            wait_until(lambda: run.poll() is not None or apply.target.rows(waiters), "it waits")
            assert run.poll() is None, run.stderr.read()
            apply.source.run(write)
            blocker.run("ROLLBACK")
            printed = run.communicate(timeout=PATIENCE_SECONDS)
        finally:
            run.kill()
    return subprocess.CompletedProcess(words, run.returncode, *printed)


@either_way
@pytest.mark.parametrize("write", ["INSERT INTO t VALUES (11)", "UPDATE t SET note = note"])
def test_a_write_meanwhile_is_noticed(source, apply, is_running, write):
    source.run(TABLE)
    load(apply, is_running)
    assert_refused_as_written(cutover_around(apply, write))
    assert lines(apply)[-1] == READY


@either_way
def test_writes_to_other_tables_do_not_matter(source, target, make_apply, is_running):
    source.run(TABLE, "CREATE TABLE other (n int)")
    apply = make_apply(source, target, "--snapshot", "-o", "tables=t")
    load(apply, is_running)
    source.connect().run("BEGIN; INSERT INTO other VALUES (1); SELECT FROM t")
    result = cutover_around(apply, "INSERT INTO other VALUES (2)")
    assert result.returncode == 0, result.stderr


@either_way
@pytest.mark.parametrize("is_prepared", [False, True], ids=["open", "prepared"])
def test_an_unfinished_write_is_noticed(source, apply, is_running, is_prepared):
    source.run(TABLE)
    load(apply, is_running)
    writer = source.connect()
    writer.run("BEGIN; INSERT INTO t VALUES (11)")
    if is_prepared:
        writer.run("PREPARE TRANSACTION 'late'")
    assert_refused_as_written(apply.cutover())
    writer.run("COMMIT PREPARED 'late'" if is_prepared else "COMMIT")
    assert lines(apply) == ["public.t: equal, 11 rows", READY]


def test_an_unfinished_write_to_a_partition_is_noticed(source, apply):
    source.run(PARTITIONED)
    load(apply)
    source.connect().run("BEGIN; INSERT INTO all_events VALUES (1)")
    assert_refused_as_written(apply.cutover())


@pytest.mark.parametrize(
    ("at_source", "in_target", "line"),
    [
        ("ALTER SEQUENCE u_id_seq AS bigint", "", "lacks sequence: ALTER SEQUENCE"),
        ("ALTER SEQUENCE u_id_seq INCREMENT 10", "", "lacks sequence: ALTER SEQUENCE"),
        ('ALTER TABLE u ALTER v TYPE text COLLATE "POSIX"', "", "lacks type:"),
        ("", "ALTER TABLE u ALTER v TYPE varchar(3)", "lacks type:"),
        ("ALTER TABLE u ALTER v DROP DEFAULT", "", "surplus default:"),
        ("ALTER TABLE child NO INHERIT u", "", "surplus partitioning:"),
        ("", "ALTER TABLE u ADD own int NOT NULL", "surplus column:"),
        ("", "ALTER TABLE u DISABLE TRIGGER ALL", "surplus disabled trigger:"),
    ],
)
def test_a_target_that_would_behave_otherwise_is_not_ready(
    source, target, apply, at_source, in_target, line
):
    source.run(
        "CREATE TABLE u (id serial PRIMARY KEY, v text DEFAULT 'x', up int REFERENCES u)",
        "CREATE TABLE child () INHERITS (u)",
    )
    load_into_a_dump(apply)
    (source if at_source else target).run(at_source or in_target)
    printed = lines(apply)
    assert printed[-1] == LACKING
    found = next(each for each in printed if each.startswith(line))
    if line.startswith("lacks"):
        target.run(found.partition(": ")[2])
        assert lines(apply)[-1] == READY


def test_a_sequence_of_the_targets_own_rows_does_not_go_back(source, target, make_apply):
    source.run(TABLE, "CREATE TABLE own (id serial PRIMARY KEY)")
    apply = make_apply(source, target, "--snapshot", "-o", "exclude-tables=own")
    load_into_a_dump(apply)
    target.run("INSERT INTO own VALUES (DEFAULT), (DEFAULT)")
    assert "stays at 2" in apply.cutover().stderr
    assert target.value("SELECT nextval('own_id_seq')") == 3


def test_an_open_transaction_that_creates_a_table_counts_as_a_write(source, apply):
    source.run(TABLE)
    load(apply)
    source.connect().run("BEGIN", "CREATE TABLE later AS SELECT 1 AS n")
    result = apply.cutover()
    assert (result.returncode, "written" in result.stderr) == (3, True)
