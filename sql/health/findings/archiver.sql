-- WAL that waits for the archiver. The files tell more than pg_stat_archiver, which counts no
-- failure for a command that is empty, hangs or is not found. slot_health.sql explains ts_stat().
WITH backlog AS (
    SELECT files, oldest, files * pg_size_bytes(current_setting('wal_segment_size')) AS bytes
    FROM ts_stat(CASE WHEN has_function_privilege('pg_catalog.pg_ls_archive_statusdir()', 'EXECUTE')
                      THEN $probe$
             SELECT pg_catalog.array_to_tsvector(ARRAY[pg_catalog.row_to_json(ready)::text])
             FROM (SELECT pg_catalog.count(*) AS files, pg_catalog.min(modification) AS oldest
                   FROM pg_catalog.pg_ls_archive_statusdir()
                   WHERE pg_catalog.textlike(name, '%.ready')) AS ready $probe$ END),
         json_to_record(word::json) AS ready (files bigint, oldest timestamptz)
    WHERE current_setting('archive_mode') = 'always'
       OR current_setting('archive_mode') = 'on' AND NOT pg_is_in_recovery()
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
