import pytest

from plugin.sweep.scale import DISCARD_CACHES

pytest.register_assert_rewrite("plugin.early_drop.comparing")


@pytest.fixture
def db(db):
    """With the least memory that the server allows, some 500 narrow rows spill."""
    db.run(f"ALTER DATABASE {db.name} SET logical_decoding_work_mem = '64kB'")
    # The test's own time limit cannot end a wait inside the driver.
    db.run(f"ALTER DATABASE {db.name} SET lock_timeout = '60s'", "SET lock_timeout = '60s'")
    return db


@pytest.fixture
def reader(reader):
    if DISCARD_CACHES != "0":
        reader.settings["debug_discard_caches"] = DISCARD_CACHES
    return reader
