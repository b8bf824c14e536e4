"""`make install` and `make uninstall`, into a staging folder."""

import os
from pathlib import Path

import pytest

from scripts.scratch import CHECKOUT, Installation
from scripts.scratch.commands import run

debian_only = pytest.mark.skipif(
    not Installation.find().bindir.is_relative_to("/usr/lib/postgresql"),
    reason="needs Debian's PostgreSQL",
)


def test_uninstall_undoes_install(tmp_path, walfeed_command):
    def make(target):
        return run("make", "-C", CHECKOUT, target, f"DESTDIR={tmp_path}")

    advice = make("install")
    installed = Path(f"{tmp_path}{Installation.find().pkglibdir}/walfeed.so")
    assert installed.read_bytes().startswith(b"\x7fELF")
    for name in ("walfeed_wal2json.so", "walfeed_takeover/wal2json.so"):
        assert (installed.parent / name).samefile(installed)
    command = Path(f"{tmp_path}{Installation.find().bindir}/walfeed")
    assert run(command, "--version") == run(walfeed_command, "--version")
    assert "walfeed setup" in advice

    make("uninstall")
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == []


@debian_only
def test_the_command_is_on_path_while_a_version_has_it(tmp_path, walfeed_command):
    def make(target):
        run("make", "-C", CHECKOUT, target, f"DESTDIR={tmp_path}")

    on_path = tmp_path / "usr/local/bin/walfeed"
    make("install")
    assert on_path.samefile(f"{tmp_path}{Installation.find().bindir}/walfeed")

    other = tmp_path / "usr/lib/postgresql/99/bin/walfeed"
    other.parent.mkdir(parents=True)
    other.touch()
    make("uninstall")
    assert on_path.samefile(other)

    make("install")
    make("install-command")
    make("uninstall")
    assert run(on_path, "--version") == run(walfeed_command, "--version")


@debian_only
@pytest.mark.parametrize(
    ("clusters", "steps"),
    [
        ("", ["--port 5432 --encoding UTF8 --start", "setup", "{0} main restart"]),
        ("9.6 main 5432 online", ["5433 --encoding UTF8 --start", "port=5433", "main restart"]),
        ("{0} main 5432 online", ["setup", "pg_ctlcluster {0} main restart"]),
        ("{0} shop 5440 down", ["{0} shop start", "setup -d port=5440", "{0} shop restart"]),
    ],
)
def test_the_remaining_steps_fit_the_clusters(tmp_path, walfeed_command, clusters, steps):
    major = Installation.find().major
    lister = tmp_path / "pg_lsclusters"
    lister.write_text(f"#!/bin/sh\necho '{clusters.format(major)}'\n")
    lister.chmod(0o755)
    environment = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    advice = run("make", "-C", CHECKOUT, "install", f"DESTDIR={tmp_path}", env=environment)
    printed = [line for line in advice.splitlines() if line.startswith("  sudo ")]
    for line, step in zip(printed, steps, strict=True):
        assert line.partition("#")[0].rstrip().endswith(step.format(major))


def test_the_command_installs_without_a_server(tmp_path, walfeed_command):
    def make(target):
        return run("make", "-C", CHECKOUT, target, f"DESTDIR={tmp_path}", "PG_CONFIG=/nonexistent")

    make("install-command")
    command = tmp_path / "usr/local/bin/walfeed"
    assert run(command, "--version") == run(walfeed_command, "--version")
    make("uninstall-command")
    assert not command.exists()
