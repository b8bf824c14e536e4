-- Both run with the caller's privileges: what the server hides from the caller is null.

-- A view binds its names now, and the schema may have been made by someone else.
SET LOCAL search_path = pg_catalog, pg_temp;
CREATE VIEW walfeed.slot_health AS
\ir slot_health.sql
;
SET LOCAL search_path = walfeed, pg_temp;

CREATE FUNCTION walfeed.diagnose(
    watch interval DEFAULT '1 second',
    max_lag text DEFAULT '64MB',
    max_idle interval DEFAULT '5 minutes',
    max_transaction_time interval DEFAULT '5 minutes',
    max_xmin_age bigint DEFAULT 200000000,
    max_spill text DEFAULT '256MB',
    max_retention_share double precision DEFAULT 0.8)
RETURNS TABLE (slot_name name, severity text, code text, finding text, remedy text)
LANGUAGE sql VOLATILE
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $diagnose$
WITH limits AS MATERIALIZED (
\ir limits.sql
), watched AS MATERIALIZED (
\ir watch.sql
), slot_health AS (
    SELECT * FROM walfeed.slot_health
)
SELECT * FROM (
\ir findings.sql
) AS findings
$diagnose$;

COMMENT ON VIEW walfeed.slot_health IS 'positions, lag, retained WAL and spills of logical slots';
COMMENT ON FUNCTION walfeed.diagnose IS 'what is wrong with the logical slots, and what to do';

REVOKE ALL ON FUNCTION walfeed.diagnose FROM PUBLIC;
GRANT EXECUTE ON FUNCTION walfeed.diagnose TO pg_monitor;
GRANT SELECT ON walfeed.slot_health TO pg_monitor;
