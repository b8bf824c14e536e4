"""WAL that waits for the archiver, which no slot shows."""

import json

import pytest

from scripts.scratch import Server
from support import wait_until


@pytest.fixture(scope="module")
def server():
    with Server(settings={"archive_mode": "on", "archive_command": "true"}) as server:
        yield server


@pytest.mark.parametrize("command", ["false", "", "no-such-archiver"])
def test_an_archiver_that_gets_nowhere(db, health, alter_system, run_walfeed, command):
    def is_healthy():
        return not health.findings(max_idle="0")

    db.drop_slot(db.slot)
    wait_until(is_healthy, "all is archived")
    alter_system(f"archive_command = '{command}'")
    # The archiver may have had the file before it had the setting.
    wait_until(lambda: health.fill_segments(1) or not is_healthy(), "a file waits")
    health.fill_segments(1)
    assert health.findings(max_lag=None) == []
    finding = health.only("archiver_behind", max_idle="0")
    assert (finding.slot_name, finding.severity) == (None, "warning")
    done = run_walfeed(db.server, "doctor", "--watch=0", "--max-idle=0")
    assert done.returncode == 1 and "archiver_behind (server)" in done.stdout

    if command == "false":
        [finding] = wait_until(lambda: health.findings(max_lag="1MB"), "a failure is counted")
        assert "failed" in finding.finding

    alter_system("archive_command = 'true'")
    health.fill_segments(1)  # It wakes an archiver that has given up for a minute.
    wait_until(is_healthy, "all is archived")


def test_a_role_that_may_not_look(db, plain_role, run_walfeed):
    db.drop_slot(db.slot)
    done = run_walfeed(db.server, "doctor", "--watch=0", "--json", "-d", f"user={plain_role}")
    assert json.loads(done.stdout)["unchecked"] == ["archiver_behind"]
