import shutil
from pathlib import Path

import pytest

from plugin.wal2json.twins import Twins
from scripts.scratch.commands import run


@pytest.fixture(scope="session")
def real_wal2json(server):
    """Puts wal2json 2.6 in the server's private installation, in place of any other version."""
    if not shutil.which("apt-get"):
        pytest.skip("the source of wal2json comes from apt")
    built = run(Path(__file__).with_name("build-wal2json.sh")).strip()
    installed = server.installation.pkglibdir / "wal2json.so"
    installed.unlink(missing_ok=True)  # It is a link into the real installation.
    shutil.copyfile(built, installed)
    installed.chmod(0o755)


@pytest.fixture
def twins(real_wal2json, reader):
    return Twins(reader)


@pytest.fixture
def drop_in(db, reader):
    """Reads a walfeed_wal2json slot, through each interface."""
    return type(reader)(db, db.create_slot(f"{db.name}_ours", "walfeed_wal2json"))
