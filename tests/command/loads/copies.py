"""One way to run the command and to see the tables that it has delivered, whatever the sink."""

import hashlib
import hmac
import json
from contextlib import suppress

from command.apply.applying import forget_origins
from command.kafka.consumer import by_partition
from command.loads.consumer import Consumer
from support.runner import Runner
from support.tailing import read_files

SINKS = ["stdout", "file", "apply", "kafka"]
MASK_KEY = b"thirty-two bytes that are secret"
INCREMENTAL = "--snapshot=incremental"

# 2.6 kB, which `STORAGE EXTERNAL` keeps out of line.
LARGE = "repeat(md5(random()::text), 80)"


def table_of(count, name="t", key="int PRIMARY KEY"):
    """SQL for a table with this many rows, each with a large value."""
    return f"""CREATE TABLE {name} (id {key}, n int DEFAULT 0, body text);
               ALTER TABLE {name} ALTER body SET STORAGE EXTERNAL;
               INSERT INTO {name} SELECT 10 * i, 0, {LARGE} FROM generate_series(1, {count}) i"""


def hashed(text):
    return hmac.new(MASK_KEY, text.encode(), hashlib.sha256).hexdigest()


def select(db, query):
    """The rows, with each value in its text form."""
    texts = "(SELECT json_object_agg(key, value) FROM json_each_text(to_json(q)))"
    return db.column(f"SELECT {texts} FROM ({query}) q")


class Copy(Runner):
    def __init__(self, program, sink, source, target, kafka, folder):
        super().__init__(sink, folder)
        self.source, self.target, self.kafka = source, target, kafka
        self.slot = f"{source.name}_{folder.name.replace('-', '_')}"
        self.state = folder / "events.jsonl.state"
        self.dsn, self.target_dsn = source.dsn, target and target.dsn
        # What each run is given. A test may change them between runs.
        self.flags, self.options = [INCREMENTAL], {"ddl": "on", "strict": "off"}
        self._program = program

    def command(self, *arguments):
        words = {
            "stdout": ["tail", "--state", self.state],
            "file": ["tail", "--file", self.path],
            "apply": ["apply", "--target", self.target_dsn],
            "kafka": ["tail", *self._kafka_flags()],
        }[self.sink]
        options = {"values": "text", "relations": "on", **self.options}
        words += [f"--option={name}={value}" for name, value in options.items() if value]
        words += ["-d", self.dsn, "-S", self.slot, *self.flags, *arguments]
        return [self._program, *map(str, words)]

    def _kafka_flags(self):
        return (*self.kafka.flags, "--state-topic", self.kafka.name("state")) if self.kafka else ()

    def stored_text(self):
        """All that the destination holds about the progress of its loads."""
        if self.target:
            return json.dumps(self.target.column("SELECT progress FROM walfeed_apply.loads"))
        if self.kafka:
            stored = [(each.key, each.value) for each in self.kafka.read("state")]
            return json.dumps(stored + self.events())
        return self.state.read_text() + self.path.read_text()

    def kill(self):
        assert self.running.process.poll() is None, self.running.stderr()
        self.running.kill()

    def load_one_chunk(self, rows, *arguments):
        """Leaves a load after its first chunk. The rate allows the next only a second later."""
        self.start("--chunk-rows", rows, "--load-rate", rows, *arguments)
        self.running.wait_until(lambda: self.scanned() > 0, "a chunk is stored")
        self.running.stop()
        assert self.scanned() > 0, "the load has ended"

    def scanned(self):
        """How many rows the loads that are under way have stored as read."""
        if self.target:
            if not self.target.value("SELECT to_regclass('walfeed_apply.loads')"):
                return 0
            entries = self.target.column("SELECT progress FROM walfeed_apply.loads")
        elif self.kafka:
            last = {each.raw_key: each.value or {} for each in self.kafka.read("state")}
            entries = [entry for key, entry in last.items() if b'"loads"' in key]
        else:
            lines = self.state.read_text().split("\n")[:-1] if self.state.exists() else []
            changes = (change for line in lines for change in json.loads(line).get("loads", []))
            entries = {name["table"]: entry or {} for name, entry in changes}.values()
        return sum(each.get("load", {}).get("progress", {}).get("scanned", 0) for each in entries)

    def events(self):
        if self.kafka:
            topics = self.kafka.read_all([each for each in self.kafka.topics() if each != "state"])
            records = sorted(sum(topics.values(), []), key=lambda record: record.timestamp)
            return [each.value for each in records if "key" in each.value or each.partition == 0]
        if self.sink == "file" and not (self.running and self.running.process.poll() is None):
            return read_files(self.path)
        events = []
        for line in self.path.read_text().split("\n") if self.path.exists() else []:
            with suppress(ValueError):  # A kill can tear a line, and one may be half written.
                events.append(json.loads(line))
        return events

    def loads(self):
        """The table and the reason of each `load_begin`."""
        begins = (event for event in self.events() if event["op"] == "load_begin")
        return [(event["table"], event["reason"]) for event in begins]

    def rows(self, table):
        if self.target:
            exists = self.target.value("SELECT to_regclass(%s)", table)
            return select(self.target, f"TABLE {table}") if exists else []
        with suppress(KeyError):
            if self.kafka:
                partitions = by_partition(self.kafka.read(f"public.{table}"))
                return [row for events in partitions for row in Consumer(events).rows(table)]
            return Consumer(self.events()).rows(table)
        return []

    def assert_equal(self, table, query=None, hashing=None):
        expected = select(self.source, query or f"SELECT * FROM ONLY {table}")
        if hashing:
            expected = [row | {hashing: hashed(row[hashing])} for row in expected]
        found, wanted = (
            sorted(json.dumps(row, sort_keys=True) for row in rows)
            for rows in (self.rows(table), expected)
        )
        extra, missing = set(found) - set(wanted), set(wanted) - set(found)
        shown = [[row[:40] + row[-90:] for row in sorted(rows)[:5]] for rows in (extra, missing)]
        is_equal = found == wanted
        assert is_equal, f"{self.sink}, {table}: extra {shown[0]}, missing {shown[1]}"

    def close(self):
        if self.running:
            self.running.kill()
        if self.target:
            forget_origins(self.target.server, self.slot)
