"""The options tables, exclude-tables and actions: what they select, and how they may be typed."""

import pytest

from plugin.filtering.checks import brief, case, refused, sent
from support import ops, parse_event, pg_recvlogical, without_framing

TABLES = ["orders", "order_lines", '"Orders"', '"a*"', "ab", '"x.y, ""z"""', "größe", "crm.orders"]


def test_patterns(db, reader):
    db.run("CREATE SCHEMA crm")
    for number, table in enumerate(TABLES):
        db.run(f"CREATE TABLE {table} (id int); INSERT INTO {table} VALUES ({number})")
    for options, expected in [
        *(({"tables": table}, [table]) for table in TABLES),
        ({"tables": "ORDERS, Public.Ab"}, ["orders", "ab"]),
        ({"tables": "order*"}, ["orders", "order_lines"]),
        ({"tables": "a*"}, ['"a*"', "ab"]),
        ({"tables": '"O"*'}, ['"Orders"']),
        ({"tables": "*.orders"}, ["orders", "crm.orders"]),
        ({"tables": "c*.*d*s, *ße"}, ["größe", "crm.orders"]),
        ({"tables": "*"}, TABLES[:-1]),
        ({"tables": "*.*, orders"}, TABLES),
        ({"exclude_tables": "*"}, ["crm.orders"]),
        ({"exclude_tables": ""}, TABLES),
        ({"tables": "orders, ab", "exclude_tables": "ORD*,\r\n"}, ["ab"]),
    ]:
        with case(options):
            assert [TABLES[row["id"]] for _, _, row in sent(reader, **options)] == expected


def test_a_long_name_is_cut_as_in_sql(db, sql_reader):
    name = "é" * 40
    db.run(f"CREATE TABLE {name} (id int, {name} int)", f"INSERT INTO {name} VALUES (1, 2)")
    tables = f"{name} EXCEPT ({name}) WHERE ({name} = 2)"
    assert sent(sql_reader, tables=tables) == [("insert", name[:31], {"id": 1})]


def test_the_text_as_people_type_it(db, reader):
    db.run(
        'CREATE TABLE t (id int PRIMARY KEY, "Région" text, card text, mask text, "where" text)',
        "INSERT INTO t VALUES (1, 'é,st', '12345', 'm', 'w'), (2, 'west', '', '', '')",
    )
    expected = [("insert", "t", {"id": 1, "Région": "é,st", "card": "****2345"})]
    for tables in [
        """t (id, "Région", card) MASK (card last4) WHERE ("Région" = 'é,st')""",
        """PUBLIC.T(CARD,"Région",Id)mask(Card LAST4)where("Région"=$$é,st$$),""",
        """\r\n\t"t" (\r\n id,\r\n "Région",\r\n card,\r\n)\r\nMask (card last4,)\r\n"""
        """Where (\r\n "Région" = 'é,st' -- only (these\r\n)\r\n,\r\n""",
        """/* all */ public . t WHERE (id < 2) MASK (card last4) EXCEPT (mask, "where") -- done""",
    ]:
        with case(tables):
            assert sent(reader, tables=tables) == expected


def test_a_filter_through_pg_recvlogical(db):
    db.run("CREATE TABLE t (region text)", "INSERT INTO t VALUES ('east'), ('west')")
    lines = pg_recvlogical(db, tables="t\nWHERE (region = $$east$$)")
    changes = without_framing(map(parse_event, lines))
    assert [brief(event) for event in changes] == [("insert", "t", {"region": "east"})]


@pytest.mark.database(encoding="LATIN1")
def test_names_and_literals_in_another_encoding(db, sql_reader):
    db.run("CREATE TABLE größe (é text, ñ text)", "INSERT INTO größe VALUES ('ü', 'a'), ('u', 'b')")
    tables = "größe EXCEPT (ñ) WHERE (é = 'ü')"
    assert sent(sql_reader, tables=tables) == [("insert", "größe", {"é": "ü"})]
    refused(sql_reader, "42703", "à", tables="größe WHERE (à = 1)")
    refused(sql_reader, "22P02", "größe", tables="größe WHERE (length(é) = 'ü')")


