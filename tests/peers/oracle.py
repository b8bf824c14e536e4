"""Runs Debezium and walfeed over the same changes, and compares their topics."""

import json
from itertools import zip_longest

import pytest

from scripts.peers import JSON_CONVERTER, debezium_source
from support import wait_until

# What docs/guides/debezium.md lists as different.
CLOCKS = ["ts_ms", "ts_us", "ts_ns"]
OWN_FIELDS = ["version", "sequence", "origin_lsn"]
WITHOUT_A_ROW = ["lsn"]
IN_A_SNAPSHOT = [*CLOCKS, "lsn", "txId", "snapshot"]
OUTSIDE_A_TRANSACTION = CLOCKS

_CONVERTER_PROPERTIES = ["schemas.enable", "replace.null.with.default"]


class Oracle:
    """Both use one `topic.prefix`, which is in the records. walfeed's topics are renamed."""

    def __init__(self, db, tail, kafka, connect):
        self.db, self._tail, self._kafka, self._connect = db, tail, kafka, connect
        self._name = f"{db.name}_debezium"
        self.warnings = ""
        db.run("CREATE EXTENSION walfeed; CREATE TABLE done (id serial PRIMARY KEY)")
        db.drop_slot(db.slot)

    def start(self, properties=None, options=()):
        """Both take their snapshot."""
        properties = {"topic.prefix": self._kafka.prefix, **(properties or {})}
        config = debezium_source(self.db.server.port, self.db.name, self._name) | properties
        for side in ("key", "value"):
            config[f"{side}.converter"] = JSON_CONVERTER
            config[f"{side}.converter.schemas.enable"] = "false"
            for name in _CONVERTER_PROPERTIES & properties.keys():
                config[f"{side}.converter.{name}"] = properties[name]
        config |= {"poll.interval.ms": 20, "snapshot.max.threads": 1}
        config |= {"topic.creation.default.partitions": 1}
        config |= {"topic.creation.default.replication.factor": 1}
        self._flags = [
            *(f"--kafka={self._kafka.brokers}", "--format=debezium", "--create-topics=1"),
            f"--topic={self._kafka.prefix}.ours.{{schema}}.{{table}}",
            f"--message-topic={self._kafka.prefix}.ours.message",
            *(f"--debezium={name}={value}" for name, value in properties.items()),
            *options,
        ]
        self._connect.add(self._name, config)
        self._run("--snapshot")
        streams = "SELECT FROM pg_replication_slots WHERE slot_name = %s AND active"
        self._wait_until(lambda: self.db.rows(streams, self._name), "Debezium streams")

    def catch_up(self):
        """Debezium reads today's catalogs for an old change, so it must not fall behind DDL."""
        number = self.db.value("INSERT INTO done DEFAULT VALUES RETURNING id")
        self.db.run(f"DELETE FROM done WHERE id = {number}")

        def has_it():
            keys = (each.key for each in self._kafka.read("public.done"))
            return {"id": number} in (key.get("payload", key) for key in keys)

        self._wait_until(has_it, "Debezium has caught up")

    def compare(self, partitioned=()):
        """Returns Debezium's records, by table. Its snapshot has a partition's rows once more
        under the partitioned table's name, and walfeed's does not."""
        # One request to the brokers may overtake another, but not by a whole round.
        self.catch_up()
        self.catch_up()
        self._run()
        topics = [each for each in self._kafka.topics() if each not in partitioned]
        theirs = [topic for topic in topics if not topic.startswith("ours.")]
        assert [f"ours.{topic}" for topic in theirs] == [
            each for each in topics if each not in theirs
        ]
        theirs.remove("public.done")
        records, differences = self._kafka.read_all(topics), []
        for topic in theirs:
            pairs = zip_longest(
                map(essence, records[topic]), map(essence, records[f"ours.{topic}"])
            )
            differences += [f"{topic}{text}" for pair in pairs for text in _differences(*pair)]
        if differences:
            pytest.fail("\n".join(list(dict.fromkeys(differences))[:60]))
        return {topic.removeprefix("public."): records[topic] for topic in theirs}

    def close(self):
        self._connect.remove(self._name)

    def _run(self, *arguments):
        result = self._tail.attempt(*self._flags, *arguments)
        assert result.returncode == 0, result.stderr
        self.warnings += result.stderr

    def _wait_until(self, condition, what):
        wait_until(lambda: self._connect.check(self._name) or condition(), what)


def essence(record):
    """What must be equal. A key is compared byte for byte, since that decides its partition."""
    value = record.value
    if payload := value and value.get("payload", value):
        source = payload["source"]
        own = {"r": IN_A_SNAPSHOT, "t": WITHOUT_A_ROW, "m": WITHOUT_A_ROW}.get(payload["op"], [])
        if payload["op"] == "m" and source["txId"] is None:
            own = OUTSIDE_A_TRANSACTION
        payload |= {name: "a clock" for name in CLOCKS if isinstance(payload.get(name), int)}
        source |= {name: "its own" for name in [*OWN_FIELDS, *own] if name in source}
    # Kafka Connect writes a header's decimals and control characters in a way of its own.
    headers = {
        name: {
            part: isinstance(each, int) and each
            for part, each in json.loads(text, strict=False).items()
        }
        for name, text in record.headers
        if "context" not in name
    }
    return {"key": record.raw_key, "value": value, "headers": headers}


def _differences(theirs, ours, path=""):
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for name in theirs | ours:
            yield from _differences(
                theirs.get(name, "ABSENT"), ours.get(name, "ABSENT"), f"{path}.{name}"
            )
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for index, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from _differences(*pair, f"{path}[{index}]")
    elif repr(theirs) != repr(ours):
        yield f"{path}: Debezium {theirs!r:.200}, walfeed {ours!r:.200}"
