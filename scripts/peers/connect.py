"""A standalone Kafka Connect worker, run through its REST interface."""

import http.client
import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

from scripts.scratch import CommandError

from .java import HOST, QUICK_START, Program, free_port, jars, write_properties

JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"


def debezium_source(port: int, database: str, name: str) -> dict[str, object]:
    """The least that Debezium's connector needs. Its slot and its topics' prefix are `name`."""
    return {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "plugin.name": "pgoutput",
        "database.hostname": HOST,
        "database.port": port,
        "database.user": "postgres",
        "database.dbname": database,
        "slot.name": name,
        "topic.prefix": name,
    }


class Connect:
    """Use it in a `with` block. Each of `plugins` is a profile of pom.xml."""

    def __init__(
        self,
        brokers: str,
        *plugins: str,
        settings: Mapping[str, object] | None = None,
        java_flags: Sequence[str] = QUICK_START,
    ) -> None:
        self._port, self._plugins, self._java_flags = free_port(), plugins, java_flags
        self._settings = {
            "bootstrap.servers": brokers,
            "listeners": f"http://{HOST}:{self._port}",
            "key.converter": JSON_CONVERTER,
            "value.converter": JSON_CONVERTER,
            "plugin.discovery": "service_load",
            "offset.flush.interval.ms": 500,
            **(settings or {}),
        }

    def __enter__(self) -> Self:
        self._folder = Path(tempfile.mkdtemp(prefix="walfeed-connect-"))
        (self._folder / "plugins").mkdir()
        for plugin in self._plugins:
            (self._folder / "plugins" / plugin).symlink_to(jars(plugin))
        paths = {
            "plugin.path": self._folder / "plugins",
            "offset.storage.file.filename": self._folder / "offsets",
        }
        properties = write_properties(self._folder / "worker.properties", self._settings | paths)
        words: list[str | Path] = ["org.apache.kafka.connect.cli.ConnectStandalone", properties]
        self.worker = Program(words, self._folder / "worker.log", self._java_flags)
        self.worker.wait_until(self._answers, "Kafka Connect is up")
        return self

    def __exit__(self, *_: object) -> None:
        self.worker.kill()
        shutil.rmtree(self._folder, ignore_errors=True)

    def add(self, name: str, config: Mapping[str, object]) -> None:
        texts = {key: str(value) for key, value in config.items()}
        self._call("PUT", f"/connectors/{name}/config", texts)

    def remove(self, name: str) -> None:
        self._call("DELETE", f"/connectors/{name}")

    def check(self, name: str) -> None:
        """Raises if the connector or its task has failed."""
        status = self._call("GET", f"/connectors/{name}/status")
        for part in (status["connector"], *status["tasks"]):
            if part["state"] == "FAILED":
                raise CommandError(f"connector {name} failed: {part['trace']}")

    def _answers(self) -> bool:
        with suppress(OSError, CommandError):
            return bool(self._call("GET", "/health"))
        return False

    def _call(self, method: str, path: str, body: object = None) -> Any:
        with closing(http.client.HTTPConnection(HOST, self._port, timeout=120)) as connection:
            content = None if body is None else json.dumps(body)
            connection.request(method, path, content, {"Content-Type": "application/json"})
            response = connection.getresponse()
            text = response.read().decode()
        if response.status >= http.HTTPStatus.BAD_REQUEST:
            raise CommandError(f"Kafka Connect refused {method} {path}: {text}")
        return json.loads(text or "null")
