"""A copy kept from the events of concurrent clients equals the tables."""

from collections import defaultdict

from support import parse_event, pg_recvlogical
from support.samples import seeded

KEYS = {"pgbench_accounts": "aid", "pgbench_branches": "bid", "pgbench_tellers": "tid"}

# Beside pgbench's own script: key changes, deletes and rolled-back work.
CHURN = r"""
\set aid random(1, 300)
BEGIN;
UPDATE pgbench_accounts SET aid = nextval('spare_ids') WHERE aid = :aid;
SAVEPOINT s;
INSERT INTO pgbench_history (aid) VALUES (:aid);
ROLLBACK TO s;
DELETE FROM pgbench_accounts WHERE aid = :aid + 300;
COMMIT;
"""


def replay(events):
    keyed = defaultdict(dict)
    history = []
    for event in events:
        table = event.get("table")
        if table == "pgbench_history":
            history.append(event["new"])
        elif table:
            if event["op"] != "insert":
                del keyed[table][event["key"][KEYS[table]]]
            if event["op"] != "delete":
                keyed[table][event["new"][KEYS[table]]] = event["new"]
    return {"pgbench_history": history} | {
        name: list(rows.values()) for name, rows in keyed.items()
    }


def test_pgbench_replayed_through_every_interface(db, sql_reader, walsender, tmp_path):
    script = tmp_path / "churn.sql"
    script.write_text(CHURN)
    db.server.run("pgbench", "--initialize", "--init-steps=dtp", db.name)
    # A tenth of pgbench's usual accounts is enough, and much quicker.
    db.run(
        """INSERT INTO pgbench_branches VALUES (1, 0);
           INSERT INTO pgbench_tellers SELECT n, 1, 0 FROM generate_series(1, 10) n;
           INSERT INTO pgbench_accounts SELECT n, 1, 0, '' FROM generate_series(1, 10000) n;
           CREATE SEQUENCE spare_ids START 1000000"""
    )
    db.server.run(
        "pgbench",
        *("--no-vacuum", "--client=4", "--transactions=300"),
        f"--random-seed={seeded('pgbench').randrange(2**31)}",
        "--builtin=tpcb-like@3",
        f"--file={script}@1",
        db.name,
    )

    lines = sql_reader.lines(peek=True)
    for size in (0, 500, "64kB"):
        assert walsender.lines(peek=True, batch_bytes=size) == lines
    assert pg_recvlogical(db) == lines

    copy = replay(map(parse_event, lines))
    assert len(copy["pgbench_history"]) > 500
    for table in (*KEYS, "pgbench_history"):
        rows = db.column(f"SELECT to_json(t) FROM {table} t")
        assert sorted(copy[table], key=repr) == sorted(rows, key=repr)