def test_a_mistake_in_the_text_is_pointed_at(db, reader):
    db.run("CREATE TABLE t (id int)", "INSERT INTO t VALUES (1)")
    for tables, place in {
        "": "line 1, column 1",
        " , t": "line 1, column 2",
        "t,,u": "line 1, column 3",
        "t,\r\n é u": "line 2, column 4",
        "a.b.c": "line 1, column 4",
        '"t': "line 1, column 1",
        '""': "line 1, column 1",
        "t ()": "line 1, column 4",
        "t (*)": "line 1, column 4",
        "t (id": "line 1, column 6",
        "t EXCEPT id": "line 1, column 10",
        "t MASK (id)": "line 1, column 11",
        "t MASK (id md5)": "line 1, column 12",
        "t WHERE id = 1": "line 1, column 9",
        "t WHERE (id = 1) OR (id = 2)": "line 1, column 18",
        "t WHERE (true) WHERE (false)": "line 1, column 16",
    }.items():
        assert refused(reader, "42601", '"tables"', place, tables=tables).hint
    twice = refused(reader, "42601", "twice", tables="t WHERE (id = 1), PUBLIC.T WHERE (id = 2)")
    assert "OR" in twice.hint
    for option in ("publications", "actions"):
        refused(reader, "22023", option, "empty", **{option: " "})
    for option in ("actions", "partitions", "updates", "filter-mode", "missing-names"):
        refused(reader, "22023", option, **{option: "wrong"})
    refused(reader, "", "exclude-tables", exclude_tables="t (id)")
    assert reader.new_rows() == [{"id": 1}]


def test_every_restriction_of_every_matching_item_applies(db, reader):
    db.run(
        "CREATE TABLE t (id int, a text, b text, c text); CREATE TABLE u (id int, b text)",
        "INSERT INTO t SELECT n, 'aaaaa', 'b', 'c' FROM generate_series(1, 4) n",
        "INSERT INTO u VALUES (1, 'b'), (4, 'b')",
    )
    items = ["t (id, a, b) WHERE (id > 2)", "* EXCEPT (b) WHERE (id < 4)", "t* MASK (a last4)", "*"]
    expected = [("insert", "t", {"id": 3, "a": "****aaaa"}), ("insert", "u", {"id": 1})]
    assert sent(reader, tables=", ".join(items)) == expected
    assert sent(reader, tables=", ".join(reversed(items))) == expected


def test_a_transaction_with_nothing_selected_sends_nothing(db, reader):
    db.run(
        "CREATE TABLE t (id int); CREATE TABLE u (id int)",
        "INSERT INTO u VALUES (1); INSERT INTO t VALUES (1); TRUNCATE u",
        "INSERT INTO t VALUES (2); SELECT pg_logical_emit_message(true, 'p', 'text')",
    )
    assert ops(reader.events(peek=True, tables="t WHERE (id = 2)")) == ["begin", "insert", "commit"]
    assert ops(reader.changes(tables="t WHERE (false)", messages="p")) == ["message"]


def test_actions_are_those_in_the_log(db, reader):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u ()",
        "INSERT INTO t VALUES (1); UPDATE t SET id = 2; DELETE FROM t; TRUNCATE t, u",
    )
    for action in ("insert", "update", "delete", "truncate"):
        assert ops(reader.changes(peek=True, actions=action)) == [action]
    assert ops(reader.changes(peek=True, actions="Delete,\nINSERT,")) == ["insert", "delete"]
    assert sent(reader, actions="update, truncate", tables="t WHERE (id = 2)") == [
        ("insert", "t", {"id": 2}),
        ("truncate", ["t"]),
    ]


def test_a_pattern_follows_names_as_they_change(db, reader):
    db.run(
        "CREATE TABLE spare (id int)",
        "INSERT INTO spare VALUES (1)",
        "ALTER TABLE spare RENAME TO feed_a; INSERT INTO feed_a VALUES (2)",
        "CREATE TABLE feed_b AS SELECT 3 AS id",
        "ALTER TABLE feed_a RENAME TO spare; INSERT INTO spare VALUES (4)",
    )
    assert sent(reader, tables="feed_*") == [
        ("insert", "feed_a", {"id": 2}),
        ("insert", "feed_b", {"id": 3}),
    ]
