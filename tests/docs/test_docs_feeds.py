from docs.pages import examples
from docs.user import ORDERS, new_rows

PAGE = "docs/guides/feeds.md"


@examples(PAGE, create="INSERT INTO", read="feed=east", rename="RENAME", shown='"op":"resync"')
def test_a_feed_is_read_and_edited(user, example):
    assert user.sql(example.create) == "public.orders|{order_id,region,amount}|region = $$east$$|"
    writes = """INSERT INTO orders VALUES (1, 'west', 5, 'x'), (2, 'west', 6, 'y');
                UPDATE orders SET region = 'east' WHERE order_id = 1"""
    printed = user.sh(example.read, writes=writes)
    assert new_rows(printed) == [{"order_id": 1, "region": "east", "amount": 5}]

    user.sql("SELECT walfeed.capture_ddl(true)")
    user.sql(example.rename)
    user.sql("INSERT INTO orders VALUES (3, 'east', 7, 'z')")
    printed = user.changes("east", "feed", "east", "ddl", "on", "transactions", "off")
    *_, resync, _ddl, insert = printed.splitlines()
    example.shown.assert_shows(resync)
    assert new_rows(insert) == [{"order_id": 3, "region": "east", "total": 7}]


@examples(PAGE, check="problem IS NOT NULL")
def test_checking_options(user, example):
    user.sql(ORDERS + "CREATE EXTENSION walfeed")
    found = user.sql(example.check)
    assert found.startswith("public.orders|") and "REPLICA IDENTITY FULL" in found
    user.sql("ALTER TABLE orders REPLICA IDENTITY FULL")
    assert user.sql(example.check) == ""


@examples(PAGE, mend="CREATE TABLE IF NOT EXISTS", silence="warn_of_subscribers")
def test_the_statements_for_a_publication_of_all_tables(user, example):
    """They are the finding's own, which tests/extension/ follows with a subscription."""
    user.sql("CREATE EXTENSION walfeed; CREATE PUBLICATION everything FOR ALL TABLES")
    user.create_slot("subscriber", "pgoutput")
    remedy = "SELECT remedy FROM walfeed.diagnose('0') WHERE code = 'feeds_published'"
    assert " ".join(example.mend.use().split()) in user.sql(remedy)
    user.sql(example.silence)
    assert user.sql(remedy) == ""
