"""`walfeed tail --kafka --format debezium` beside Debezium in Kafka Connect, on one broker."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from statistics import quantiles

from bench import report
from bench.contenders import PUBLICATION
from bench.database import COPY_SLOT, Database, start_database
from bench.errors import BenchError
from bench.options import Options
from bench.processes import most_resident_bytes
from bench.targets import Target, at_least, at_most, print_targets
from bench.topics import BROKER_SETTINGS, Topics, fresh_topics
from bench.waiting import wait_for
from bench.workloads import read_workloads
from scripts.peers import Brokers, Connect, debezium_source, free_port

_CODEC = "lz4"
_RATE = 2000
_LATENCY_SECONDS = 15
# As Kafka's own start scripts have them.
_G1 = (
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
)
_BROKER_FLAGS, _WORKER_FLAGS = (*_G1, "-Xms1G", "-Xmx1G"), (*_G1, "-Xms256M", "-Xmx2G")
_DEBEZIUM = {
    "max.batch.size": 8192,
    "max.queue.size": 32768,
    "poll.interval.ms": 5,
    "producer.override.acks": "all",
    "producer.override.batch.size": 1_000_000,
    "producer.override.linger.ms": 1,
    "producer.override.compression.type": _CODEC,
}
_WORKER = {"key.converter.schemas.enable": "false", "value.converter.schemas.enable": "false"}
_TABLES = "SELECT array_agg(tablename::text) FROM pg_tables WHERE schemaname = 'public'"
_SLOT = "reader"


@dataclass
class Reader:
    """`start` runs it from a slot to copy, or with `None` from a snapshot, and gives a check
    that raises if it has failed."""

    name: str
    start: Callable[[Database, Topics, str | None], AbstractContextManager[Callable[[], None]]]
    peak_bytes: Callable[[], int]


def run(options: Options) -> None:
    with (
        Brokers(settings=BROKER_SETTINGS, java_flags=_BROKER_FLAGS) as brokers,
        Connect(
            brokers.address, "debezium-postgres", settings=_WORKER, java_flags=_WORKER_FLAGS
        ) as connect,
    ):
        readers = _walfeed(), _debezium(connect)
        report.heading("Kafka")
        settings = ", ".join(f"`{name}={value}`" for name, value in _DEBEZIUM.items())
        report.paragraph(f"Debezium has pgoutput, {settings}, and a round more to warm up.")
        targets = _throughput(options, brokers, readers) + _latency(options, brokers, readers)
        peaks = [each.peak_bytes() for each in readers]
        report.table(
            ["reader", "peak MB"],
            [
                [each.name, report.megabytes(peak)]
                for each, peak in zip(readers, peaks, strict=True)
            ],
        )
        targets.append(at_most("peak memory over Debezium's", peaks[0] / peaks[1], 0.1))
        _load_ten_times_as_much(options, brokers, readers[0])
        targets.append(
            at_most(
                "the same after a load ten times as large", readers[0].peak_bytes() / peaks[1], 0.1
            )
        )
    print_targets(targets)


def _throughput(options: Options, brokers: Brokers, readers: tuple[Reader, Reader]) -> list[Target]:
    workloads, lines, targets = read_workloads(options.scale), [], []
    for name, loads in [("orders", False), ("oltp", False), ("orders", True)]:
        subject, rows = (
            f"{'a first load of' if loads else 'catching up on'} {name}",
            workloads[name].rows,
        )
        with _source() as database:
            slot = database.record_workload(workloads[name]).slot
            seconds: list[list[float]] = [[], [], []]
            for _ in range(options.rounds + 1):
                for reader, times in zip(readers, seconds, strict=False):
                    report.progress(f"{subject}: {reader.name}")
                    with fresh_topics(brokers, database.session.value(_TABLES)) as topics:
                        with reader.start(database, topics, None if loads else slot) as check:
                            times.append(topics.seconds_to_arrive(rows, check))
                        if reader is readers[0]:
                            seconds[2].append(_bare_producer(brokers, topics, rows))
        own, debezium, bare = (min(times[1:]) for times in seconds)
        lines.append([subject, *(f"{rows / each:,.0f}" for each in (own, debezium, bare))])
        targets.append(at_least(f"{subject}: speed over Debezium's", debezium / own, 5))
        if not targets[-1].met:
            targets.append(
                at_most(f"{subject}: or else, time over a bare producer's", own / bare, 1.25)
            )
    report.paragraph("Events a second, from the first that the broker takes to the last.")
    report.table(["", "walfeed", "Debezium", "a bare producer"], lines)
    return targets


def _bare_producer(brokers: Brokers, sent: Topics, rows: int) -> float:
    """kcat, with the same records from a file."""
    with tempfile.NamedTemporaryFile() as file, fresh_topics(brokers, ["bare"]) as topics:
        file.writelines(sent.lines())
        file.flush()
        words = ["kcat", "-P", "-b", brokers.address, "-t", topics.names[0], "-z", _CODEC, "-K\t"]
        subprocess.run([*words, "-Xenable.idempotence=true", "-l", file.name], check=True)
        return topics.seconds_to_arrive(rows)


def _latency(options: Options, brokers: Brokers, readers: tuple[Reader, Reader]) -> list[Target]:
    figures, seconds = [], max(1, _LATENCY_SECONDS * options.scale)
    for reader in readers:
        report.progress(f"latency: {reader.name}")
        with _source() as database, fresh_topics(brokers, ["ticks"]) as topics:
            database.session.execute("CREATE TABLE ticks (id bigserial PRIMARY KEY, note text)")
            database.create_slot("ticks", "pgoutput")
            with reader.start(database, topics, "ticks"), _ticking(database):
                topics.latencies(seconds)
                found = topics.latencies(seconds)
        cuts = quantiles(found, n=100)
        figures.append((len(found) / seconds, cuts[49] * 1000, cuts[98] * 1000))
    report.paragraph("From a commit until a consumer has its record.")
    report.table(
        ["reader", "transactions a second", "p50, ms", "p99, ms"],
        [
            [each.name, f"{rate:,.0f}", f"{median:.1f}", f"{tail:.1f}"]
            for each, (rate, median, tail) in zip(readers, figures, strict=True)
        ],
    )
    return [
        at_most(f"{name} over Debezium's", figures[0][at] / figures[1][at], 0.5)
        for at, name in [(1, "p50"), (2, "p99")]
    ]


def _load_ten_times_as_much(options: Options, brokers: Brokers, reader: Reader) -> None:
    orders = read_workloads(options.scale)["orders"]
    with _source() as database, fresh_topics(brokers, ["orders"]) as topics:
        database.session.execute(orders.schema)
        database.session.execute(orders.load)
        database.session.execute(
            f"""INSERT INTO orders SELECT order_id + copy * {orders.rows}, tenant_id, customer,
                    region, status, amount, weight, paid, created_at, note
                FROM orders, generate_series(1, 9) AS copy"""
        )
        with reader.start(database, topics, None) as check:
            topics.seconds_to_arrive(orders.rows * 10, check)


@contextmanager
def _source() -> Iterator[Database]:
    with start_database(listen_addresses="127.0.0.1", port=str(free_port())) as database:
        database.session.execute("CREATE EXTENSION walfeed")
        yield database


@contextmanager
def _ticking(database: Database) -> Iterator[None]:
    script = database.output_directory / "tick.sql"
    script.write_text("INSERT INTO ticks (note) VALUES ('leave it at the side door')")
    words = ["-n", "-c4", "-Mprepared", f"-R{_RATE}", "-T600", f"-f{script}", database.dsn]
    with subprocess.Popen(
        [database.program("pgbench"), *words], stdout=subprocess.DEVNULL
    ) as writer:
        try:
            yield
        finally:
            writer.kill()


@contextmanager
def _slot(database: Database, original: str | None, plugin: str) -> Iterator[None]:
    if original:
        database.session.execute(COPY_SLOT, original, _SLOT, plugin)
    yield
    wait_for("the slot to be released", lambda: not database.slot_reader(_SLOT))
    drop = (
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %s"
    )
    database.session.execute(drop, _SLOT)


def _walfeed() -> Reader:
    peaks = []

    @contextmanager
    def start(database: Database, topics: Topics, slot: str | None) -> Iterator[Callable[[], None]]:
        # Over TCP, as Debezium has to.
        words = [
            os.environ["WALFEED_COMMAND"],
            "tail",
            "-d",
            f"{database.dsn} host=127.0.0.1",
            "-S",
            _SLOT,
        ]
        words += ["--kafka", topics.address, f"-Xcompression.type={_CODEC}", "--format=debezium"]
        words += [f"--debezium=topic.prefix={topics.prefix}", *([] if slot else ["--snapshot"])]
        with _slot(database, slot, "walfeed"), subprocess.Popen(words) as process:

            def check() -> None:
                if process.poll() is not None:
                    raise BenchError(f"walfeed tail stopped with status {process.returncode}")

            try:
                yield check
                peaks.append(most_resident_bytes(process.pid))
            finally:
                process.terminate()

    return Reader("walfeed", start, lambda: max(peaks))


def _debezium(connect: Connect) -> Reader:
    @contextmanager
    def start(database: Database, topics: Topics, slot: str | None) -> Iterator[Callable[[], None]]:
        config = debezium_source(database.port, "postgres", _SLOT) | _DEBEZIUM
        config |= {"topic.prefix": topics.prefix, "snapshot.mode": "no_data" if slot else "initial"}
        config |= {"publication.name": PUBLICATION, "schema.include.list": "public"}
        with _slot(database, slot, "pgoutput"):
            connect.add(topics.prefix, config)
            yield lambda: connect.check(topics.prefix)
            connect.remove(topics.prefix)

    return Reader("Debezium", start, lambda: most_resident_bytes(connect.worker.process.pid))
