CREATE FUNCTION walfeed.table_errors(VARIADIC options text[] DEFAULT '{}')
RETURNS TABLE (schema_name text, table_name text, cause text)
LANGUAGE C STRICT
AS 'MODULE_PATHNAME', 'walfeed_table_errors';

COMMENT ON FUNCTION walfeed.table_errors IS 'internal: the tables that on-table-error=resync would leave out';
