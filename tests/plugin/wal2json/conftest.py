import pytest

from plugin.wal2json.twins import Twins


@pytest.fixture
def twins(real_wal2json, reader):
    return Twins(reader)


@pytest.fixture
def drop_in(db, reader):
    """Reads a walfeed_wal2json slot, through each interface."""
    return type(reader)(db, db.create_slot(f"{db.name}_ours", "walfeed_wal2json"))
