-- The health view and its functions. They run with the caller's privileges, and what the server
-- hides from the caller is null.

-- A view resolves its names when it is created. Another role may have created the schema walfeed
-- and put functions or operators in it, so it must not be on the search path then.
SET LOCAL search_path = pg_catalog, pg_temp;

\ir list_files.sql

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
