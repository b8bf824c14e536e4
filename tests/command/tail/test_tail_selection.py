"""`tail --file` stores its selection, and needs no extension for that."""

import re

import pytest

from support import ops
from support.tailing import ids, insert, read_files

HIDING = ("-o", "tables=t (id)")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "events"


def consent(error):
    return re.search(r"--accept-selection \w+", error)[0].split()


def test_a_forgotten_option_stops_until_it_is_accepted(db, tail, path):
    tail.run("--file", path, *HIDING)
    db.run("INSERT INTO t VALUES (1, 'hidden')")
    error = tail.fails("--file", path)
    assert '"note" of table "public.t" was hidden' in error
    tail.run("--file", path, *HIDING)
    assert "hidden" not in path.read_text()
    db.run("INSERT INTO t VALUES (2, 'shown')")
    tail.run("--file", path, *consent(error))
    assert ids(read_files(path)) == [1, 2] and "shown" in path.read_text()
    tail.run("--file", path)


@pytest.mark.parametrize("flag", ["--create", "--snapshot"])
def test_the_run_that_creates_the_slot_stores_its_selection(db, tail, path, flag):
    db.drop_slot(tail.slot)
    if flag == "--snapshot":
        db.run("CREATE EXTENSION walfeed")
    tail.run("--file", path, flag, *HIDING)
    db.run("INSERT INTO t VALUES (1, 'hidden')")
    assert "was hidden" in tail.fails("--file", path, flag)
    tail.run("--file", path, flag, *HIDING)
    assert ids(read_files(path)) == [1] and "hidden" not in path.read_text()


def test_a_new_file_starts_afresh(db, tail, path):
    tail.run("--file", path, *HIDING)
    for name in ("events", "events.state"):
        path.with_name(name).unlink()
    tail.run("--file", path)
    assert not path.with_name("events.selection").exists()


def test_options_that_the_source_refused_are_not_remembered(db, tail, path):
    db.run(insert(1))
    assert "ntoe" in tail.fails("--file", path, "-o", "tables=t (id, ntoe)")
    tail.run("--file", path, "-o", "tables=t (id, note)")


@pytest.mark.parametrize("relations", ["on", "off"])
def test_another_key_stops(db, tail, path, relations):
    key_file = db.server.folder / "tail.key"
    db.run(f"ALTER DATABASE {db.name} SET walfeed.mask_key_file = '{key_file}'")
    flags = ("--file", path, "-o", "tables=t (id, note) MASK (note hash)")
    flags += ("-o", f"relations={relations}")
    key_file.write_bytes(b"1" * 16)
    key_file.chmod(0o644)
    db.run(insert(1))
    tail.run(*flags)
    key_file.write_bytes(b"2" * 16)
    db.run(insert(2))
    error = tail.fails(*flags)
    assert "another key" in error and ids(read_files(path)) == [1]
    tail.run(*flags, *consent(error))
    assert ids(read_files(path)) == [1, 2]
    assert ("relation" in ops(read_files(path))) == (relations == "on")


def test_the_other_tables_go_on_after_an_error(db, tail, path):
    db.run("CREATE TABLE u (id int PRIMARY KEY)", "ALTER TABLE t RENAME note TO remark")
    db.run("INSERT INTO t VALUES (1, 'hidden'); INSERT INTO u VALUES (2)")
    flags = ("--file", path, "-o", "tables=t EXCEPT (note), u")
    assert "on-table-error=resync" in tail.fails(*flags)
    tail.run(*flags, "-o", "on-table-error=resync")
    assert ops(read_files(path)) == ["begin", "resync", "insert", "commit"]


@pytest.mark.parametrize("flag", ["--file", "--state"])
def test_a_run_that_ends_before_it_stores_its_selection_has_lost_none(tail, path, flag):
    in_the_way = path.with_name("events.selection.new")
    in_the_way.mkdir()
    assert "could not write" in tail.fails(flag, path, *HIDING)
    in_the_way.rmdir()
    tail.run(flag, path, *HIDING)
    path.with_name("events.selection").unlink()
    assert "is missing" in tail.fails(flag, path, *HIDING)


def test_a_selection_that_is_lost_needs_consent(db, tail, path):
    tail.run("--file", path, *HIDING)
    stored = path.with_name("events.selection")
    stored.write_text("\ufeff " + stored.read_text().replace("\n", "\r\n"))
    assert "was hidden" in tail.fails("--file", path)
    db.run("INSERT INTO t VALUES (1, 'hidden')")
    stored.write_text("")
    assert f"{stored} is damaged" in tail.fails("--file", path)
    stored.unlink()
    error = tail.fails("--file", path, *HIDING)
    assert f"{stored} is missing" in error
    tail.fails("--file", path, *consent(error))
    tail.run("--file", path, *HIDING, *consent(error))
    assert "was hidden" in tail.fails("--file", path)
    assert ids(read_files(path)) == [1] and "hidden" not in path.read_text()


@pytest.mark.parametrize(
    ("first", "ddl", "then", "cause"),
    [
        ("exclude-tables=t", "SELECT", "tables=*", "was excluded"),
        ("tables=t (id)", "ALTER TABLE t DROP note", "tables=t", "lost its column list"),
        ("tables=t (id)", "ALTER TABLE t RENAME TO u", "tables=u (id, note)", "the former"),
    ],
)
def test_other_ways_to_show_what_was_hidden(db, tail, path, first, ddl, then, cause):
    tail.run("--file", path, "-o", first)
    db.run("INSERT INTO t VALUES (1, 'hidden')", ddl)
    assert cause in tail.fails("--file", path, "-o", then)
    assert "hidden" not in path.read_text()
