"""One way to run the command and see what it delivered, whatever the sink."""

import json

from support.runner import Runner
from support.tailing import ids, read_files

SINKS = ["stdout", "file", "kafka", "apply"]


class Pipeline(Runner):
    """The command with one sink, delivering the table `t` of the database `postgres`."""

    def __init__(self, program, sink, dsn, folder, kafka, target):
        super().__init__(sink, folder)
        self.program, self.slot, self.dsn = program, sink, dsn
        self.kafka, self.target = kafka, target
        self.target_dsn = target and target.dsn()
        self.flags = []

    def command(self, *arguments):
        words = {
            "stdout": ["tail"],
            "file": ["tail", "--file", self.path],
            "kafka": ["tail", *(self.kafka.flags if self.kafka else ())],
            "apply": ["apply", "--target", self.target_dsn],
        }
        arguments = [*self.flags, *arguments]
        return [self.program, *words[self.sink], "-d", self.dsn, "-S", self.slot, *arguments]

    def kill(self):
        if self.running:
            self.running.kill()

    def wait_for_message(self, *words):
        def has_logged():
            lines = self.running.stderr().splitlines()
            return any(all(word in line for word in words) for line in lines)

        self.running.wait_until(has_logged, f"{self.sink} says {words}")

    def wait_until_confirmed(self, server):
        """Waits until the slot on this server has confirmed all WAL that is written so far."""
        end = server.psql(
            """SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                           ELSE pg_current_wal_flush_lsn() END"""
        )
        # A new slot is past that position before its stream has begun.
        passed = f"""SELECT 1 FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
                     WHERE slot_name = '{self.slot}' AND confirmed_flush_lsn >= '{end}'
                     AND state <> 'startup'"""
        self.running.wait_until(lambda: server.psql(passed), f"{self.sink} has caught up")

    def delivered(self):
        """The sorted ids. Repeats count, except where delivery is at least once."""
        if self.sink == "apply":
            return list(map(int, self.target.psql("SELECT id FROM t ORDER BY id").split()))
        if self.sink == "file":
            return sorted(ids(read_files(self.path)))
        if self.sink == "kafka":
            return sorted({*ids(record.value for record in self.kafka.read("public.t"))})
        return sorted({*ids(map(json.loads, self.path.read_text().splitlines()))})

    def assert_has_all_of(self, server):
        expected = list(map(int, server.psql("SELECT id FROM t ORDER BY id").split()))
        assert self.delivered() == expected, self.sink


def unconfirmed_ids(server, slot):
    """The rows of `t` that the server would send again."""
    rows = server.psql(
        f"""SELECT data::json #> '{{new,id}}'
            FROM pg_logical_slot_peek_changes('{slot}', NULL, NULL, 'tables', 't (id)')"""
    )
    return list(map(int, rows.split()))
