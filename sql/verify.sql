-- For `walfeed verify`. All of these run with the caller's privileges.

CREATE FUNCTION walfeed.selected_rows(VARIADIC options text[] DEFAULT '{}')
RETURNS TABLE (schema_name text, table_name text, holder text, relation text, condition text, problem text)
LANGUAGE C STRICT
AS 'MODULE_PATHNAME', 'walfeed_selected_rows';

COMMENT ON FUNCTION walfeed.selected_rows IS 'internal: where a query finds the rows that the options select';

CREATE FUNCTION walfeed.mask(value text, method text, encoding text) RETURNS text
LANGUAGE C STRICT STABLE
AS 'MODULE_PATHNAME', 'walfeed_mask';

COMMENT ON FUNCTION walfeed.mask IS 'internal: a value as the mask hash or last4 gives it';

CREATE FUNCTION walfeed.visible_position(must_wait boolean) RETURNS text
LANGUAGE C STRICT
AS 'MODULE_PATHNAME', 'walfeed_visible_position';

COMMENT ON FUNCTION walfeed.visible_position IS 'internal: a position past every commit that a query can see';
