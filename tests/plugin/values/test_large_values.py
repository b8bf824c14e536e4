"""TOAST in all its forms, `unchanged`, and `max-value-bytes`."""

import pytest

from support import ops, raises_sqlstate
from support.samples import seeded

BIG = "z" * 9000


def create_external(db, columns="id int PRIMARY KEY, n int, big text"):
    db.run(f"CREATE TABLE t ({columns}); ALTER TABLE t ALTER big SET STORAGE EXTERNAL")


def test_an_unchanged_value_is_named_and_never_null(db, reader):
    create_external(db)
    db.run(f"INSERT INTO t VALUES (1, 0, '{BIG}')", "UPDATE t SET n = 1")
    db.run("UPDATE t SET big = big || 'y'", "UPDATE t SET big = NULL")
    # Once vacuumed, fetching the old value could only fail.
    db.run("VACUUM t")
    assert [(event["new"], event.get("unchanged")) for event in reader.changes()] == [
        ({"id": 1, "n": 0, "big": BIG}, None),
        ({"id": 1, "n": 1}, ["big"]),
        ({"id": 1, "n": 1, "big": BIG + "y"}, None),
        ({"id": 1, "n": 1, "big": None}, None),
    ]


def test_several_unchanged_values_first_in_the_row(db, reader):
    create_external(db, 'big text, "b""2" text, id int PRIMARY KEY')
    db.run('ALTER TABLE t ALTER "b""2" SET STORAGE EXTERNAL')
    db.run(f"INSERT INTO t VALUES ('{BIG}', '{BIG}', 1)", "UPDATE t SET id = 2")
    update = reader.changes()[-1]
    assert (update["key"], update["new"]) == ({"id": 1}, {"id": 2})
    assert update["unchanged"] == ["big", 'b"2']


def test_an_unchanged_key_is_filled_from_the_old_key(db, reader):
    key = "k" * 2500
    create_external(db, "big text PRIMARY KEY, n int")
    db.run(f"INSERT INTO t VALUES ('{key}', 0)", "UPDATE t SET n = 1")
    update = reader.changes()[-1]
    assert (update["key"], update["new"]) == ({"big": key}, {"big": key, "n": 1})
    assert "unchanged" not in update


@pytest.mark.parametrize("compression", ["pglz", "lz4"])
def test_every_storage_mode_gives_the_whole_value(db, reader, compression):
    if compression not in db.value("SELECT enumvals FROM pg_settings WHERE name ~ 'toast_compr'"):
        pytest.skip(f"the server was built without {compression}")
    db.run(f"SET default_toast_compression = {compression}", "CREATE TYPE pair AS (s text, n int8)")
    rng = seeded("storage")
    # Short headers, then compressed in line, then compressed but still out of line.
    texts = ["12", "7" * 4000, "".join(str(rng.randrange(10)) * 12 for _ in range(5000))]
    values = {
        "text": "{}",
        "bytea": "{}::bytea",
        "numeric": "{}::numeric",
        "jsonb": "jsonb_build_object('k', {}::numeric)",
        "json": "to_json({})",
        "int8[]": "string_to_array({}, NULL)::int8[]",
        "pair": "({}, 1)::pair",
        "varbit": "translate({}, '23456789', '01010101')::varbit",
    }
    expected = []
    for storage in ["PLAIN", "MAIN", "EXTERNAL", "EXTENDED"]:
        for type_name, value in values.items():
            # The odd column in front leaves a short header unaligned.
            db.run(
                f"""CREATE TABLE t (odd bool, v {type_name});
                    ALTER TABLE t REPLICA IDENTITY FULL, ALTER v SET STORAGE {storage}"""
            )
            given = texts[:1] if storage == "PLAIN" else texts
            db.rows(f"INSERT INTO t SELECT true, {value.format('s')} FROM unnest(%s) s", given)
            rows = db.column("SELECT to_json(v)::text FROM t")
            db.run("UPDATE t SET odd = false; DROP TABLE t")
            expected += [{"new": row} for row in rows] + [{"old": row, "new": row} for row in rows]

    lines = reader.lines(transactions=False)
    assert len(lines) == len(expected)
    for line, sides in zip(lines, expected, strict=True):
        for side, value in sides.items():
            odd = "false" if side == "new" and "old" in sides else "true"
            found = f'"{side}":{{"odd":{odd},"v":{value.replace(" ", "")}}}' in line
            assert found, line[:300]


