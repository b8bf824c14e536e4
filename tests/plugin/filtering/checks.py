"""Short ways to say what a selection should send."""

from contextlib import contextmanager

from support import raises_sqlstate


@contextmanager
def case(description):
    """Names the case that failed in a loop. Cases share a database, which is slow to make."""
    try:
        yield
    except BaseException as failure:
        failure.add_note(f"case: {str(description)[:500]}")
        raise


def brief(event):
    """(op, table, the new row or else the key); for a truncate, (op, its sorted tables)."""
    if event["op"] == "truncate":
        return ("truncate", sorted(table["table"] for table in event["tables"]))
    if event["op"] == "resync":
        return ("resync", event["table"], event["reason"])
    return (event["op"], event["table"], event["new"] if "new" in event else event["key"])


def sent(reader, **options):
    """The changes in brief, leaving the slot where it is."""
    return [brief(event) for event in reader.changes(peek=True, **options)]


def ids(reader, **options):
    """The column `id` of each new row, leaving the slot where it is."""
    return [row["id"] for row in reader.new_rows(peek=True, **options)]


def refused(reader, sqlstate, *words, **options):
    """The error that reading must end in."""
    with case(options), raises_sqlstate(sqlstate, *words) as error:
        reader.events(**options)
    return error


def warnings(db):
    return [line for line in db.log().splitlines() if " WARNING: " in line]
