"""`walfeed doctor`. The server has no extension unless a test says so."""

import json
import re

import pytest

from scripts.scratch import Server
from support import wait_until

SAMPLE = re.compile(r'(\w+)(\{(?:\w+="(?:[^"\\\n]|\\["\\n])*",?)*\})? (-?[0-9.]+)')


@pytest.fixture
def doctor(db, trouble, run_walfeed):
    def run(*arguments, watch="0", server=db.server):
        return run_walfeed(server, "doctor", f"--watch={watch}", *arguments, database=db.name)

    return run


def codes(done):
    return [finding["code"] for finding in json.loads(done.stdout)["findings"]]


def metrics(done):
    """The samples by name and labels. Each must be well formed, typed and unique."""
    typed, samples = None, {}
    for line in done.stdout.splitlines():
        if line.startswith("# TYPE "):
            typed = line.split()[2]
        elif not line.startswith("# HELP "):
            name, labels, value = SAMPLE.fullmatch(line).groups("")
            assert name == typed
            assert name + labels not in samples
            samples[name + labels] = float(value)
    return samples


def test_a_healthy_server(db, doctor):
    done = doctor(watch="50 ms")
    assert (done.returncode, done.stderr) == (0, "")
    heading, row, _, mention, _, verdict = done.stdout.splitlines()
    assert row.split()[:3] == [db.slot, "walfeed", db.name]
    assert row.index("reserved") == heading.index("WAL")
    assert mention.startswith(f"Slot {db.slot} is inactive, and keeps ")
    assert verdict == "No findings."


def test_a_server_without_slots(db, doctor):
    db.drop_slot(db.slot)
    done = doctor()
    assert done.returncode == 0
    assert "no logical replication slot" in done.stdout


def test_the_worst_finding_is_the_exit_status(db, doctor, trouble):
    trouble.write_wal(2048)
    done = doctor("--max-lag=1MB")
    assert done.returncode == 1
    assert f"WARNING inactive (slot {db.slot})" in done.stdout

    with trouble.wal_removed_by_hand():
        done = doctor("--max-lag=1MB")
    assert done.returncode == 2
    assert "missing" in done.stdout.splitlines()[1]
    assert done.stdout.index("CRITICAL wal_missing") < done.stdout.index("WARNING inactive")


def test_it_agrees_with_the_extension(db, doctor, health):
    db.run("BEGIN", "CREATE TABLE t ()", "PREPARE TRANSACTION 'p'")
    health.write_wal(2048)
    health.catch_up()
    flags = ["--max-lag=1MB", "--max-transaction-time=0", "--max-xmin-age=1"]
    report = json.loads(doctor("--json", *flags).stdout)
    expected = health.findings(max_lag="1MB", max_transaction_time="0", max_xmin_age=1)

    assert [finding.code for finding in expected] == ["prepared_transaction", "xmin_age"]
    assert [found["remedy"] for found in report["findings"]] == [f.remedy for f in expected]
    assert (report["status"], report["unchecked"]) == ("warning", [])
    [slot] = report["slots"]
    assert set(slot) == {*health.slot()._fields, "reply_age_seconds"}
    assert slot["restart_lsn"] == health.slot().restart_lsn


@pytest.mark.parametrize(
    ("grant", "sees_wal", "sees_spills_since"),
    [
        ("pg_read_all_stats", False, None),
        ("pg_monitor", True, 15),
        ("EXECUTE ON FUNCTION pg_ls_waldir()", True, None),
        ("EXECUTE ON FUNCTION pg_ls_dir(text, bool, bool)", False, None),
        ("EXECUTE ON FUNCTION pg_ls_dir(text, bool, bool), pg_stat_file(text, bool)", False, 14),
    ],
)
def test_it_lists_the_files_that_the_view_lists_for_a_role(
    db, doctor, health, plain_role, grant, sees_wal, sees_spills_since
):
    db.run(f"GRANT {grant} TO {plain_role}", f"GRANT SELECT ON walfeed.slot_health TO {plain_role}")
    (db.server.datadir / "pg_replslot" / db.slot / "xid-1-lsn-0-0.spill").write_bytes(b"12345")
    with health.wal_removed_by_hand():
        [reported] = json.loads(doctor("--json", "-d", f"user={plain_role}").stdout)["slots"]
        db.run(f"SET ROLE {plain_role}")
        viewed = health.slot()._asdict()
        db.run("RESET ROLE")
    sees_spills = sees_spills_since and db.server.major >= sees_spills_since
    for slot in (reported, viewed):
        assert slot["missing_wal_files"] == (1 if sees_wal else None)
        spills = (slot["spill_files"], slot["spill_file_bytes"])
        assert spills == ((1, 5) if sees_spills else (None, None))


def test_its_thresholds_default_to_the_extensions(db, doctor, health):
    defaults = re.findall(r'--(max-[\w-]+) <\w+>.*\[default: "?(.*?)"?\]', doctor("--help").stdout)
    declared = db.value("SELECT pg_get_function_arguments('walfeed.diagnose'::regproc)")
    assert len(defaults) == declared.count("max_") > 0
    for flag, default in defaults:
        pattern = rf"{flag.replace('-', '_')} ([a-z ]+) DEFAULT ([^,]+)"
        kind, value = re.search(pattern, declared).groups()
        assert db.value(f"SELECT %s::{kind} = {value}", default), flag


