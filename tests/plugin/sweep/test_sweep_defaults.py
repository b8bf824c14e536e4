"""The value of a column that is newer than a row comes from the catalog, and not from the row."""

from plugin.sweep.builtin_types import VALUES
from plugin.sweep.catalog import describe
from plugin.sweep.history import prepare
from plugin.sweep.samples import Samples, parse
from support.samples import seeded

LIMIT = 126


def add_columns(db, samples):
    """Give a table's one row a column for each sample, without rewriting it."""
    schema, sql = samples.schema, samples.type.sql
    columns = (f"ADD c{s.number} {sql} DEFAULT {schema}.sample({s.number})" for s in samples.all)
    db.run(
        f"""CREATE FUNCTION {schema}.sample(int) RETURNS {sql} STABLE
                RETURN (SELECT a FROM {schema}.given WHERE number = $1);
            CREATE TABLE {schema}.t AS SELECT;
            ALTER TABLE {schema}.t REPLICA IDENTITY FULL, {", ".join(columns)}"""
    )


def test_the_default_of_an_added_column(db, reader):
    prepare(db)
    rng, expected = seeded("sweep/defaults"), {}
    for name in VALUES:
        samples = Samples(db, describe(db, name), rng)
        add_columns(db, samples)
        expected[samples.schema] = tuple(
            (f"c{sample.number}", sample.shapes["alone"].json)
            for sample in samples.all
            if sample.length <= LIMIT
        )

    def rows(lines, op, field):
        events = (dict(parse(line)) for line in lines)
        return {event["schema"]: event[field] for event in events if event["op"] == op}

    loaded = db.column("SELECT walfeed.snapshot('max-value-bytes', %s)", str(LIMIT))
    assert rows(loaded, "read", "new") == expected
    db.run(*(f"DELETE FROM {schema}.t" for schema in expected))
    assert rows(reader.lines(max_value_bytes=LIMIT), "delete", "old") == expected
