"""`make install` and `make uninstall`, into a staging folder."""

from pathlib import Path

from scripts.scratch import CHECKOUT, Installation
from scripts.scratch.commands import run


def test_uninstall_undoes_install(db, tmp_path):
    def make(target):
        return run("make", "-C", CHECKOUT, target, f"DESTDIR={tmp_path}")

    advice = make("install")
    installed = Path(f"{tmp_path}{Installation.find().pkglibdir}/walfeed.so")
    assert installed.read_bytes().startswith(b"\x7fELF")
    assert "wal_level" in advice
    has_list = db.rows("SELECT FROM pg_settings WHERE name = 'output_plugin_libraries'")
    assert ("output_plugin_libraries" in advice) == bool(has_list)

    make("uninstall")
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == []
