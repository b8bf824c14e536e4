"""A forgotten option reveals nothing, and one table's trouble does not stop the others."""

import re

import pytest

from command.apply.applying import LARGE

MASKED = "tables=people (id, email) MASK (email hash), t"
KEY = b"a key of more than sixteen bytes"


@pytest.fixture
def key_file(source):
    path = source.server.folder / "apply.key"
    path.write_bytes(KEY)
    path.chmod(0o644)
    source.run(f"ALTER DATABASE {source.name} SET walfeed.mask_key_file = '{path}'")
    yield path
    path.unlink()


@pytest.fixture(autouse=True)
def _tables(source, key_file):
    source.run(
        "CREATE TABLE people (id int PRIMARY KEY, email text, ssn text)",
        "CREATE TABLE t (id int PRIMARY KEY)",
        "INSERT INTO people VALUES (1, 'hidden', 'hidden'); INSERT INTO t VALUES (1)",
    )


def consent(error):
    return re.search(r"--accept-selection \w+", error)[0].split()


def dump(target):
    return target.server.run("pg_dump", target.name)


def hashes(source, target):
    """Those of the source's rows under today's key, and those in the copy."""
    rows = """SELECT line::json #>> '{new,email}' FROM walfeed.snapshot('tables', %s) AS line
              WHERE line::json #>> '{new,email}' IS NOT NULL ORDER BY 1"""
    expected = source.connect().column(rows, MASKED.removeprefix("tables="))
    return expected, target.column("SELECT email FROM people ORDER BY 1")


def test_a_forgotten_option_stops_until_it_is_accepted(source, target, apply):
    apply.run("-o", MASKED)
    source.run("INSERT INTO people VALUES (2, 'hidden', 'hidden')")
    error = apply.fails()
    assert '"email" of table "public.people" was masked' in error and '"ssn"' in error
    # A digest is for one selection alone.
    apply.fails("-o", "tables=people, t", *consent(error))
    assert not re.search(r"\bhidden\b", dump(target))
    apply.run(*consent(error))
    apply.assert_copied("people", "t")
    assert apply.attempt().returncode == 0


def test_a_run_that_creates_the_slot_without_a_load_stores_its_selection(
    source, target, make_apply
):
    target.run("CREATE TABLE people (id int PRIMARY KEY, email text, ssn text)")
    apply = make_apply(source, target, "--create")
    apply.run("-o", "tables=people (id)")
    source.run("INSERT INTO people VALUES (2, 'hidden', 'hidden')")
    assert "was hidden" in apply.fails()
    apply.run("-o", "tables=people (id)")
    assert target.rows("SELECT * FROM people") == [(2, None, None)]


def test_a_table_keeps_its_selection_while_it_is_left_out(source, target, apply):
    apply.run("-o", MASKED)
    apply.run("-o", "tables=t")
    apply.fails("-o", "tables=t, people")
    apply.fails("-o", "tables=t, people", "--reload", "t")
    assert not re.search(r"\bhidden\b", dump(target))
    apply.run("-o", "tables=t, people", "--reload", "people")
    apply.assert_copied("people")


def test_a_dropped_filter_stops_only_under_strict(apply):
    filtered, whole = "tables=t (id) WHERE (id > 0)", "tables=t (id)"
    apply.run("-o", filtered)
    assert "warning: the selection has changed" in apply.attempt("-o", whole).stderr
    assert "another row filter" in apply.run("-o", filtered, "-o", "strict")
    assert "lost a row filter" in apply.fails("-o", whole)


def test_edits_of_a_feed_need_no_consent_but_leaving_it_out_does(source, target, apply):
    source.run("INSERT INTO walfeed.feeds VALUES ('f', 'people (id)')")
    apply.run("-o", "feed=f")
    source.run("UPDATE walfeed.feeds SET tables = 'people (id, email)'")
    apply.run("-o", "feed=f")
    apply.assert_copied("people", columns="id, email")
    assert '"ssn"' in apply.fails("-o", "tables=people")
    assert apply.run("-o", "tables=people (id, email)") == ""


