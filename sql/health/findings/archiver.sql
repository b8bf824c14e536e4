-- WAL that waits for the archiver. The files tell more than pg_stat_archiver, which counts no
-- failure for a command that is empty, hangs or is not found.
WITH backlog AS (
    SELECT min(modification) AS oldest,
           count(*) * pg_size_bytes(current_setting('wal_segment_size')) AS bytes
    FROM walfeed.list_files('archive_status') AS file
    WHERE name LIKE '%.ready'
      AND (current_setting('archive_mode') = 'always'
           OR current_setting('archive_mode') = 'on' AND NOT pg_is_in_recovery())
    HAVING count(*) > 0
),

archiver AS (
    SELECT last_failed_wal,
           last_failed_time > coalesce(last_archived_time, '-infinity') AS is_failing
    FROM pg_stat_archiver
)

SELECT NULL::name, 'warning', 'archiver_behind',
       format('%s of WAL waits to be archived, the oldest since %s. %sThe server keeps it, '
              'whatever max_slot_wal_keep_size says.',
              pg_size_pretty(bytes), date_trunc('second', oldest),
              CASE WHEN is_failing THEN format('The last attempt, on %s, failed. ', last_failed_wal)
              END),
       'Look in the server''s log for the archiver''s error. Mend archive_command or '
       'archive_library, or what it writes to, and run SELECT pg_reload_conf(); that loses nothing.'
FROM backlog, archiver, limits
WHERE clock_timestamp() - oldest > max_idle OR is_failing AND bytes > max_lag
