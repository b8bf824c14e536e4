"""What has arrived in Kafka, and when."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from confluent_kafka import OFFSET_END, Consumer, KafkaException, Message, TopicPartition
from confluent_kafka.admin import NewTopic  # type: ignore[attr-defined]

from bench.errors import BenchError
from bench.waiting import DEADLINE_SECONDS, wait_for
from scripts.peers import Brokers

# So a record's time is when the broker took it.
BROKER_SETTINGS = {"log.message.timestamp.type": "LogAppendTime", "log.retention.ms": -1}
_COMMIT_TIME = b',"ts_us":'


class Topics:
    """Each has one partition, and is named for a table of the schema `public`."""

    def __init__(
        self, brokers: Brokers, consumer: Consumer, prefix: str, tables: list[str]
    ) -> None:
        self.prefix, self.address, self._consumer = prefix, brokers.address, consumer
        self.names = [f"{prefix}.public.{table}" for table in tables]

    def seconds_to_arrive(self, count: int, check: Callable[[], None] = lambda: None) -> float:
        """Waits for this many records, and returns the time from the first to the last."""

        def have_arrived() -> bool:
            check()
            # A new topic has no leader at first.
            with suppress(KafkaException):
                return sum(self._ends()) >= count
            return False

        wait_for("the records", have_arrived, 0.25)
        ends = self._ends()
        if sum(ends) != count:
            raise BenchError(f"{self.prefix} has sent {sum(ends):,} records, not {count:,}")
        filled = [(name, end) for name, end in zip(self.names, ends, strict=True) if end]
        times = [
            self._at(name, offset).timestamp()[1] for name, end in filled for offset in (0, end - 1)
        ]
        return max(1, max(times) - min(times)) / 1000

    def lines(self) -> Iterator[bytes]:
        """Each record's key, a tab, and its value."""
        self._consumer.assign([TopicPartition(name, 0, 0) for name in self.names])
        for _ in range(sum(self._ends())):
            record = self._next()
            yield b"%s\t%s\n" % (record.key() or b"", record.value())

    def latencies(self, seconds: float) -> list[float]:
        """From each new record's commit until this consumer has it, in seconds."""
        self._consumer.assign([TopicPartition(name, 0, OFFSET_END) for name in self.names])
        self._next()
        found, end = [], time.time() + seconds
        while time.time() < end:
            value, now = self._next().value() or b"", time.time()
            start = value.index(_COMMIT_TIME) + len(_COMMIT_TIME)
            found.append(now - int(value[start : value.index(b",", start)]) / 1e6)
        self._consumer.unassign()
        return found

    def _ends(self) -> list[int]:
        partitions = (TopicPartition(name, 0) for name in self.names)
        return [self._consumer.get_watermark_offsets(each)[1] for each in partitions]

    def _at(self, name: str, offset: int) -> Message:
        self._consumer.assign([TopicPartition(name, 0, offset)])
        record = self._next()
        self._consumer.unassign()
        return record

    def _next(self) -> Message:
        record = self._consumer.poll(DEADLINE_SECONDS)
        if record is None or record.error():
            raise BenchError(f"could not read the topics of {self.prefix}")
        return record


@contextmanager
def fresh_topics(brokers: Brokers, tables: list[str]) -> Iterator[Topics]:
    settings = {"bootstrap.servers": brokers.address, "group.id": "bench", "log_level": 0}
    with closing(
        Consumer(settings | {"enable.auto.commit": False, "fetch.wait.max.ms": 100})
    ) as consumer:
        topics = Topics(brokers, consumer, f"run{time.monotonic_ns() // 10**6 % 10**7:07}", tables)
        for created in brokers.admin.create_topics(
            [NewTopic(name, 1) for name in topics.names]
        ).values():
            created.result()
        wait_for("the topics", lambda: set(topics.names) <= consumer.list_topics().topics.keys())
        yield topics
    for deleted in brokers.admin.delete_topics(topics.names).values():
        deleted.result()
