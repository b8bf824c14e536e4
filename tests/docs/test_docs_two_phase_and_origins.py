from docs.pages import examples
from docs.user import events, new_rows


@examples(
    "docs/guides/prepared-transactions.md",
    prepare="PREPARE TRANSACTION",
    shown='"op":"begin_prepare"',
)
def test_a_prepared_transaction(user, example):
    _slot, printed = user.sql(example.prepare).split("\n", 1)
    example.shown.assert_shows(printed)


@examples("docs/guides/origins.md", mark="pg_replication_origin_create")
def test_an_origin(user, example):
    user.sql("CREATE TABLE t (n int)")
    user.create_slot("east")
    user.sql(example.mark.use() + "INSERT INTO t VALUES (1)")
    printed = user.changes("east")
    assert (events(printed)[0]["origin"], new_rows(printed)) == ("west", [{"n": 1}])
