"""The target's enums, domains, composites and ranges follow the source's."""

import pytest

from command.apply.applying import contents, follow_hint, prepare_source, restore_schema

PRICE = "CREATE DOMAIN price AS numeric(10, 2)"
WIDER_PRICE = "ALTER DOMAIN price RENAME TO old; CREATE DOMAIN price AS numeric(12, 4)"
MOODS = """CREATE TYPE mood AS ENUM ('ok', 'sad');
           CREATE TABLE t (id int PRIMARY KEY, m mood DEFAULT 'ok');
           INSERT INTO t VALUES (1, 'ok'), (2, 'sad')"""
PAIRS = """CREATE TYPE pair AS (a int, b int); CREATE TABLE t (id int PRIMARY KEY, p pair[]);
           INSERT INTO t VALUES (1, ARRAY[(1, 2)::pair])"""
SHIFT = "ALTER TYPE pair DROP ATTRIBUTE a, ADD ATTRIBUTE z int"
PAIR = "INSERT INTO t VALUES (2, ARRAY[(3, 4)::pair])"

# A type of each kind, and a value of it.
KINDS = {
    "enum": ("TYPE k AS ENUM ('ok')", "ok"),
    "domain": ("DOMAIN k AS numeric(5, 2)", "1.25"),
    "composite": ("TYPE k AS (a int, b text)", "(1,x)"),
    "range": ("TYPE k AS RANGE (subtype = float8)", "[1,2)"),
}


def types(db):
    """Each type of the user's, with its labels, base type, fields or subtype."""
    return db.rows(
        """SELECT t.oid::regtype::text, typtype, CASE typtype
             WHEN 'e' THEN (SELECT string_agg(enumlabel, ',' ORDER BY enumsortorder)
                            FROM pg_enum WHERE enumtypid = t.oid)
             WHEN 'd' THEN format_type(typbasetype, typtypmod)
             WHEN 'r' THEN (SELECT rngsubtype::regtype::text FROM pg_range WHERE rngtypid = t.oid)
             ELSE (SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ','
                                     ORDER BY attnum)
                   FROM pg_attribute WHERE attrelid = typrelid AND NOT attisdropped) END
           FROM pg_type t LEFT JOIN pg_class c ON c.oid = typrelid
           WHERE (typtype IN ('e', 'd', 'r') OR relkind = 'c')
           AND typnamespace::regnamespace::text !~ '^(pg_|information_schema|walfeed)' ORDER BY 1"""
    )


def assert_same(apply):
    assert types(apply.target) == types(apply.source)
    apply.assert_copied("t")


@pytest.fixture(params=["made", "restored"])
def load(request, source, target, apply):
    """`load(sql)` sets the source up, and copies it to an empty target or one by pg_dump."""

    def load(*statements):
        source.run(*statements)
        if request.param == "restored":
            restore_schema(source, target)
        apply.run()

    return load


@pytest.fixture(params=["backlog", "running"])
def follow(request, source, target, apply):
    """`follow(sql)` makes changes, checks the copy, and returns what the command said."""

    def in_a_backlog(*statements):
        source.run(*statements)
        said = apply.run()
        assert_same(apply)
        return said

    def while_running(*statements):
        apply.start()
        apply.wait_until_confirmed()
        source.run(*statements)
        apply.wait_until_confirmed()
        apply.wait_until(lambda: types(target) == types(source), "the types are the same")
        apply.stop()
        said = apply.stderr() + apply.run()  # A reload may have been under way.
        assert_same(apply)
        return said

    return in_a_backlog if request.param == "backlog" else while_running


@pytest.mark.parametrize("has_row", [True, False], ids=["a row follows", "no row follows"])
def test_a_domain_is_replaced_under_its_name(load, follow, has_row):
    load(PRICE, "CREATE TABLE t (id int PRIMARY KEY, p price); INSERT INTO t VALUES (1, 1.25)")
    replace = f"{WIDER_PRICE}; ALTER TABLE t ALTER p TYPE price; DROP DOMAIN old"
    follow(replace, *["INSERT INTO t VALUES (2, 0.1234)"] * has_row)


