"""Kafka for tests: librdkafka's built-in cluster, or the brokers in $WALFEED_TEST_KAFKA.

Real brokers must create topics on demand. Tests that inject errors are skipped on them.
"""

import ctypes
import json
import os
import subprocess
import uuid
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from support.waiting import PATIENCE_SECONDS

# From the Kafka protocol.
NOT_LEADER, TIMED_OUT, TOO_LARGE, NOT_ENOUGH_REPLICAS, NOT_AUTHORIZED = 6, 7, 10, 19, 29
_PRODUCE_REQUEST = 0
_BROKERS = (1, 2, 3)


@dataclass(frozen=True)
class Record:
    partition: int
    key: object
    value: dict


class Cluster:
    def __init__(self, brokers):
        self.brokers = brokers
        self._prefix = f"walfeed-test-{uuid.uuid4().hex[:8]}"

    @property
    def flags(self):
        """For `walfeed tail`: these brokers, and topics that belong to this test."""
        return (
            f"--kafka={self.brokers}",
            f"--topic={self._prefix}.{{schema}}.{{table}}",
            f"--message-topic={self._prefix}.{{prefix}}",
        )

    def read(self, topic, is_whole_name=False):
        """The topic's records, in order within each partition."""
        name = topic if is_whole_name else f"{self._prefix}.{topic}"
        lines = self._kcat("-C", "-t", name, "-e", "-q", "-J", "-X", "fetch.wait.max.ms=10")
        return [
            Record(
                each["partition"], json.loads(each["key"] or "null"), json.loads(each["payload"])
            )
            for each in map(json.loads, lines.splitlines())
        ]

    def partitions(self, topic):
        [found] = json.loads(self._kcat("-L", "-J", "-t", f"{self._prefix}.{topic}"))["topics"]
        return sorted(each["partition"] for each in found["partitions"])

    def require_mock(self):
        pytest.skip("needs the built-in cluster")

    def _kcat(self, *arguments):
        command = ["kcat", "-b", self.brokers, *arguments]
        return subprocess.check_output(command, timeout=PATIENCE_SECONDS)


class MockCluster(Cluster):
    """It runs on a thread of this process, and keeps the last 5 MB of each partition."""

    def __init__(self):
        self._library = ctypes.CDLL("librdkafka.so.1")
        settings = self._call("conf_new")
        self._call("conf_set", settings, b"log_level", b"0", None, ctypes.c_size_t(0))
        self._client = self._call("new", 0, settings, None, ctypes.c_size_t(0))
        self._cluster = self._call("mock_cluster_new", self._client, len(_BROKERS))
        brokers = self._call("mock_cluster_bootstraps", self._cluster)
        super().__init__(ctypes.string_at(brokers).decode())

    def require_mock(self):
        return self

    def create_topic(self, topic, partitions, leader=None):
        name = f"{self._prefix}.{topic}".encode()
        self._call("mock_topic_create", self._cluster, name, partitions, len(_BROKERS))
        for partition in range(partitions) if leader else ():
            self._call("mock_partition_set_leader", self._cluster, name, partition, leader)

    def fail_next_requests(self, *codes):
        count, errors = ctypes.c_size_t(len(codes)), (ctypes.c_int * len(codes))(*codes)
        self._call("mock_push_request_errors_array", self._cluster, _PRODUCE_REQUEST, count, errors)

    def stop(self, brokers=_BROKERS):
        for broker in brokers:
            self._call("mock_broker_set_down", self._cluster, broker)

    def start(self):
        for broker in _BROKERS:
            self._call("mock_broker_set_up", self._cluster, broker)

    def close(self):
        self._call("mock_cluster_destroy", self._cluster)
        self._call("destroy", self._client)

    def _call(self, name, *arguments):
        function = getattr(self._library, f"rd_kafka_{name}")
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))


@contextmanager
def open_cluster():
    if brokers := os.environ.get("WALFEED_TEST_KAFKA"):
        yield Cluster(brokers)
        return
    cluster = MockCluster()
    try:
        yield cluster
    finally:
        cluster.close()
