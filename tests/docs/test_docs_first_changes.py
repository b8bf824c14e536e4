from docs.pages import examples


@examples(
    "docs/getting-started/first-changes.md",
    write="CREATE TABLE",
    read="-S first\n",
    shown='"op":"begin"',
    select="-o tables",
    selected='"order_id":100',
    drop="pg_drop_replication_slot",
)
def test_from_a_new_slot_to_dropping_it(user, example):
    user.sql(example.write)
    example.shown.assert_shows(user.sh(example.read))
    example.selected.assert_shows(user.sh(example.select))
    user.sql(example.drop)
    assert user.slots() == []
