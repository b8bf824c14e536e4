"""A Prometheus on loopback, and its promtool. `scripts/setup.sh service` provides both."""

import json
import os
import shutil
from contextlib import suppress
from urllib.parse import urlencode

from command.service.instance import get
from scripts.peers import free_port
from scripts.scratch import CHECKOUT
from scripts.scratch.commands import run
from support.tailing import Running

RULES = CHECKOUT / "packaging/service/alerts.yml"


def program(name):
    found = shutil.which(name, path=f"{CHECKOUT}/target/prometheus:{os.environ['PATH']}")
    assert found, f"{name} is missing; `make e2e` provides it"
    return found


def promtool(*arguments, **options):
    return run(program("promtool"), *arguments, **options)


class Prometheus(Running):
    """Scrapes these ports as the job `walfeed`."""

    def __init__(self, folder, ports, rules):
        self._port = free_port()
        targets = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
            "rule_files": ["alerts.yml"],
            "scrape_configs": [{"job_name": "walfeed", "static_configs": targets}],
        }
        folder.mkdir()
        (folder / "alerts.yml").write_text(rules)
        (folder / "prometheus.yml").write_text(json.dumps(settings))
        command = [
            program("prometheus"),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
        ]
        command.append(f"--web.listen-address=127.0.0.1:{self._port}")
        super().__init__(command, folder / "stderr", cwd=folder)
        self.wait_until(self._is_ready, "Prometheus is ready")

    def query(self, expression):
        """The labels of each series in the result."""
        found = self._ask(f"query?{urlencode({'query': expression})}")
        return [series["metric"] for series in found["result"]]

    def rules(self):
        return [rule for group in self._ask("rules")["groups"] for rule in group["rules"]]

    def _ask(self, path):
        status, body = get(self._port, f"/api/v1/{path}")
        assert status == 200, body
        return json.loads(body)["data"]

    def _is_ready(self):
        with suppress(ConnectionError):
            return get(self._port, "/-/ready")[0] == 200
