-- Both run with the caller's privileges: what the server hides from the caller is null.

-- A view binds its names now, and the schema may have been made by someone else.
SET LOCAL search_path = pg_catalog, pg_temp;
CREATE VIEW walfeed.slot_health AS
\ir slot_health.sql
;
SET LOCAL search_path = walfeed, pg_temp;

CREATE FUNCTION
\ir diagnose.sql

COMMENT ON VIEW walfeed.slot_health IS 'positions, lag, retained WAL and spills of logical slots';

REVOKE ALL ON FUNCTION walfeed.diagnose FROM PUBLIC;
GRANT EXECUTE ON FUNCTION walfeed.diagnose TO pg_monitor;
GRANT SELECT ON walfeed.slot_health TO pg_monitor;
