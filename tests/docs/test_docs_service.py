import json
import re

from docs.pages import examples
from docs.user import ORDERS, new_rows
from scripts.peers import free_port
from scripts.scratch import CHECKOUT

PAGE = "docs/guides/service.md"

# The page's reader uses a second terminal, once the first says that the tables are loaded.
SESSION = """
export SHOP_PASSWORD=unused
{check}
command {run} 2> log &
until grep -q 'all tables are loaded' log; do kill -0 $!; sleep 0.05; done
until curl -s {address}/healthz | grep -q streaming; do sleep 0.05; done
until curl -s {address}/metrics | grep -q ^walfeed_retained; do sleep 0.05; done
{curl}
kill $!
"""


@examples(PAGE, config='command = "tail"', run="run --check", curl="curl -s")
def test_a_file_is_checked_run_and_scraped(user, example):
    user.sql(
        ORDERS
        + """CREATE TABLE customers (id int PRIMARY KEY, name text, email text);
             CREATE EXTENSION walfeed; SELECT walfeed.capture_ddl(true);
             INSERT INTO customers VALUES (1, 'a', 'b')"""
    )
    address = f"127.0.0.1:{free_port()}"
    own = {"127.0.0.1:9187": address}
    (user.folder / "orders.toml").write_text(example.config.use(own))
    check, run = example.run.use().splitlines()
    printed = user.sh(
        SESSION.format(check=check, run=run, address=address, curl=example.curl.use(own))
    )
    assert printed.startswith("streaming\n")
    assert new_rows((user.folder / "orders.jsonl").read_text()) == [{"id": 1, "name": "a"}]

    page = (CHECKOUT / PAGE).read_text()
    table = page.partition("| Metric |")[2].partition("\n\n")[0]
    assert set(re.findall(r"# TYPE (\w+)", printed)) == set(re.findall(r"walfeed_\w+", table))
    [shown] = re.findall(r'^\{"level".*', page, re.M)
    entries = map(json.loads, (user.folder / "log").read_text().splitlines())
    assert json.loads(shown) | {"time": ""} in [entry | {"time": ""} for entry in entries]
