-- The findings, worst first. The caller defines `slot_health`: diagnose() as the view, and
-- `walfeed doctor` as the view's query.
WITH limits AS MATERIALIZED (
\ir limits.sql
), watched AS MATERIALIZED (
\ir watch.sql
), physical_slots AS (
\ir physical_slots.sql
), published_feeds AS (
\ir ../tables/published.sql
), findings (slot_name, severity, code, finding, remedy) AS ((
\ir findings/logical.sql
) UNION ALL (
\ir findings/standbys.sql
) UNION ALL (
\ir findings/archiver.sql
) UNION ALL (
\ir findings/subscribers.sql
))
SELECT slot_name, severity, code,
       concat_ws(' ', finding, 'The slot is granted to role ' || quote_ident(granted_to) || '.')
           AS finding,
       remedy
FROM findings LEFT JOIN slot_health USING (slot_name)
ORDER BY severity <> 'critical', slot_name, code
