from docs.pages import examples, find

PAGE = "docs/getting-started/first-changes.md"


@examples(
    PAGE,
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


def as_newcomer(script):
    return f"export PGUSER=newcomer\n{script}"


def psql(sql):
    return f"psql -v ON_ERROR_STOP=1 shop <<'END'\n{sql}\nEND"


def follow_the_install_page(user):
    create = find("docs/getting-started/install.md", "createuser")
    user.sh("dropdb shop")
    user.adopt_role("newcomer")
    superuser = user.sql("SELECT current_user", "postgres")
    replace = {"sudo -u postgres": f"PGUSER={superuser}", "$USER": "newcomer"}
    user.sh(as_newcomer(create.use(replace)))


@examples(PAGE, write="CREATE TABLE", read="-S first\n", clean="dropdb")
def test_the_install_pages_role_can_follow_this_one_and_clean_up(user, example):
    follow_the_install_page(user)
    for _ in range(2):
        user.sh(as_newcomer(psql(example.write.use())))
        assert '"op":"insert"' in user.sh(as_newcomer(example.read.use()))
        assert "first" in user.sh(as_newcomer("walfeed doctor -d shop || true"))
        user.sh(as_newcomer(example.clean.use()))
        assert user.slots() == []


@examples("docs/guides/initial-load.md", create="CREATE EXTENSION", load="=incremental")
def test_that_role_needs_a_superuser_only_for_the_extension_to_load(user, example):
    follow_the_install_page(user)
    extension, capture, rest = example.create.use().split("\n", 2)
    user.sql(f"{extension}\n{capture}")
    user.sh(as_newcomer(psql(rest)))
    user.sh(as_newcomer(example.load.use()))
    assert '"op":"read"' in (user.folder / "orders.jsonl").read_text()
