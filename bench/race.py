"""Interleaved rounds, so that a busy spell on the machine falls on every contender alike."""

from collections.abc import Sequence

from bench import report
from bench.contenders import Contender
from bench.database import Database, Recording
from bench.interfaces import Interface, Run


def race(
    database: Database,
    recording: Recording,
    interface: Interface,
    contenders: Sequence[Contender],
    rounds: int,
) -> dict[str, Run]:
    """The fastest run of each contender that the interface serves, by name."""
    best: dict[str, Run] = {}
    for number in range(1, rounds + 1):
        report.progress(f"{recording.slot}: {interface.title}, round {number} of {rounds}")
        for contender in filter(interface.serves, contenders):
            earlier = best.get(contender.name)
            run = interface.read(database, recording, contender, earlier.bytes if earlier else None)
            if earlier is None or run.seconds < earlier.seconds:
                best[contender.name] = run
    return best
