"""`make install` and `make uninstall`, into a staging folder."""

from pathlib import Path

from scripts.scratch import CHECKOUT, Installation
from scripts.scratch.commands import run


def test_uninstall_undoes_install(db, tmp_path, walfeed_command):
    def make(target):
        return run("make", "-C", CHECKOUT, target, f"DESTDIR={tmp_path}")

    advice = make("install")
    installed = Path(f"{tmp_path}{Installation.find().pkglibdir}/walfeed.so")
    assert installed.read_bytes().startswith(b"\x7fELF")
    for name in ("walfeed_wal2json.so", "walfeed_takeover/wal2json.so"):
        assert (installed.parent / name).samefile(installed)
    command = Path(f"{tmp_path}{Installation.find().bindir}/walfeed")
    assert run(command, "--version") == run(walfeed_command, "--version")
    assert "wal_level" in advice
    has_list = db.rows("SELECT FROM pg_settings WHERE name = 'output_plugin_libraries'")
    assert ("output_plugin_libraries" in advice) == bool(has_list)

    make("uninstall")
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == []


def test_the_command_installs_without_a_server(tmp_path, walfeed_command):
    def make(target):
        return run("make", "-C", CHECKOUT, target, f"DESTDIR={tmp_path}", "PG_CONFIG=/nonexistent")

    make("install-command")
    command = tmp_path / "usr/local/bin/walfeed"
    assert run(command, "--version") == run(walfeed_command, "--version")
    make("uninstall-command")
    assert not command.exists()