@pytest.mark.since(15)
def test_leaving_a_publication_out_needs_consent(source, apply):
    source.run("CREATE PUBLICATION p FOR TABLE people (id, email)")
    apply.run("-o", "publications=p")
    error = apply.fails("-o", "tables=people")
    assert '"ssn"' in error and '"email"' not in error


def test_options_that_the_source_refused_are_not_remembered(source, apply):
    assert "emial" in apply.fails("-o", "tables=people (id, emial)")
    apply.run("-o", "tables=people (id, email)")
    source.run("INSERT INTO people VALUES (2)")
    assert "emial" in apply.fails("-o", "tables=people (id, emial)")
    apply.run("-o", "tables=people (id, email)")


@pytest.mark.parametrize("way", ["digest", "reload"])
def test_another_key_stops_and_then_reloads(source, target, apply, key_file, way):
    apply.run("-o", MASKED)
    key_file.write_bytes(KEY + b"!")
    source.run("INSERT INTO people VALUES (2, 'hidden')")
    error = apply.fails("-o", MASKED)
    assert "another key" in error and len(hashes(source, target)[1]) == 1
    apply.run("-o", MASKED, *(consent(error) if way == "digest" else ["--reload", "people"]))
    expected, copied = hashes(source, target)
    assert copied == expected and len(set(copied)) == 1
    source.run("DELETE FROM people")
    apply.run("-o", MASKED)
    assert hashes(source, target) == ([], [])


def test_a_new_mask_replaces_the_rows_that_were_copied_bare(source, target, apply):
    apply.run("-o", "tables=people (id, email), t")
    apply.run("-o", MASKED)
    assert not re.search(r"\bhidden\b", dump(target))


def test_a_large_value_is_fetched_through_its_mask(source, target, apply):
    source.run("CREATE TABLE docs (id int PRIMARY KEY, body text)")
    source.run(f"INSERT INTO docs VALUES (-1, {LARGE}), (-2, {LARGE})")
    tables = "tables=people MASK (ssn null), docs WHERE (id > 0)"
    apply.run("-o", tables)
    source.run("UPDATE docs SET id = 1 WHERE id = -1")
    assert "reloading" not in apply.run("-o", tables)
    apply.assert_copied("docs", where="id > 0")
    apply.run("-o", masked := tables.replace("docs", "docs MASK (body last4)"))
    source.run("UPDATE docs SET id = 2 WHERE id = -2")
    assert "reloading" not in apply.run("-o", masked)
    assert target.column("SELECT length(body) FROM docs") == [8, 8]


def test_a_table_is_held_with_its_cause_until_it_can_be_loaded(source, target, apply):
    state = "SELECT state, cause FROM walfeed_apply.tables WHERE table_name = 'people'"
    options = ("-o", "tables=people MASK (email null, ssn null), t", "-o", "on-table-error=resync")
    apply.run(*options)
    source.run(
        "ALTER TABLE people RENAME ssn TO tax", "INSERT INTO people VALUES (2, '', 'hidden')"
    )
    source.run("ALTER TABLE t ALTER id TYPE bigint", "INSERT INTO t VALUES (2)")
    assert 'except for table "public.people"' in apply.fails(*options)
    apply.assert_copied("t")
    [(is_stale, cause)] = target.rows(state)
    assert is_stale == "stale" and '"ssn"' in cause

    apply.start(*options)
    source.run("INSERT INTO people VALUES (3, '', 'hidden'); INSERT INTO t VALUES (3)")
    apply.wait_until(lambda: target.value("SELECT count(*) FROM t") == 3, "the other goes on")
    source.run("ALTER TABLE people RENAME tax TO ssn")
    apply.wait_until(lambda: target.rows(state) == [("following", None)], "it is loaded")
    apply.stop()
    assert apply.stderr().count("cannot be loaded") == 1
    assert target.column("SELECT id FROM people ORDER BY 1") == [1, 2, 3]
    assert not re.search(r"\bhidden\b", dump(target))


def test_a_table_that_was_left_out_for_a_while_is_loaded_again(source, apply):
    apply.run()
    source.run("INSERT INTO people VALUES (2); DELETE FROM people WHERE id = 1")
    apply.run("-o", "tables=t")
    apply.run("-o", "tables=t, people")
    apply.assert_copied("people")
