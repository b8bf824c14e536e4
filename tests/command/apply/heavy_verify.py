"""Ten million rows, which take minutes. To collect this file, name it; `-s` shows the seconds."""

import json
import subprocess
import time

import pytest

pytestmark = pytest.mark.timeout(3600)

ROWS = 10_000_000
ONE_OF_EACH = {"missing": 1, "extra": 1, "different": 1}
# The key, the selection and what is found. Without a key, a changed row is missing and extra.
CASES = {
    "keyed": ("PRIMARY KEY", "t", ONE_OF_EACH),
    "keyless": ("", "t", {"missing": 2, "extra": 2, "different": 0}),
    "masked key": ("PRIMARY KEY", "t MASK (id hash)", ONE_OF_EACH),
}


@pytest.mark.parametrize("case", CASES)
def test_three_rows_among_ten_million(source, target, make_apply, case):
    key, selection, expected = CASES[case]
    key_file = source.server.folder / "heavy.key"
    key_file.write_text("a key of more than sixteen bytes")
    key_file.chmod(0o644)
    source.run(
        f"ALTER DATABASE {source.name} SET walfeed.mask_key_file = '{key_file}'",
        f"CREATE TABLE t (id bigint {key}, n int, note text)",
        f"INSERT INTO t SELECT g, g, 'note ' || g FROM generate_series(1, {ROWS}) g",
        "VACUUM ANALYZE t",
    )
    # The harness's own ways to run a command give up too soon for this size.
    apply = make_apply(source, target)
    load = "--snapshot", "--until-caught-up", "-o", f"tables={selection}"
    subprocess.run([*apply.words("apply"), *load], check=True)
    target.run(
        f"UPDATE t SET note = 'wrong' WHERE n = {ROWS // 3}",
        f"DELETE FROM t WHERE n = {ROWS // 2}",
        "INSERT INTO t VALUES ('0', 0, 'extra')",
    )
    start = time.monotonic()
    result = subprocess.run([*apply.words("verify"), "--json"], capture_output=True, text=True)
    print(f"\n{case}: verified in {time.monotonic() - start:.1f} s")
    assert result.returncode == 3, result.stderr
    report = json.loads(result.stdout)
    assert (report["rows"], report["undecided"]) == (ROWS, 0)
    assert {kind: report[kind] for kind in expected} == expected
