from docs.pages import examples
from docs.user import events


@examples(
    "docs/reference/options.md", client="pg_recvlogical", function="pg_logical_slot_peek_changes"
)
def test_both_ways_to_give_options(user, example):
    user.sql("CREATE TABLE t (n bigint)")
    begin, relation, insert, _ = events(user.sh(example.client, writes="INSERT INTO t VALUES (1)"))
    assert relation["op"] == "relation"
    assert (insert["new"], insert["xid"], insert["seq"]) == ({"n": "1"}, begin["xid"], 1)

    user.sql("INSERT INTO t VALUES (2)")
    *_, relation, insert, _ = events(user.sql(example.function))
    assert (relation["op"], insert["new"]) == ("relation", {"n": "2"})
