"""Configuration files, and runs of `walfeed run` on them."""

import json
import subprocess


def toml(keys):
    """A dictionary is a table, and `_` in a key of the top level stands for `-`."""
    tables = {name: table for name, table in keys.items() if isinstance(table, dict)}
    lines = [
        f"{key.replace('_', '-')} = {json.dumps(value, default=str)}"
        for key, value in keys.items()
        if key not in tables and value is not None
    ]
    for name, table in tables.items():
        lines += [f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    return "\n".join(lines) + "\n"


class Config:
    """By default it tails the database's slot to standard output."""

    def __init__(self, program, db, folder):
        self.program, self.path = program, folder / "pipeline.toml"
        self.keys = {"command": "tail", "dbname": db.dsn, "slot": db.slot}

    def write(self, **keys):
        self.path.write_text(toml(self.keys | keys))
        return self

    def attempt(self, *flags, check=False, **options):
        words = [self.program, "run", *["--check"] * check, self.path, *flags]
        return subprocess.run(words, capture_output=True, text=True, check=False, **options)

    def catch_up(self, *flags, **options):
        """Returns standard output."""
        done = self.attempt("--until-caught-up", *flags, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def check(self, status, **options):
        """Returns standard error."""
        done = self.attempt(check=True, **options)
        assert (done.returncode, done.stdout) == (status, ""), done.stderr
        assert ("is fit to run" in done.stderr) == (status == 0)
        return done.stderr
