"""The command as a service. It shares the fixtures for servers that a test may break."""

import itertools

import pytest

pytest.register_assert_rewrite("command.service.instance", "command.service.pairs")

from command.apply.applying import forget_origins  # noqa: E402
from command.resilience.conftest import (  # noqa: E402, F401
    connect,
    make_pipeline,
    make_proxy,
    make_server,
    source,
    stack,
    target,
)
from command.service.instance import Instance  # noqa: E402


@pytest.fixture
def serve(stack, tmp_path):  # noqa: F811
    """Starts a command line with `--listen`, and kills it when the test ends."""
    numbers = itertools.count()

    def start(command, **options):
        instance = Instance(command, tmp_path / f"instance-{next(numbers)}.log", **options)
        stack.callback(instance.kill)
        return instance

    return start


@pytest.fixture
def copy(db, make_db):
    """A target on the same server, for the slot of `db` or one with `_new` after its name."""
    yield make_db(has_slot=False)
    forget_origins(db.server, f"{db.slot}(_new)?")
