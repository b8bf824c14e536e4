-- Any role may call these. Each looks for a grant to a role that the caller is a member of.

CREATE FUNCTION walfeed.peek(slot name, max_events int DEFAULT 10000)
RETURNS TABLE (lsn pg_lsn, data text)
LANGUAGE C
AS 'MODULE_PATHNAME', 'walfeed_peek';

COMMENT ON FUNCTION walfeed.peek IS 'the next transactions of a granted slot, and the position reached';

CREATE FUNCTION walfeed.confirm(slot name, lsn pg_lsn) RETURNS void
LANGUAGE C
AS 'MODULE_PATHNAME', 'walfeed_confirm';

COMMENT ON FUNCTION walfeed.confirm IS 'moves a granted slot to a position that peek gave';

CREATE FUNCTION walfeed.load(slot name, tables text DEFAULT NULL) RETURNS SETOF text
LANGUAGE C
AS 'MODULE_PATHNAME', 'walfeed_load';

COMMENT ON FUNCTION walfeed.load IS 'the existing rows as events, under the options of a granted slot';
