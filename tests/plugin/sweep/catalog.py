"""What pg_type says of a type."""

from typing import NamedTuple


class Type(NamedTuple):
    name: str
    oid: int
    sql: str
    kind: str
    # The type under a domain.
    base: str | None
    length: int
    has_array: bool
    # A format that calls the input function on a text.
    input: str

    @property
    def schema(self):
        """Where the sweep keeps its tables of this type."""
        return f"of_{self.name}"


def describe(db, name):
    [row] = db.rows(
        """SELECT typname, t.oid, format('%%s."%%s"', typnamespace::regnamespace, typname), typtype,
                  (SELECT typname FROM pg_type WHERE oid = t.typbasetype), typlen, typarray <> 0,
                  format('%%s(({})::cstring%%s)', typinput, CASE pronargs WHEN 3 THEN ', 0, -1' END)
           FROM pg_type AS t JOIN pg_proc AS p ON p.oid = typinput WHERE typname = %s""",
        name,
    )
    return Type(*row)
