import pytest


@pytest.fixture(autouse=True)
def _small_decoding_memory(db):
    """With the least that the server allows, some 500 narrow rows make a large transaction."""
    db.run(f"ALTER DATABASE {db.name} SET logical_decoding_work_mem = '64kB'")
    # The test's own time limit cannot end a wait inside the driver.
    db.run(f"ALTER DATABASE {db.name} SET lock_timeout = '60s'", "SET lock_timeout = '60s'")
