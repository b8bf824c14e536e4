import hmac

import pytest

from docs.pages import examples
from docs.user import ORDERS, new_rows
from scripts.scratch import commands

PAGE = "docs/guides/filtering.md"


@examples(PAGE, read="-S early")
def test_the_first_example(user, example):
    user.sql(ORDERS + "ALTER TABLE orders ADD note text")
    writes = """INSERT INTO orders VALUES (1, 'east', 5, 'x'), (1000, 'east', 5, 'y');
                UPDATE orders SET amount = 6"""
    assert new_rows(user.sh(example.read, writes=writes)) == [
        {"order_id": 1, "region": "east", "amount": amount} for amount in (5, 6)
    ]


@examples(PAGE, write="CREATE TABLE orders", read="-S east", shown='"amount":9.50')
def test_a_regional_feed(user, example):
    user.sql(example.write)
    example.shown.assert_shows(user.sh(example.read))


@examples(PAGE, write="CREATE SCHEMA app", read="-S tenants_100", shown='"schema":"app"')
def test_tenant_ranges(user, example):
    user.sql(example.write)
    example.shown.assert_shows(user.sh(example.read))


@pytest.mark.usefixtures("alter_system")  # It undoes the example's setting.
@examples(PAGE, key="urandom", write="SCHEMA crm", read="-S analytics", shown='"schema":"crm"')
def test_a_masked_feed(user, example, server):
    key = server.folder / "walfeed.key"
    replace = {"/var/lib/postgresql/walfeed.key": key}
    user.sh(example.key, replace, cwd=server.folder, **commands.server_account())
    user.wait_for_setting("walfeed.mask_key_file", str(key))
    assert (key.stat().st_size, key.stat().st_mode & 0o777) == (32, 0o600)

    user.sql(example.write)
    printed = user.sh(example.read)
    example.shown.assert_shows(printed)
    assert hmac.new(key.read_bytes(), b"ada@example.com", "sha256").hexdigest() in printed


@examples(PAGE, shown='"op":"resync"')
def test_truncating_a_partition(user, example):
    user.sql("""CREATE TABLE orders (id int) PARTITION BY LIST (id);
                CREATE TABLE part PARTITION OF orders DEFAULT""")
    user.create_slot("east")
    user.sql("TRUNCATE part")
    example.shown.assert_shows(user.changes("east", "transactions", "off"))
