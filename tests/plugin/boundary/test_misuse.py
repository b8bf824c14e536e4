"""Safe code outside `src/pg/` cannot misuse the server's data and still compile."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from scripts.scratch import CHECKOUT

MISUSE = Path(__file__).with_name("misuse.rs")


def compiler_errors(major):
    """The line of `misuse.rs` and the message of each error."""
    environment = {
        "CPATH": str(CHECKOUT / "scripts/include"),
        "PGRX_PG_CONFIG_PATH": shutil.which(os.environ.get("PG_CONFIG", "pg_config")),
    }
    command = f"cargo rustc --profile check --features pg{major} --target-dir target"
    done = subprocess.run(
        [*command.split(), "--message-format=json", "--", "--cfg", "misuse"],
        cwd=CHECKOUT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        check=False,
    )
    for line in done.stdout.splitlines():
        message = json.loads(line).get("message", {})
        for span in message["spans"] if message.get("level") == "error" else []:
            if span["is_primary"]:
                assert span["file_name"].endswith(MISUSE.name), message["rendered"]
                # The compiler adds a module's path to a name that is not unique.
                yield span["line_start"], re.sub(r"\w+::|<[^`]*>", "", message["message"])


@pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")
@pytest.mark.timeout(900)
def test_each_misuse_fails_to_compile_for_its_own_reason(server):
    lines = enumerate(MISUSE.read_text().splitlines(), 1)
    expected = {number: line.split("//~ ")[1] for number, line in lines if "//~ " in line}
    errors = list(compiler_errors(server.major))
    assert {number for number, _ in errors} == set(expected), errors
    for number, reason in expected.items():
        assert any(reason in message for at, message in errors if at == number), (number, errors)
