"""Fixtures for incremental loads. A test that takes `copy` runs for each destination."""

import pytest

from command.apply.applying import prepare_source
from command.loads.copies import MASK_KEY, SINKS, Copy
from support.kafka_cluster import Cluster


@pytest.fixture
def make_copy(request, walfeed_command, tmp_path):
    made = []

    def make(sink, source, target=None):
        if sink == "apply" and not target:
            target = request.getfixturevalue("make_db")()
        kafka = Cluster(request.getfixturevalue("kafka").brokers) if sink == "kafka" else None
        folder = tmp_path / f"{sink}-{len(made)}"
        made.append(Copy(walfeed_command, sink, source, target, kafka, folder))
        return made[-1]

    request.getfixturevalue("make_db")  # So that its databases outlast the commands.
    yield make
    for copy in made:
        copy.close()


@pytest.fixture
def source(db):
    key = db.server.folder / "loads.key"
    key.write_bytes(MASK_KEY)
    key.chmod(0o644)
    db.run(f"ALTER DATABASE {db.name} SET walfeed.mask_key_file = '{key}'")
    return prepare_source(db)


@pytest.fixture(params=SINKS)
def copy(request, source, make_copy):
    return make_copy(request.param, source)


@pytest.fixture
def file(source, make_copy):
    return make_copy("file", source)


@pytest.fixture
def stdout(source, make_copy):
    return make_copy("stdout", source)


@pytest.fixture
def applied(source, make_copy):
    return make_copy("apply", source)