def test_a_value_over_the_limit_is_left_out_and_named(db, reader):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, small text, squeezed text, doc jsonb)",
        # Compressed, the third column would fit.
        f"INSERT INTO t VALUES (1, 'fits', '{BIG}', to_jsonb(repeat('d', 1500)))",
        "INSERT INTO t VALUES (2, repeat('s', 900), NULL, NULL)",
    )
    over, within = reader.changes(max_value_bytes="1kB")
    assert (over["new"], over["oversize"]) == ({"id": 1, "small": "fits"}, ["squeezed", "doc"])
    assert within["new"]["small"] == "s" * 900
    assert "oversize" not in within


def test_the_limit_spares_the_key_but_not_the_old_row(db, reader):
    key = "k" * 500
    db.run(
        "CREATE TABLE t (id text PRIMARY KEY, big text); ALTER TABLE t REPLICA IDENTITY FULL",
        f"INSERT INTO t VALUES ('{key}', '{BIG}')",
        "UPDATE t SET big = big || 'y'",
        "DELETE FROM t",
    )
    insert, update, delete = events = reader.changes(max_value_bytes=100)
    assert insert["new"] == update["new"] == update["key"] == delete["key"] == {"id": key}
    assert update["old"] == delete["old"] == {"id": key}
    assert [event["oversize"] for event in events] == [["big"]] * 3


def test_the_limit_takes_no_fixed_value_for_a_pointer(db, reader):
    # Both values start with the bytes 01 01, as an indirect pointer does.
    row = {"id": 1, "u": "0101f3a2-9c4e-4b7d-8a11-5e6f7a8b9c0d", "n": 257}
    db.run("CREATE EXTENSION walfeed", "CREATE TABLE t (id int PRIMARY KEY, u uuid, n int)")
    db.rows("INSERT INTO t VALUES (%s, %s, %s)", *row.values())
    assert reader.new_rows(max_value_bytes="1MB") == [row]
    loaded = db.column("SELECT walfeed.snapshot('max-value-bytes', '1MB')::json -> 'new'")
    assert [each for each in loaded if each] == [row]


def test_an_unchanged_value_is_not_oversize(db, reader):
    create_external(db)
    db.run(f"INSERT INTO t VALUES (1, 0, '{BIG}')", "UPDATE t SET n = 1")
    update = reader.changes(max_value_bytes=100)[-1]
    assert update["unchanged"] == ["big"]
    assert "oversize" not in update


def test_an_event_past_the_servers_limit_says_how_to_get_by(db, sql_reader):
    # Each of these bytes takes six once escaped.
    db.run("CREATE TABLE t (s text)", "INSERT INTO t VALUES (repeat(repeat(chr(1), 1000), 180000))")
    with raises_sqlstate("54000", '"public.t"', 'column "s", has 180000000 bytes') as error:
        sql_reader.frames()
    assert "max-value-bytes" in error.hint
    events = sql_reader.events(max_value_bytes="1MB")
    assert ops(events) == ["begin", "insert", "commit"]
    assert events[1]["oversize"] == ["s"]


def test_pglz_values_with_matches_of_every_length_and_distance(db, reader):
    rng = seeded("pglz")

    def compressible():
        text = "".join(rng.choices("abcdefgh", k=rng.randint(1, 40)))
        while len(text) < rng.randint(3000, 9000):
            distance = rng.randint(1, min(len(text), rng.choice([4, 40, 5000])))
            length = rng.randint(3, rng.choice([20, 70, 600]))
            text += (text[-distance:] * (length // distance + 1))[:length]
            text += "".join(rng.choices("0123456789ABCDEF", k=rng.randint(0, 10)))
        return text

    values = [compressible() for _ in range(200)]
    db.run("CREATE TABLE t (v text COMPRESSION pglz)")
    db.rows("INSERT INTO t SELECT unnest(%s) RETURNING 1", values)
    assert db.value("SELECT count(*) FROM t WHERE pg_column_compression(v) = 'pglz'") == len(values)
    assert [row["v"] for row in reader.new_rows()] == values
