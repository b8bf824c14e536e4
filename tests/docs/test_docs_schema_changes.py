from docs.pages import examples


@examples("docs/guides/schema-changes.md", alter="capture_ddl", read="ddl=on", shown='"op":"ddl"')
def test_the_event(user, example):
    user.sql(example.alter)
    example.shown.assert_shows(user.sh(example.read))
