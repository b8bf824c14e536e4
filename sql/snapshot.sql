-- Two functions that take the plugin's options. Both run with the caller's privileges.

CREATE FUNCTION walfeed.snapshot(VARIADIC options text[] DEFAULT '{}')
RETURNS SETOF text
LANGUAGE C STRICT
AS 'MODULE_PATHNAME', 'walfeed_snapshot';

COMMENT ON FUNCTION walfeed.snapshot IS 'the existing rows as events, under the plugin''s options';

CREATE FUNCTION walfeed.check_options(VARIADIC options text[] DEFAULT '{}')
RETURNS TABLE (table_name text, columns text[], row_filter text, problem text)
LANGUAGE C STRICT
AS 'MODULE_PATHNAME', 'walfeed_check_options';

COMMENT ON FUNCTION walfeed.check_options IS 'what the plugin''s options select, and what would stop a reader';
