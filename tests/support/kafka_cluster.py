"""Kafka for tests: real brokers, and librdkafka's built-in cluster for the errors that they
cannot be made to give."""

import ctypes
import json
import time
import uuid
from contextlib import closing, suppress
from dataclasses import dataclass

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from support.schema import check_if_native
from support.waiting import PATIENCE_SECONDS, wait_until

# From the Kafka protocol.
UNKNOWN_TOPIC, NOT_LEADER, TIMED_OUT, NOT_ENOUGH_REPLICAS, NOT_AUTHORIZED = 3, 6, 7, 19, 29
_PRODUCE_REQUEST = 0
_BROKERS = (1, 2, 3)

# The cleaner takes such a topic as soon as it has a new segment.
COMPACTED = {"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}


@dataclass(frozen=True)
class Record:
    partition: int
    raw_key: bytes | None
    raw_value: bytes | None
    headers: list
    timestamp: int

    @property
    def key(self):
        return json.loads(self.raw_key or "null")

    @property
    def value(self):
        return check_if_native(json.loads(self.raw_value or "null"))


class Cluster:
    """One test's view of some brokers. A topic's name gets the test's prefix, unless it starts
    with a slash."""

    def __init__(self, brokers):
        self.brokers = brokers
        self.prefix = f"test-{uuid.uuid4().hex[:8]}"
        self._client = {"bootstrap.servers": brokers, "log_level": 0}
        self.admin = AdminClient(self._client | {"allow.auto.create.topics": False})

    @property
    def flags(self):
        """For `walfeed tail`: these brokers, and topics that belong to this test."""
        return (*self.table_flags, f"--message-topic={self.prefix}.{{prefix}}")

    @property
    def table_flags(self):
        return f"--kafka={self.brokers}", f"--topic={self.prefix}.{{schema}}.{{table}}"

    @property
    def debezium_flags(self):
        prefix = f"--debezium=topic.prefix={self.prefix}"
        return f"--kafka={self.brokers}", "--format=debezium", prefix

    def name(self, topic):
        return topic[1:] if topic.startswith("/") else f"{self.prefix}.{topic}"

    def topics(self):
        """This test's, without the prefix."""
        names = self.admin.list_topics(timeout=PATIENCE_SECONDS).topics
        start = f"{self.prefix}."
        return sorted(name.removeprefix(start) for name in names if name.startswith(start))

    def create_topic(self, topic, partitions, **settings):
        texts = {name: str(value) for name, value in settings.items()}
        [made] = self.admin.create_topics(
            [NewTopic(self.name(topic), partitions, config=texts)]
        ).values()
        made.result()
        wait_until(lambda: self.partitions(topic), "the topic is there")

    def setting(self, topic, name):
        [found] = self.admin.describe_configs([ConfigResource("topic", self.name(topic))]).values()
        return found.result()[name].value

    def leaders(self, topic):
        """Each partition's, by its number. Empty if the topic does not exist."""
        found = self.admin.list_topics(timeout=PATIENCE_SECONDS).topics.get(self.name(topic))
        return {number: each.leader for number, each in (found.partitions if found else {}).items()}

    def partitions(self, topic):
        return sorted(self.leaders(topic))

    def read(self, topic, isolation="read_committed"):
        """The topic's records, in order within each partition."""
        return self.read_all([topic], isolation)[topic]

    def _list_topics(self):
        """None if the client has asked a broker that is stopped."""
        with suppress(KafkaException):
            return self.admin.list_topics(timeout=2)

    def read_all(self, topics, isolation="read_committed"):
        known = wait_until(self._list_topics, "a broker lists the topics").topics
        records = {self.name(topic): [] for topic in topics}
        unread = {
            (name, each) for name in records if name in known for each in known[name].partitions
        }
        settings = {
            "group.id": "test",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 5,
            "fetch.error.backoff.ms": 20,
            "isolation.level": isolation,
        }
        with closing(Consumer(self._client | settings)) as consumer:
            consumer.assign([TopicPartition(*each, OFFSET_BEGINNING) for each in unread])
            deadline = time.monotonic() + PATIENCE_SECONDS
            while unread:
                assert time.monotonic() < deadline, f"could not read {unread}"
                if (got := consumer.poll(1)) is None:
                    continue
                if not got.error():
                    record = Record(
                        got.partition(),
                        got.key(),
                        got.value(),
                        got.headers() or [],
                        got.timestamp()[1],
                    )
                    records[got.topic()].append(record)
                elif got.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard((got.topic(), got.partition()))
        return {topic: records[self.name(topic)] for topic in topics}

    def read_compacted(self, topic):
        """Waits until the broker has left one record for each key, and returns those."""
        producer = Producer(self._client)

        def cleaned():
            # The cleaner leaves the newest segment alone, and only a record starts another.
            time.sleep(0.15)
            for partition in self.partitions(topic):
                producer.produce(self.name(topic), b"", b"filler", partition=partition)
            producer.flush()
            records = [each for each in self.read(topic) if each.raw_key != b"filler"]
            return (
                len({(each.partition, each.raw_key) for each in records}) == len(records)
                and records
            )

        return wait_until(cleaned, "the topic is compacted")

    def delete_topics(self, topics):
        for deleted in self.admin.delete_topics([self.name(each) for each in topics]).values():
            deleted.result()
        names = {self.name(each) for each in topics}
        wait_until(lambda: not names & self.admin.list_topics().topics.keys(), "they are gone")

    def close(self):
        """Deletes every topic: a worker's brokers serve one test at a time."""
        names = self.admin.list_topics(timeout=PATIENCE_SECONDS).topics
        if topics := [f"/{name}" for name in names if not name.startswith("__")]:
            self.delete_topics(topics)


class MockCluster(Cluster):
    """It runs on a thread of this process, and keeps the last 5 MB of each partition."""

    def __init__(self):
        self._library = ctypes.CDLL("librdkafka.so.1")
        settings = self._call("conf_new")
        self._call("conf_set", settings, b"log_level", b"0", None, ctypes.c_size_t(0))
        self._owner = self._call("new", 0, settings, None, ctypes.c_size_t(0))
        self._cluster = self._call("mock_cluster_new", self._owner, len(_BROKERS))
        brokers = self._call("mock_cluster_bootstraps", self._cluster)
        super().__init__(ctypes.string_at(brokers).decode())

    def create_topic(self, topic, partitions, leader=None):
        name = self.name(topic).encode()
        self._call("mock_topic_create", self._cluster, name, partitions, len(_BROKERS))
        for partition in range(partitions) if leader else ():
            self._call("mock_partition_set_leader", self._cluster, name, partition, leader)

    def fail_next_requests(self, *codes):
        count, errors = ctypes.c_size_t(len(codes)), (ctypes.c_int * len(codes))(*codes)
        self._call("mock_push_request_errors_array", self._cluster, _PRODUCE_REQUEST, count, errors)

    def fail_metadata(self, topic, code):
        """Until it is called with 0."""
        self._call("mock_topic_set_error", self._cluster, self.name(topic).encode(), code)

    def stop(self, brokers=_BROKERS):
        for broker in brokers:
            self._call("mock_broker_set_down", self._cluster, broker)

    def start(self):
        for broker in _BROKERS:
            self._call("mock_broker_set_up", self._cluster, broker)

    def close(self):
        self._call("mock_cluster_destroy", self._cluster)
        self._call("destroy", self._owner)

    def _call(self, name, *arguments):
        function = getattr(self._library, f"rd_kafka_{name}")
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))
