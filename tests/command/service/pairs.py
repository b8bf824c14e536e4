"""Two instances on one slot, and a source that is written to meanwhile."""

import itertools
import threading
from contextlib import closing, suppress

import psycopg2

from support import Connection
from support.tailing import ids, insert, read_files


class Pair:
    def __init__(self, name, pipeline, serve):
        self.name, self.pipeline, self._serve = name, pipeline, serve
        self.instances = []

    def start(self, *arguments, dsn):
        self.pipeline.dsn = dsn
        self.instances.append(self._serve(self.pipeline.command("--standby", *arguments)))
        return self.instances[-1]

    def settle(self):
        """Waits until one instance delivers and the other stands by, and returns them so."""

        def roles():
            for instance in self.instances:
                assert instance.process.poll() is None, f"{self.name}: {instance.stderr()}"
            by_health = {instance.health(): instance for instance in self.instances}
            active = by_health.get((200, "streaming")) or by_health.get((200, "loading"))
            standby = by_health.get((200, "standing by"))
            return active and standby and (active, standby)

        return self.instances[0].poll(roles, f"{self.name} has one instance in each role")

    def kill(self, instance):
        instance.kill()
        self.instances.remove(instance)

    def has_confirmed(self, connection, lsn):
        for instance in self.instances:
            assert instance.process.poll() is None, f"{self.name}: {instance.stderr()}"
        passed = (
            "SELECT FROM pg_replication_slots WHERE slot_name = %s AND confirmed_flush_lsn >= %s"
        )
        return bool(connection.rows(passed, self.pipeline.slot, lsn))

    def events(self):
        """Where each is promised once, and else None."""
        if self.name == "file":
            return read_files(self.pipeline.path)
        if self.name == "once":
            return [record.value for record in self.pipeline.kafka.read("public.t")]
        return None

    def delivered(self):
        """The sorted ids. Repeats count, except where delivery is at least once."""
        events = self.events()
        return self.pipeline.delivered() if events is None else sorted(ids(events))


class Writer:
    """Commits one row after another, through restarts of the server."""

    def __init__(self, server, first):
        self._dsn, self._ids = server.dsn(), itertools.count(first)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._write)
        self._thread.start()

    def close(self):
        self._stopped.set()
        self._thread.join()

    def _write(self):
        while not self._stopped.wait(0.05):
            with suppress(psycopg2.DatabaseError), closing(Connection(self._dsn)) as connection:
                while not self._stopped.wait(0.02):
                    connection.run(insert(next(self._ids)))