@pytest.mark.parametrize(
    ("outer", "column", "before", "after"),
    [
        (None, "price[]", "{1.25}", "{0.1234}"),
        ("DOMAIN nest AS price", "nest", "1.25", "0.1234"),
        ("DOMAIN nest AS price[]", "nest", "{1.25}", "{0.1234}"),
        ("TYPE nest AS (n int, p price)", "nest", "(1,1.25)", "(2,0.1234)"),
        ("TYPE nest AS (p price[])", "nest[]", '{"({1.25})"}', '{"({0.1234})"}'),
    ],
    ids=["array", "domain", "domain of array", "composite", "array of composite"],
)
def test_a_nested_type_is_replaced(load, follow, outer, column, before, after):
    create = f"CREATE {outer};" if outer else ""
    aside = "ALTER TYPE nest RENAME TO old_nest;" if outer else ""
    load(
        f"{PRICE}; {create} CREATE TABLE t (id int PRIMARY KEY, v {column})",
        f"INSERT INTO t VALUES (1, '{before}')",
    )
    follow(
        f"""{WIDER_PRICE}; {aside} {create}
            ALTER TABLE t ALTER v TYPE {column} USING v::text::{column};
            DROP TYPE IF EXISTS old_nest; DROP DOMAIN old""",
        f"INSERT INTO t VALUES (2, '{after}')",
    )


@pytest.mark.parametrize(
    ("kind", "replacement", "value"),
    [
        ("enum", "DOMAIN k AS text", "anything"),
        ("composite", "TYPE k AS (b numeric, a text)", "(1.5,y)"),
        ("range", "TYPE k AS RANGE (subtype = numeric, multirange_type_name = ks)", "[1.10,2)"),
    ],
    ids=["enum by domain", "composite", "range"],
)
def test_other_kinds_are_replaced(load, follow, kind, replacement, value):
    definition, first = KINDS[kind]
    load(
        f"CREATE {definition}; CREATE TABLE t (id int PRIMARY KEY, v k)",
        f"INSERT INTO t VALUES (1, '{first}')",
    )
    follow(
        f"""CREATE {replacement.replace(" k ", " new ")};
            ALTER TABLE t ALTER v TYPE new USING v::text::new;
            DROP TYPE k; ALTER TYPE new RENAME TO k""",
        f"INSERT INTO t VALUES (2, '{value}')",
    )


def test_an_enum_is_swapped_as_prisma_does(target, load, follow):
    load(MOODS)
    default = "SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = 't'::regclass"
    before = target.column(default)
    follow(
        """CREATE TYPE mood_new AS ENUM ('sad', 'glad', 'ok');
           ALTER TABLE t ALTER m DROP DEFAULT;
           ALTER TABLE t ALTER m TYPE mood_new USING m::text::mood_new;
           ALTER TYPE mood RENAME TO mood_old; ALTER TYPE mood_new RENAME TO mood;
           DROP TYPE mood_old; ALTER TABLE t ALTER m SET DEFAULT 'ok'""",
        "INSERT INTO t VALUES (3, 'glad')",
    )
    assert target.column(default) == before


def test_an_old_type_stays_until_its_last_column_has_left_it(source, apply, load):
    load(PRICE, "CREATE TABLE t (id int PRIMARY KEY, p price); CREATE TABLE u (LIKE t)")
    source.run(WIDER_PRICE, "ALTER TABLE t ALTER p TYPE price")
    source.run("INSERT INTO t VALUES (1, 0.1234); INSERT INTO u VALUES (1, 0.1234)")
    apply.run()
    assert_same(apply)
    apply.assert_copied("u")
    source.run("ALTER TABLE u ALTER p TYPE price; DROP DOMAIN old")
    apply.run()
    assert_same(apply)
    apply.assert_copied("u")


