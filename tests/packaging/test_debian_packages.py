"""`make package`, from the builds under test."""

import os
import shutil
from pathlib import Path

import pytest

from scripts.scratch import CHECKOUT, CommandError, Installation, Server
from scripts.scratch.commands import run

pytestmark = pytest.mark.skipif(
    not (shutil.which("dpkg-shlibdeps") and shutil.which("cargo")),
    reason="needs dpkg-dev and cargo",
)


def make(target, folder):
    environment = {**os.environ, "DPKG_DEB_COMPRESSOR_TYPE": "none"}
    run("make", "-C", CHECKOUT, target, f"PACKAGE_DIR={folder}", env=environment)


def is_debians(installation):
    return installation.pkglibdir == Path(f"/usr/lib/postgresql/{installation.major}/lib")


def unpack(package, root):
    """Returns what it depends on, and its files apart from the documents."""
    run("dpkg-deb", "--extract", package, root)
    files = {f"/{path.relative_to(root)}" for path in root.rglob("*") if not path.is_dir()}
    needs = {need.split()[0] for need in run("dpkg-deb", "--field", package, "Depends").split(",")}
    return needs, {file for file in files if not file.startswith("/usr/share/doc/")}


def test_the_packages_work_together(tmp_path, walfeed_command):
    real = Installation.find()
    if not is_debians(real):
        pytest.skip("needs Debian's PostgreSQL")
    make("package", tmp_path)
    [plugin] = tmp_path.glob(f"postgresql-{real.major}-walfeed_*.deb")
    [command] = tmp_path.glob("walfeed_*.deb")

    needs, files = unpack(command, tmp_path / "command")
    assert {"libc6", "libpq5", "libssl3", "passwd"} <= needs
    assert {file for file in files if not file.startswith("/usr/share/man/man1/walfeed")} == {
        "/usr/bin/walfeed",
        "/usr/lib/systemd/system/walfeed@.service",
        "/usr/share/bash-completion/completions/walfeed",
        "/usr/share/fish/vendor_completions.d/walfeed.fish",
        "/usr/share/walfeed/alerts.yml",
        "/usr/share/walfeed/example.toml",
        "/usr/share/zsh/vendor-completions/_walfeed",
    }
    assert not any(need.startswith("postgresql") for need in needs)
    notices = (tmp_path / "command/usr/share/doc/walfeed/copyright").read_text()
    assert "\nclap v" in notices and "Permission is hereby granted" in notices
    assert "librdkafka - Apache Kafka C driver library" in notices

    needs, files = unpack(plugin, tmp_path / "plugin")
    assert {"libc6", f"postgresql-{real.major}"} <= needs
    own = (f"{real.pkglibdir}/walfeed", f"{real.sharedir}/extension/walfeed")
    assert all(file.startswith(own) for file in files), "another package could have these"
    libraries = Path(f"{tmp_path}/plugin{real.pkglibdir}")
    assert (libraries / "walfeed_wal2json.so").samefile(libraries / "walfeed.so")

    with Server(library=libraries / "walfeed.so") as server:
        extensions = server.installation.sharedir / "extension"
        for file in extensions.glob("walfeed*"):
            shutil.copy(f"{tmp_path}/plugin{real.sharedir}/extension/{file.name}", file)
        server.psql("CREATE EXTENSION walfeed; CREATE TABLE t AS SELECT 7 AS a")
        tail = ("tail", "-S", "s", "--snapshot", "--until-caught-up", "-d", server.dsn())
        assert '{"a":7}' in run(tmp_path / "command/usr/bin/walfeed", *tail)


def test_another_layout_is_refused(tmp_path, walfeed_command):
    if is_debians(Installation.find()):
        pytest.skip("needs a PostgreSQL that is not Debian's")
    with pytest.raises(CommandError, match="not from a Debian package"):
        make("package-plugin", tmp_path)
    assert list(tmp_path.iterdir()) == []
