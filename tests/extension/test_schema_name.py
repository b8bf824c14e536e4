"""The extension's schema enters the default search path of a role that has its name."""

import re
from contextlib import closing

from support import Connection, raises_sqlstate


def test_the_hint_gives_the_role_its_path_back(make_db):
    def as_the_role(statement):
        with closing(Connection(f"{db.dsn} user=walfeed")) as connection:
            connection.run(statement)

    db = make_db()
    db.run("CREATE ROLE walfeed LOGIN", "GRANT CREATE ON SCHEMA public TO walfeed")
    try:
        as_the_role("CREATE TABLE feeds (url text)")
        db.run("CREATE EXTENSION walfeed")
        [warning] = db.raw.notices
        with raises_sqlstate("42501"):
            as_the_role("CREATE TABLE t ()")
        db.run(re.search("ALTER ROLE .*;", warning)[0])
        as_the_role("CREATE TABLE t AS SELECT url FROM feeds")
    finally:
        db.run("DROP OWNED BY walfeed", "DROP ROLE walfeed")