@pytest.mark.parametrize("has_row", [True, False], ids=["a row follows", "no row follows"])
@pytest.mark.parametrize("change", ["RENAME TO {}_renamed", "SET SCHEMA s"], ids=["name", "schema"])
def test_types_are_renamed_and_moved_without_a_reload(load, follow, change, has_row):
    names = [f"a_{kind}" for kind in KINDS]
    row = ", ".join(f"'{value}'" for _, value in KINDS.values())
    load(
        *(f"CREATE {sql.replace(' k ', f' a_{kind} ')}" for kind, (sql, _) in KINDS.items()),
        f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'{name} {name}' for name in names)})",
        f"INSERT INTO t VALUES (1, {row})",
    )
    changes = [f"ALTER TYPE {name} {change.format(name)}" for name in names]
    said = follow("CREATE SCHEMA s", *changes, *[f"INSERT INTO t VALUES (2, {row})"] * has_row)
    assert "reloading" not in said


LABEL_CHANGES = {
    "added": [
        "ALTER TYPE mood ADD VALUE 'last'",
        "ALTER TYPE mood ADD VALUE 'first' BEFORE 'ok'",
        "ALTER TYPE mood ADD VALUE 'between' AFTER 'ok'",
    ],
    "added and used": [
        "ALTER TYPE mood ADD VALUE 'meh' BEFORE 'sad'",
        "INSERT INTO t VALUES (3, 'meh')",
    ],
    "used late in a large transaction": [
        "ALTER TYPE mood ADD VALUE 'meh' BEFORE 'sad'",
        "INSERT INTO t SELECT generate_series(10, 70000); INSERT INTO t VALUES (3, 'meh')",
    ],
    "renamed": ["ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'"],
    "renamed between rows": [
        "INSERT INTO t VALUES (3, 'ok')",
        "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'",
        "ALTER TYPE mood ADD VALUE 'ok'",
        "INSERT INTO t VALUES (4, 'fine'), (5, 'ok')",
    ],
    "swapped": [
        """INSERT INTO t VALUES (3, 'ok'); ALTER TYPE mood RENAME VALUE 'ok' TO 'x';
           ALTER TYPE mood RENAME VALUE 'sad' TO 'ok'; ALTER TYPE mood RENAME VALUE 'x' TO 'sad';
           INSERT INTO t VALUES (4, 'ok')"""
    ],
}


@pytest.mark.parametrize("change", LABEL_CHANGES)
def test_labels_are_followed_without_a_reload(load, follow, change):
    load(MOODS)
    assert "reloading" not in follow(*LABEL_CHANGES[change])


FIELD_CHANGES = {
    "added": [
        "ALTER TYPE pair ADD ATTRIBUTE c int",
        "INSERT INTO t VALUES (2, ARRAY[(3, 4, 5)::pair])",
    ],
    "dropped": [PAIR, "ALTER TYPE pair DROP ATTRIBUTE a"],
    "renamed": ["ALTER TYPE pair RENAME ATTRIBUTE a TO c"],
    "dropped and added again": ["ALTER TYPE pair DROP ATTRIBUTE b, ADD ATTRIBUTE b int"],
    "shifted before a row": [SHIFT, PAIR],
    "shifted after a row": [PAIR, SHIFT],
}


@pytest.mark.parametrize("change", FIELD_CHANGES)
def test_fields_are_followed(load, follow, change):
    load(PAIRS)
    follow(*FIELD_CHANGES[change])


def test_a_type_that_changed_before_its_table_was_copied(apply, follow):
    apply.run()
    follow(PAIRS, SHIFT, PAIR)


def test_a_row_from_before_a_change_made_on_both_sides_is_right(source, target, apply, load):
    load(PAIRS)
    source.run(PAIR, SHIFT)
    target.run(SHIFT)
    apply.run()
    assert_same(apply)
    assert apply.run() == ""


def test_a_field_added_on_both_sides_needs_no_reload(source, target, apply, load):
    load(PAIRS, SHIFT)
    for db in (source, target):
        db.run("ALTER TYPE pair ADD ATTRIBUTE c int")
    source.run("INSERT INTO t VALUES (2, ARRAY[(3, 4, 5)::pair])")
    assert apply.run() == ""
    assert_same(apply)