def threshold_flags(doctor):
    return re.findall(r"(--max-[\w-]+) <", doctor("--help").stdout)


@pytest.mark.parametrize("value", ["lots", ""])
def test_a_bad_threshold_names_its_flag(doctor, value):
    attempts = {flag: doctor(f"{flag}={value}") for flag in threshold_flags(doctor)}
    for flag, done in {**attempts, "--watch": doctor(watch=value)}.items():
        assert (done.returncode, done.stdout) == (64, "")
        assert flag in done.stderr and "portal" not in done.stderr


@pytest.mark.parametrize("word", ["off", "NULL"])
def test_a_threshold_can_be_switched_off(db, doctor, word):
    db.run("CREATE TABLE lag AS SELECT 1")
    db.flush_wal()
    assert codes(doctor("--json", "--max-lag=0")) == ["inactive"]
    done = doctor("--json", *(f"{flag}={word}" for flag in threshold_flags(doctor)))
    assert (done.returncode, codes(done)) == (0, [])
    assert doctor(watch=word).returncode == 64


def test_it_catches_a_reconnect_loop(doctor, trouble):
    def sees_both():
        return sorted(codes(doctor("--json", watch="300 ms"))) == ["reconnect_loop", "wal_missing"]

    with trouble.wal_removed_by_hand(), trouble.retrying_consumer():
        wait_until(sees_both, "the samples have met a walsender")


def test_metrics(db, doctor, trouble, walsender):
    db.run("CREATE TABLE t AS SELECT 1 AS a")
    trouble.write_wal(100)
    with walsender.stream() as stream:
        stream.frames()
        stream.cursor.send_feedback(force=True)
        replied = "SELECT reply_time FROM pg_stat_replication"
        wait_until(lambda: db.value(replied), "the reply has arrived")
        done = doctor("--prometheus", "--max-lag=1kB", "--max-idle=0")
    samples = metrics(done)
    labels = f'{{slot="{db.slot}",plugin="walfeed",database="{db.name}"}}'
    assert samples["walfeed_status"] == done.returncode == 1
    assert samples["walfeed_slot_active" + labels] == 1
    assert samples["walfeed_slot_lag_bytes" + labels] > 100 * 1024
    assert samples[f'walfeed_finding{{slot="{db.slot}",code="not_confirming",severity="warning"}}']
    # A metric whose column does not exist would have no sample.
    families = re.findall(r"# TYPE (walfeed_slot_\w+)", done.stdout)
    assert [name for name in families if name + labels not in samples] == []


def test_names_stay_text_in_every_format(db, doctor):
    name = 'a"b\\c\nd\x1b[2Jé'
    quoted = '"' + name.replace('"', '""') + '"'
    db.run(f"CREATE DATABASE {quoted} TEMPLATE template0")
    try:
        db.server.psql("SELECT pg_create_logical_replication_slot('odd', 'walfeed')", name)
        assert json.loads(doctor("--json").stdout)["slots"][0]["database"] == name
        label = r'database="a\"b\\c\nd' + '\x1b[2Jé"'
        assert any(label in sample for sample in metrics(doctor("--prometheus")))
        assert r'a"b\c\nd\u{1b}[2Jé' in doctor().stdout
    finally:
        db.run(f"DROP DATABASE {quoted} WITH (FORCE)")


def test_it_says_what_a_role_cannot_check(db, doctor, plain_role):
    as_role = ("-d", f"user={plain_role}")
    done = doctor(*as_role)
    assert done.returncode == 0
    assert "Not checked, for lack of privileges: wal_missing, orphan_spill_files" in done.stdout
    assert metrics(doctor("--prometheus", *as_role))['walfeed_unchecked{code="not_confirming"}']

    db.run(f"GRANT pg_monitor TO {plain_role}")
    unchecked = json.loads(doctor("--json", *as_role).stdout)["unchecked"]
    assert unchecked == ([] if db.server.major >= 15 else ["orphan_spill_files"])


def test_a_read_only_standby(db, doctor):
    with Server(standby_of=db.server) as standby:
        done = doctor("--json", server=standby, watch="10 ms")
    assert done.returncode == 0
    assert json.loads(done.stdout)["slots"] == []


def test_it_could_not_check(doctor):
    text, as_json, as_metrics = (
        doctor("-d", "absent", *flags) for flags in ([], ["--json"], ["--prometheus"])
    )
    assert text.returncode == as_json.returncode == as_metrics.returncode == 3
    assert text.stdout == ""
    assert '"absent" does not exist' in text.stderr
    assert json.loads(as_json.stdout)["status"] == "unknown"
    assert metrics(as_metrics) == {"walfeed_status": 3}


def test_a_usage_error_is_no_verdict_on_the_server(doctor):
    for *flags, word in [
        ("--jsno", "--json"),
        ("--json", "--prometheus", "cannot be used with"),
        ("--max-lag=much", "much"),
        ("--max-idle=1'; SELECT 1", "SELECT 1"),
        ("--max-retention-share=80", "from 0 to 1"),
    ]:
        done = doctor(*flags)
        assert (done.returncode, done.stdout) == (64, "")
        assert word in done.stderr
