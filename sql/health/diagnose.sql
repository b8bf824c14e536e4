-- The install script puts CREATE FUNCTION before this, and an upgrade CREATE OR REPLACE FUNCTION.
walfeed.diagnose(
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
WITH slot_health AS (
    SELECT * FROM walfeed.slot_health
)
SELECT * FROM (
\ir diagnosis.sql
) AS diagnosis
$diagnose$;

COMMENT ON FUNCTION walfeed.diagnose IS 'what holds WAL or stalls a slot, and what to do';
