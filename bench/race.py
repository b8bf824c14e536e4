"""Interleaved rounds, so that a busy spell on the machine falls on every contender alike."""

from collections.abc import Sequence

from bench import report
from bench.contenders import Contender
from bench.database import Database, Recording
from bench.interfaces import Interface, Run


class Race:
    """Contenders that read one recording through one interface."""

    def __init__(
        self,
        database: Database,
        recording: Recording,
        interface: Interface,
        contenders: Sequence[Contender],
    ) -> None:
        self._database = database
        self._recording = recording
        self._interface = interface
        self._contenders = list(filter(interface.serves, contenders))
        # The fastest run so far, by contender's name.
        self.best: dict[str, Run] = {}

    def run(self, rounds: int) -> dict[str, Run]:
        for _ in range(rounds):
            self.run_round()
        return self.best

    def run_round(self) -> None:
        report.progress(f"{self._recording.slot}: a round through {self._interface.title}")
        for contender in self._contenders:
            earlier = self.best.get(contender.name)
            counted_size = earlier.bytes if earlier else None
            run = self._interface.read(self._database, self._recording, contender, counted_size)
            if earlier is None or run.seconds < earlier.seconds:
                self.best[contender.name] = run
