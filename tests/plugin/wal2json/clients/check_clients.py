"""Real clients of wal2json must get the same from walfeed_wal2json.

They need npm and pgcopydb, so only `make wal2json-clients` runs this file.
"""

import json
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest

from support.database import format_lsn

HERE = Path(__file__).parent


@pytest.fixture
def slots(real_wal2json, db):
    db.run("CREATE TABLE orders (id int PRIMARY KEY, note text, amount numeric, at timestamptz)")
    names = [db.create_slot(f"{db.name}_{name}", name) for name in ("wal2json", "walfeed_wal2json")]
    db.run(
        "INSERT INTO orders SELECT n, 'café \"' || n, n / 8.0, now() FROM generate_series(1, 50) n",
        "UPDATE orders SET note = NULL WHERE id < 10; DELETE FROM orders WHERE id > 45",
        "SELECT pg_logical_emit_message(true, 'end', '')",
    )
    return names


def run(db, *command, **environment):
    environment |= db.server.environment(db.name)
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prettyPrint": True, "includePk": True, "includeLsn": True, "includeTypeOids": True},
        {"formatVersion": "2", "includeXids": True, "includeTimestamp": True},
    ],
)
def test_pg_logical_replication(db, slots, options):
    script = HERE / "logical_replication.js"
    theirs, ours = (run(db, "node", script, slot, json.dumps(options)) for slot in slots)
    assert ours == theirs
    assert ours.count("café") == 50


def test_graphile_lds(db, slots):
    # Each poll writes to a table of the client's own, which the second would see.
    end = format_lsn(db.flush_wal())
    theirs, ours = (run(db, "node", HERE / "lds.js", slot, end) for slot in slots)
    assert ours == theirs
    assert ours.count("café") == 50


def test_pgcopydb(db, slots, tmp_path):
    uri = f"postgres:///{db.name}?host={quote(str(db.server.folder), safe='')}"
    # pgcopydb requires a target, though this command does not use it.
    ends = {"PGCOPYDB_SOURCE_PGURI": uri, "PGCOPYDB_TARGET_PGURI": uri}
    run(db, "pgcopydb", "stream", "sentinel", "create", **ends)
    end = format_lsn(db.flush_wal())
    # pgcopydb stops only once it has seen a record past --endpos.
    db.run("CREATE TABLE past_the_end ()")

    def receive(slot):
        folder = tmp_path / slot
        place = [f"--slot-name={slot}", f"--dir={folder}", f"--endpos={end}"]
        run(db, "pgcopydb", "stream", "receive", *place, XDG_DATA_HOME=str(folder), **ends)
        lines = "".join(file.read_text() for file in sorted(folder.rglob("0*.json*"))).splitlines()
        records = (json.loads(line) for line in lines)
        return [record for record in records if record["action"] in "IUD"]

    theirs, ours = map(receive, slots)
    assert ours == theirs
    assert len(ours) == 50 + 9 + 5
