"""Running PostgreSQL's programs, out of reach of the caller's environment."""

import os
import pwd
import re
import shlex
import subprocess
from pathlib import Path
from typing import Any

Argument = str | Path


class CommandError(RuntimeError):
    """A program failed; the message holds what it printed."""


def forget_libpq_environment() -> None:
    """Drop PGHOST, PGOPTIONS and their kin, which could lead to a real cluster.

    It edits this process's environment because drivers read it too. PG_CONFIG stays.
    """
    for name in list(os.environ):
        if re.match("PG[A-Z]", name):
            del os.environ[name]


def server_account() -> dict[str, Any]:
    """Arguments for `subprocess` that leave root, which the server refuses to be."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def give_to_server(path: Path) -> None:
    """Make the server's account the owner of `path`."""
    if account := server_account():
        os.chown(path, account["user"], account["group"])


def run(*command: Argument, **options: Any) -> str:
    """Run a program to its end and return its standard output."""
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False, **options)
    if done.returncode != 0:
        shown = shlex.join(map(str, command))
        raise CommandError(f"{shown} failed:\n{done.stdout}{done.stderr}")
    return str(done.stdout)
