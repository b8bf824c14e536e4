"""Each program in examples/ is killed at random under writes. Its output must give the table."""

import json
import random
import subprocess
from contextlib import ExitStack

import pytest

from docs.programs import EXAMPLES, edited, go, granted, java, node, python
from docs.writers import SEED, TABLE, replay, table, writing
from support import wait_until
from support.schema import check_event
from support.tailing import Running

KILLS = 5
# The least that Linux allows. A consumer whose output is not read soon waits inside `store`.
PIPE_BYTES = 4096


@pytest.fixture(scope="module")
def server(loopback_server):
    return loopback_server


def stored(printed):
    """The events of the whole lines. A line is one event or a list of them."""
    lines = map(json.loads, printed.split(b"\n")[:-1])
    return [check_event(e) for line in lines for e in (line if isinstance(line, list) else [line])]


def run_until_killed(db, command, folder, writers, chance, must_confirm):
    confirmed, printed, lines = db.confirmed_lsn(), b"", chance.randint(1, 30)
    running = Running(command, folder / "stderr", stdout=subprocess.PIPE, pipesize=PIPE_BYTES)
    with running.process.stdout as output:
        try:
            while lines > 0 or (must_confirm and db.confirmed_lsn() == confirmed):
                line = output.readline()
                assert line, running.stderr()
                printed, lines = printed + line, lines - 1
            writers.wait_for(chance.randrange(30))
            assert running.process.poll() is None, running.stderr()
        finally:
            running.kill()
        printed += output.read()
    # A call through SQL that is on its way can take the slot after the kill.
    others = "SELECT FROM pg_stat_activity WHERE datname = %s AND usename <> current_user"
    wait_until(lambda: not db.rows(others, db.name), "its session has ended")
    db.wait_for_release()
    return stored(printed)


def copy_under_kills(db, command, folder):
    command, chance, events = [*command, db.slot], random.Random(SEED), []
    with ExitStack() as stack:
        with writing(db) as writers:
            for number in range(KILLS):
                writers.wait_for(60)
                # Some confirm only once a second, and most kills would come before that.
                must_confirm = number % 2 == 1
                events += run_until_killed(db, command, folder, writers, chance, must_confirm)
            # The last run meets writes too, or a reader that starts with a load would need no more.
            output = stack.enter_context((folder / "output").open("wb"))
            running = Running(command, folder / "stderr", stdout=output)
            stack.callback(running.kill)
            running.wait_until(lambda: (folder / "output").stat().st_size, "it has started")
            writers.wait_for(30)
        running.wait_until_confirmed(db)
    return replay(events + stored((folder / "output").read_bytes()))


@pytest.mark.parametrize("language", [python, java, node, go])
def test_a_consumer_loses_nothing(db, tmp_path, language):
    db.run(TABLE)
    assert copy_under_kills(db, language(db), tmp_path) == table(db)


@pytest.mark.parametrize("script", ["polling_consumer.py", "granted_reader.py"])
def test_a_granted_reader_loses_nothing(db, tmp_path, plain_role, script):
    db.run(TABLE)
    command = granted(db, plain_role, EXAMPLES / script)
    assert copy_under_kills(db, command, tmp_path) == table(db)


def test_one_that_confirms_a_transaction_early_is_caught(db, tmp_path):
    db.run(TABLE)
    confirm = "message.cursor.send_feedback(flush_lsn=message.data_start, force=True)"
    script = edited("consumer.py", tmp_path, {"store(pending)": f"{confirm}; store(pending)"})
    copy = copy_under_kills(db, python(db, script), tmp_path)
    assert table(db).keys() - copy.keys()
