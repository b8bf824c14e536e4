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
