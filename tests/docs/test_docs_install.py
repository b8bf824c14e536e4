import pytest

from docs.pages import examples

PAGE = "docs/getting-started/install.md"
VERSION = "SELECT extversion FROM pg_extension WHERE extname = 'walfeed'"
NEWEST = "SELECT default_version FROM pg_available_extensions WHERE name = 'walfeed'"


@examples(PAGE, allow="ALTER SYSTEM SET output_plugin_libraries")
def test_allowing_the_plugin(user, example, alter_system):
    if not user.sql("SELECT name FROM pg_settings WHERE name = 'output_plugin_libraries'"):
        pytest.skip("needs a server with output_plugin_libraries")
    alter_system("output_plugin_libraries = pgoutput")
    user.sql(example.allow)
    user.wait_for_setting("output_plugin_libraries", "pgoutput, test_decoding, walfeed")
    user.create_slot("allowed")
    assert user.slots() == ["allowed"]


@examples(PAGE, create="CREATE EXTENSION")
def test_creating_the_extension(user, example):
    user.sql(example.create)
    assert user.sql(VERSION) == user.sql(NEWEST)


@examples("docs/guides/upgrading.md", update="ALTER EXTENSION", remove="DROP EXTENSION")
def test_the_life_of_the_extension(user, example):
    user.sql("CREATE EXTENSION walfeed")
    user.sql("INSERT INTO walfeed.feeds VALUES ('all', '*.*'); SELECT walfeed.capture_ddl(true)")
    for plugin in ("walfeed", "walfeed_wal2json", "pgoutput"):
        user.create_slot(plugin, plugin)

    user.sql(example.update)
    assert user.sql(VERSION) == user.sql(NEWEST)
    assert user.sql("SELECT name FROM walfeed.feeds") == "all"

    user.sql(example.remove)
    assert user.slots() == ["pgoutput"]
    assert user.sql(f"{VERSION}; SELECT to_regnamespace('walfeed')") == ""
