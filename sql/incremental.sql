-- Incremental loads. All of these run with the caller's privileges.

CREATE FUNCTION walfeed.write_reload_request(table_id oid, slot name) RETURNS void
LANGUAGE C
AS 'MODULE_PATHNAME', 'walfeed_request_reload';

COMMENT ON FUNCTION walfeed.write_reload_request IS 'internal: what request_reload does';

CREATE FUNCTION walfeed.request_reload("table" regclass, slot name DEFAULT NULL) RETURNS void
LANGUAGE sql
RETURN walfeed.write_reload_request("table", slot);

COMMENT ON FUNCTION walfeed.request_reload IS 'asks the readers of a table, or the reader of one slot, to load it again';

CREATE FUNCTION walfeed.selected_tables(VARIADIC options text[] DEFAULT '{}')
RETURNS TABLE (schema_name text, table_name text, table_id oid, rules text)
LANGUAGE C STRICT
AS 'MODULE_PATHNAME', 'walfeed_selected_tables';

COMMENT ON FUNCTION walfeed.selected_tables IS 'internal: the tables that events are sent under, with a digest of their rules';

CREATE FUNCTION walfeed.read_chunk(
    schema_name name, table_name name, partition_id oid, after text, max_rows bigint,
    VARIADIC options text[] DEFAULT '{}')
RETURNS SETOF text
LANGUAGE C
AS 'MODULE_PATHNAME', 'walfeed_read_chunk';

COMMENT ON FUNCTION walfeed.read_chunk IS 'internal: the next rows of a table, in the order of its key';

CREATE FUNCTION walfeed.read_unchanged(refs text, must_wait boolean, VARIADIC options text[] DEFAULT '{}')
RETURNS SETOF text
LANGUAGE C STRICT
AS 'MODULE_PATHNAME', 'walfeed_read_unchanged';

COMMENT ON FUNCTION walfeed.read_unchanged IS 'internal: the large values that events left out';
