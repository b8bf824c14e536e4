"""Values that nest deeply."""


def create_nested_row(db, depth):
    """Table `t`, whose one row is `{"v":{"v":...1}}` with composites nested `depth` deep."""
    types = (f"CREATE TYPE c{n + 1} AS (v c{n})" for n in range(depth))
    db.run(f"CREATE DOMAIN c0 AS int; {'; '.join(types)}; CREATE TABLE t (v c{depth})")
    document = '{"v":' * (depth + 1) + "1" + "}" * (depth + 1)
    db.rows("INSERT INTO t SELECT * FROM json_populate_record(NULL::t, %s)", document)
    return document
