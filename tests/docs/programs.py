"""The command that starts each program in examples/, up to the slot's name."""

import os
import sys

from scripts.scratch import CHECKOUT
from scripts.scratch.commands import run

EXAMPLES = CHECKOUT / "examples"
JDBC = os.environ.get("WALFEED_JDBC_JAR", "/usr/share/java/postgresql.jar")


def python(db, script=EXAMPLES / "consumer.py"):
    return [sys.executable, script, db.dsn]


def java(db):
    # Compiled once for each server, since the launcher would do it at every start.
    classes = db.server.folder / "classes"
    if not classes.exists():
        run(
            "javac",
            "-J-XX:TieredStopAtLevel=1",
            "-cp",
            JDBC,
            "-d",
            classes,
            EXAMPLES / "Consumer.java",
        )
    url = f"jdbc:postgresql://127.0.0.1:{db.server.port}/{db.name}?user={db.server.user}"
    return ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{JDBC}:{classes}", "Consumer", url]


def node(db, script=EXAMPLES / "consumer.js"):
    modules = run(CHECKOUT / "scripts/node-modules.sh").rstrip("\n")
    url = f"postgresql://{db.server.user}@127.0.0.1:{db.server.port}/{db.name}"
    return ["env", f"NODE_PATH={modules}", "node", script, url]


def go(db):
    return [run(CHECKOUT / "scripts/go-example.sh").rstrip("\n"), db.dsn]


def granted(db, role, script):
    """Grants the slot, with its table `orders`, to the role."""
    db.run("CREATE EXTENSION walfeed")
    db.rows("SELECT walfeed.grant_reader(%s, %s, 'tables', 'orders')", db.slot, role)
    return [sys.executable, script, f"{db.dsn} user={role}"]


def edited(name, folder, edits):
    """A copy of an example, with a mistake put in."""
    text = (EXAMPLES / name).read_text()
    for old, new in edits.items():
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    (folder / name).write_text(text)
    return folder / name