@pytest.mark.parametrize(
    ("tables", "change"),
    [
        (MOODS, "ALTER TYPE mood ADD VALUE 'meh' BEFORE 'sad'"),
        (MOODS, "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'"),
        (MOODS, "ALTER TYPE mood RENAME TO temper"),
        (PAIRS, "ALTER TYPE pair RENAME ATTRIBUTE a TO c"),
        (PAIRS, "ALTER TYPE pair DROP ATTRIBUTE a"),
        (
            f"{PRICE}; CREATE TABLE t (id int PRIMARY KEY, p price); INSERT INTO t VALUES (1, 1)",
            f"{WIDER_PRICE}; ALTER TABLE t ALTER p TYPE price; DROP DOMAIN old",
        ),
    ],
    ids=["new label", "label", "name", "field", "dropped field", "replacement"],
)
def test_a_change_already_made_by_hand_does_no_harm(source, target, apply, load, tables, change):
    load(tables)
    target.run(change)
    source.run(change, "UPDATE t SET id = id + 10")
    apply.run()
    assert_same(apply)


def test_the_users_own_enum_in_another_order_stops_it(source, target, apply):
    source.run(MOODS)
    target.run("CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE TABLE mine AS SELECT 'ok'::mood m")
    error = apply.fails()
    assert "order" in error
    assert target.value("SELECT enum_range(NULL::mood)::text") == "{sad,ok}"
    follow_hint(target, error)
    apply.run()
    apply.assert_copied("t")
    assert target.column("SELECT id FROM t ORDER BY m") == [1, 2]
    assert target.column("SELECT m FROM mine") == ["ok"]


def test_the_users_own_composite_with_other_fields_stops_it(source, target, apply):
    source.run(PAIRS)
    target.run("CREATE TYPE pair AS (b int, a int); CREATE TABLE mine AS SELECT (1, 2)::pair p")
    before = types(target)
    assert "has the fields" in apply.fails()
    assert types(target) == before
    target.run("ALTER TYPE pair RENAME TO my_pair")
    apply.run()
    apply.assert_copied("t")


def test_a_label_renamed_in_one_source_leaves_the_others_rows(source, target, make_db, make_apply):
    sources = {"east": source, "west": prepare_source(make_db())}
    commands = []
    for number, (region, db) in enumerate(sources.items()):
        db.run(
            "CREATE TYPE mood AS ENUM ('ok')",
            "CREATE TABLE t (id int PRIMARY KEY, region text, m mood)",
            "ALTER TABLE t REPLICA IDENTITY FULL",
            f"INSERT INTO t VALUES ({number}, '{region}', 'ok')",
        )
        tables = f"tables=t WHERE (region = '{region}')"
        commands.append(make_apply(db, target, "--snapshot", "-o", "ddl=on", "-o", tables))
        commands[-1].run()
    source.run("ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'")
    sources["west"].run("INSERT INTO t VALUES (2, 'west', 'ok')")
    for command in commands:
        command.run()
    for region, db in sources.items():
        query = f"SELECT * FROM t WHERE region = '{region}'"
        assert contents(target, query) == contents(db, query)


@pytest.mark.parametrize("rule", ["MASK (v last4)", "EXCEPT (v) WHERE (v <> 'alpha')"])
def test_a_label_behind_a_mask_or_a_filter_is_renamed(source, target, make_apply, rule):
    source.run(
        "CREATE TYPE word AS ENUM ('alpha'); CREATE TABLE t (id int PRIMARY KEY, v word)",
        "INSERT INTO t VALUES (1, 'alpha')",
    )
    apply = make_apply(source, target, "--snapshot", "-o", f"tables=t {rule}")
    apply.run()
    source.run("ALTER TYPE word ADD VALUE 'other'")
    assert "reloading" not in apply.run()
    source.run("ALTER TYPE word RENAME VALUE 'alpha' TO 'omega'")
    apply.run()
    assert target.rows("TABLE t") == [(1, "****mega") if "MASK" in rule else (1,)]
    assert "omega" not in target.server.run(
        "pg_dump", "--data-only", "-Twalfeed_apply.sources", target.dsn
    )


def test_a_label_that_came_while_its_table_was_stale_is_renamed(source, apply, load):
    load(MOODS)
    source.run(
        "ALTER TABLE t ADD r float8 DEFAULT random()",
        "ALTER TYPE mood ADD VALUE 'brief'",
        "INSERT INTO t VALUES (3, 'brief')",
        "ALTER TYPE mood RENAME VALUE 'brief' TO 'lasting'",
    )
    apply.run()
    assert_same(apply)
