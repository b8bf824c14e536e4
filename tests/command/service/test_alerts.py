"""The shipped alert rules: as they are on made-up series, and sped up in a real Prometheus."""

import re
import subprocess
from pathlib import Path

from command.service.prometheus import RULES, Prometheus, promtool

EVER_FIRED = 'last_over_time(ALERTS{alertstate="firing"}[1h])'
SCALED = {
    "> 300\n": "> 4\n",
    "> 10 * 1024 ^ 3\n": "> 4 * 1024 ^ 2\n",
    # Longer than a takeover.
    "for: 2m\n": "for: 8s\n",
}


def scaled_rules():
    text = RULES.read_text()
    for shipped, scaled in SCALED.items():
        assert text.count(shipped) == 1, shipped
        text = text.replace(shipped, scaled)
    return re.sub(r"for: \d+m\n", "for: 3s\n", text)


def test_the_shipped_thresholds():
    promtool("check", "rules", "--lint-fatal", RULES)
    promtool("test", "rules", Path(__file__).with_name("alert_cases.yml"))


def test_each_rule_fires_for_its_trouble_alone(
    db, tail, serve, stack, mock_kafka, plain_role, tmp_path
):
    tables = ("stalled", "refused", "stale", "paired")
    db.run("CREATE EXTENSION walfeed", f"ALTER ROLE {plain_role} REPLICATION")
    for table in tables:
        db.run(f"CREATE TABLE {table} (LIKE t INCLUDING ALL)")
        db.run(f"GRANT SELECT ON {table} TO {plain_role}")
    tail.dsn += f" user={plain_role}"

    def start(table, *flags, **options):
        tail.slot = table
        return serve(tail.command("--create", f"-otables={table}", *flags), **options)

    stalled = start("stalled", stdout=subprocess.PIPE)
    letters = "-Xmessage.max.bytes=5000", "--dead-letter", tmp_path / "letters"
    refused = start("refused", *mock_kafka.flags, *letters)
    stale = start("stale", "--snapshot=incremental", "--file", tmp_path / "stale")
    active = start("paired", "--standby")
    for instance in (stalled, refused, stale, active):
        instance.wait_for_health(200, "streaming")
    standby = start("paired", "--standby")
    standby.wait_for_health(200, "standing by")

    instances = stalled, refused, stale, active, standby
    prometheus = Prometheus(tmp_path / "prometheus", [i.port for i in instances], scaled_rules())
    stack.callback(prometheus.kill)

    def alerts(selector='ALERTS{alertstate="firing"}'):
        found = prometheus.query(selector)
        return {(each["alertname"], each.get("slot", each.get("instance"))) for each in found}

    def wait_for(condition, what):
        stale.poll(condition, what)

    seen = "count_over_time(instance_slot:walfeed_info:group[1m]) >= 2"
    wait_for(lambda: len(prometheus.query(seen)) == len(instances), "the rules have run on all")
    wait_for(lambda: not alerts("ALERTS"), "no alert is even pending")
    assert not alerts(EVER_FIRED)

    active.kill()
    db.run(
        "INSERT INTO stalled SELECT generate_series(1, 6000), repeat('x', 1000)",
        "INSERT INTO refused VALUES (1, repeat('x', 10000))",
        f"REVOKE SELECT ON stale FROM {plain_role}",
        "SELECT walfeed.request_reload('stale')",
    )
    expected = {
        ("WalfeedInstanceDown", f"127.0.0.1:{active.port}"),
        ("WalfeedLagging", "stalled"),
        ("WalfeedRetainsLog", "stalled"),
        ("WalfeedReaderDown", "stalled"),
        ("WalfeedDeadLetters", "refused"),
        ("WalfeedStaleTable", "stale"),
    }
    wait_for(lambda: alerts() >= expected, "each trouble has its alert")
    fired = alerts(EVER_FIRED)
    # Every slot keeps that WAL until the server next logs its running transactions.
    assert fired - {("WalfeedRetainsLog", table) for table in tables[1:]} == expected
    assert {rule["name"] for rule in prometheus.rules() if rule["type"] == "alerting"} == {
        name for name, _ in expected
    }

    standby.kill()
    down = 'ALERTS{alertname="WalfeedReaderDown"}'
    wait_for(lambda: ("WalfeedReaderDown", "paired") in alerts(down), "the pair is missed")
    assert {rule["health"] for rule in prometheus.rules()} == {"ok"}
    stale.kill()  # Before its role is dropped.
