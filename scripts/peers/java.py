"""Java programs in the background."""

import atexit
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from scripts.scratch import CommandError, commands

HOST = "127.0.0.1"
# For a program that lives for seconds, the optimising compiler costs more than it gains.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx768m")
_PATIENCE_SECONDS = 120
_LOGGING = (
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
)


def jars(profile: str) -> Path:
    """The folder with the jars of a profile of pom.xml."""
    return Path(commands.run(Path(__file__).with_name("fetch.sh"), profile).strip())


def class_path(profile: str) -> str:
    return f"{jars(profile)}/*"


def free_port() -> int:
    with socket.create_server((HOST, 0)) as free:
        return int(free.getsockname()[1])


def write_properties(path: Path, properties: Mapping[str, object]) -> Path:
    path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
    return path


class Program:
    """A main class of Kafka's. It is killed when this process ends, at the latest."""

    def __init__(self, words: Sequence[str | Path], log: Path, flags: Sequence[str]) -> None:
        self.log = log
        command = ["java", *flags, *_LOGGING, "-cp", class_path("kafka"), *words]
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        atexit.register(self.kill)

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise CommandError(f"gave up waiting until {what}:\n{self.log.read_text()[-4000:]}")
            time.sleep(0.05)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        atexit.unregister(self.kill)
