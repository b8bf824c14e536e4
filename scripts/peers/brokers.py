"""Apache Kafka in KRaft mode, where each broker is also a controller."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from scripts.scratch import commands

from .java import HOST, QUICK_START, Program, class_path, free_port, write_properties

_CLUSTER_ID = "d2FsZmVlZC1zY3JhdGNoLQ"


class Brokers:
    """Use it in a `with` block. `address` is the bootstrap list of the listener without security.

    Each of `listeners` is a security protocol, such as SASL_SSL, that gets a port of its own.
    """

    def __init__(
        self,
        count: int = 1,
        settings: Mapping[str, object] | None = None,
        listeners: Sequence[str] = (),
        java_flags: Sequence[str] = QUICK_START,
    ) -> None:
        self.ids = range(1, count + 1)
        self._settings, self._java_flags = dict(settings or {}), java_flags
        names = ["CONTROLLER", "PLAINTEXT", *listeners]
        self._ports = {name: {node: free_port() for node in self.ids} for name in names}
        self._running: dict[int, Program] = {}
        self.address = self.address_of("PLAINTEXT")

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="walfeed-kafka-"))
        self.admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})
        try:
            for node in self.ids:
                self._format(node)
            self.start(*self.ids)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in list(self._running):
            self.kill(node)
        del self.admin
        shutil.rmtree(self.folder, ignore_errors=True)

    def address_of(self, listener: str) -> str:
        return ",".join(f"{HOST}:{port}" for port in self._ports[listener].values())

    def start(self, *nodes: int) -> None:
        """Start brokers that are not running, and wait until the cluster lists them."""
        for node in nodes:
            words: list[str | Path] = ["kafka.Kafka", self.folder / f"{node}.properties"]
            self._running[node] = Program(words, self.folder / f"{node}.log", self._java_flags)
        for node in nodes:
            self._running[node].wait_until(self._lists_all, "the broker is up")

    def kill(self, node: int) -> None:
        self._running.pop(node).kill()

    def are_in_sync(self) -> bool:
        """Whether every replica has caught up, so that another broker may go."""
        topics = self.admin.list_topics(timeout=30).topics.values()
        partitions = (each for topic in topics for each in topic.partitions.values())
        return all(len(each.isrs) == len(each.replicas) for each in partitions)

    def _lists_all(self) -> bool:
        with suppress(KafkaException):
            return self._running.keys() <= self.admin.list_topics(timeout=1).brokers.keys()
        return False

    def _format(self, node: int) -> None:
        copies = len(self.ids)
        listeners = [f"{name}://{HOST}:{ports[node]}" for name, ports in self._ports.items()]
        voters = [f"{each}@{HOST}:{port}" for each, port in self._ports["CONTROLLER"].items()]
        protocols = [f"{name}:{name.replace('CONTROLLER', 'PLAINTEXT')}" for name in self._ports]
        properties = {
            "process.roles": "broker,controller",
            "node.id": node,
            "log.dirs": self.folder / str(node),
            "listeners": ",".join(listeners),
            "listener.security.protocol.map": ",".join(protocols),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
            "default.replication.factor": copies,
            "min.insync.replicas": copies // 2 + 1,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": copies,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": copies // 2 + 1,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 16 << 20,
            "log.index.size.max.bytes": 1 << 20,
        }
        path = write_properties(self.folder / f"{node}.properties", properties | self._settings)
        tool = ["java", *QUICK_START, "-cp", class_path("kafka"), "kafka.tools.StorageTool"]
        commands.run(*tool, "format", "--cluster-id", _CLUSTER_ID, "--config", path)
