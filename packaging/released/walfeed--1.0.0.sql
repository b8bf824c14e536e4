
-- sql/schema.sql

\echo Use "CREATE EXTENSION walfeed" to load this file. \quit

-- Each object has privileges of its own.
GRANT USAGE ON SCHEMA walfeed TO PUBLIC;

-- sql/health/objects.sql

-- Both run with the caller's privileges: what the server hides from the caller is null.

-- A view binds its names now, and the schema may have been made by someone else.
SET LOCAL search_path = pg_catalog, pg_temp;
CREATE VIEW walfeed.slot_health AS
-- One row per logical slot. A bare query: the view wraps it, and `walfeed doctor` sends it.
--
-- A statement fails if it so much as names a function that the server lacks or the caller
-- may not run. So the listings of files are strings, run by ts_stat(), the one built-in
-- that runs a query on every build (query_to_xml needs libxml). A row comes back as a
-- "word" of JSON, and a null query gives no rows. The strings are parsed under the
-- caller's search path, so they qualify every name and use no operator.
WITH server AS MATERIALIZED (
    SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                ELSE pg_current_wal_flush_lsn() END AS current_lsn,
           pg_size_bytes(current_setting('wal_segment_size')) AS segment_bytes,
           has_function_privilege('pg_catalog.pg_ls_waldir()', 'EXECUTE') AS can_list_wal,
           CASE WHEN has_function_privilege('pg_catalog.pg_ls_dir(text, bool, bool)', 'EXECUTE')
                 AND has_function_privilege('pg_catalog.pg_stat_file(text, bool)', 'EXECUTE')
                THEN $listing$
                    pg_catalog.concat('pg_replslot/', slot_name) AS folder,
                    pg_catalog.pg_ls_dir(folder, true, false) AS name,
                    pg_catalog.pg_stat_file(pg_catalog.concat(folder, '/', name), true) $listing$
                -- From PostgreSQL 15, and open to pg_monitor.
                WHEN has_function_privilege(
                         to_regprocedure('pg_catalog.pg_ls_replslotdir(text)'), 'EXECUTE')
                THEN 'pg_catalog.pg_ls_replslotdir(slot_name)'
           END AS slot_listing
),

-- Through JSON, a column that this version lacks is null.
slots AS MATERIALIZED (
    SELECT slot.slot_name, slot.plugin, slot.datoid, slot.database, slot.temporary,
           slot.two_phase, slot.active, slot.active_pid, slot.xmin, slot.catalog_xmin,
           slot.restart_lsn, slot.confirmed_flush_lsn, slot.wal_status, slot.safe_wal_size,
           newer.*
    FROM pg_replication_slots AS slot,
         jsonb_to_record(to_jsonb(slot)) AS newer (
             inactive_since timestamptz, conflicting boolean, invalidation_reason text,
             synced boolean)
    WHERE slot.slot_type = 'logical'
),

-- Listed after the end of the WAL is fixed, lest a newer file seem missing. The shuffle is
-- for ts_stat(), whose tree is not balanced.
present_wal AS MATERIALIZED (
    SELECT right(name, 16) AS suffix, max(modification) AS modified
    FROM server,
         ts_stat(CASE WHEN can_list_wal THEN $probe$
             SELECT pg_catalog.array_to_tsvector(ARRAY[pg_catalog.row_to_json(file)::text])
             FROM pg_catalog.pg_ls_waldir() AS file ORDER BY pg_catalog.random() $probe$ END),
         json_to_record(word::json) AS file (name text, modification timestamptz)
    WHERE name ~ '^[0-9A-F]{24}$'
    GROUP BY suffix
),

needed_wal AS (
    SELECT slot_name,
           segment = div(confirmed_flush_lsn - '0/0', segment_bytes) AS holds_confirmed,
           upper(lpad(to_hex(segment / per_4gb), 8, '0') || lpad(to_hex(segment % per_4gb), 8, '0'))
               AS suffix
    FROM server, slots,
         CAST(4294967296 / segment_bytes AS bigint) AS per_4gb,
         generate_series(div(restart_lsn - '0/0', segment_bytes)::bigint,
                         div(current_lsn - '0/1', segment_bytes)::bigint) AS segment
    WHERE can_list_wal AND wal_status <> 'lost'
),

-- wal_status knows only what the server itself removed, so look for each file.
wal_files AS (
    SELECT slot_name,
           count(*) FILTER (WHERE modified IS NULL) AS missing,
           min(suffix COLLATE "C") FILTER (WHERE modified IS NULL) AS first_missing,
           max(modified) FILTER (WHERE holds_confirmed) AS confirmed_written
    FROM needed_wal LEFT JOIN present_wal USING (suffix)
    GROUP BY slot_name
),

spill_files AS (
    SELECT found.*
    FROM server,
         ts_stat(CASE WHEN slot_listing IS NOT NULL THEN format($probe$
             SELECT pg_catalog.array_to_tsvector(ARRAY[pg_catalog.row_to_json(found)::text])
             FROM (SELECT slot_name, pg_catalog.count(size) AS files, pg_catalog.sum(size) AS bytes
                   FROM pg_catalog.pg_replication_slots, %s
                   WHERE pg_catalog.starts_with(name, 'xid-')
                   GROUP BY slot_name) AS found $probe$, slot_listing) END),
         json_to_record(word::json) AS found (slot_name name, files bigint, bytes bigint)
),

-- Empty where the server has no such list, or hides it. A role or database may have its own.
allow_lists AS (
    SELECT 0::oid AS datoid, setting FROM pg_settings WHERE name = 'output_plugin_libraries'
    UNION ALL
    SELECT setdatabase, substr(item, strpos(item, '=') + 1)
    FROM pg_db_role_setting, unnest(setconfig) AS item
    WHERE starts_with(item, 'output_plugin_libraries=')
      AND EXISTS (SELECT FROM pg_settings WHERE name = 'output_plugin_libraries')
)

SELECT slot.slot_name,
       slot.plugin,
       slot.database,
       slot.temporary,
       slot.two_phase,
       coalesce(slot.synced, false) AS synced,
       slot.active,
       slot.active_pid,
       slot.inactive_since,
       sender.application_name,
       sender.client_addr,
       sender.backend_start AS connected_since,
       sender.state,
       sender.reply_time,
       server.current_lsn,
       sender.sent_lsn,
       sender.write_lsn,
       sender.flush_lsn,
       slot.confirmed_flush_lsn,
       slot.restart_lsn,
       -- The slot is read a moment after the end of the WAL, and may have passed it.
       CASE WHEN slot.confirmed_flush_lsn IS NOT NULL
            THEN greatest(server.current_lsn - slot.confirmed_flush_lsn, 0)::bigint
       END AS lag_bytes,
       CASE WHEN slot.confirmed_flush_lsn < server.current_lsn
            THEN wal_files.confirmed_written END AS behind_since,
       CASE WHEN slot.restart_lsn IS NOT NULL AND slot.wal_status <> 'lost'
            THEN greatest(server.current_lsn - slot.restart_lsn, 0)::bigint
       END AS retained_bytes,
       slot.wal_status,
       slot.safe_wal_size,
       CASE WHEN slot.invalidation_reason IS NOT NULL THEN slot.invalidation_reason
            -- PostgreSQL 16 calls every invalidation a conflict; losing WAL clears restart_lsn.
            WHEN slot.conflicting AND slot.restart_lsn IS NOT NULL THEN 'recovery_conflict'
            WHEN slot.wal_status = 'lost' THEN 'wal_removed'
       END AS invalidation_reason,
       CASE WHEN server.can_list_wal THEN coalesce(wal_files.missing, 0) END AS missing_wal_files,
       -- A shell pattern: the listing cannot tell the timeline of a file that is gone.
       ('????????' || wal_files.first_missing) COLLATE "default" AS first_missing_wal_file,
       slot.catalog_xmin,
       greatest(age(slot.xmin), age(slot.catalog_xmin)) AS xmin_age,
       stats.spill_txns,
       stats.spill_count,
       stats.spill_bytes,
       stats.stream_txns,
       stats.stream_count,
       stats.stream_bytes,
       stats.total_txns,
       stats.total_bytes,
       stats.stats_reset,
       CASE WHEN server.slot_listing IS NOT NULL
            THEN coalesce(spill_files.files, 0) END AS spill_files,
       CASE WHEN server.slot_listing IS NOT NULL
            THEN coalesce(spill_files.bytes, 0) END AS spill_file_bytes,
       (SELECT bool_or(coalesce(replace(item[1], '""', '"'), item[2], '') = slot.plugin)
        FROM allow_lists
        LEFT JOIN regexp_matches(setting, '"((?:[^"]|"")*)"|([^,[:space:]]+)', 'g') AS item ON true
        WHERE allow_lists.datoid IN (0, slot.datoid)) AS plugin_allowed
FROM server
CROSS JOIN slots AS slot
LEFT JOIN pg_stat_replication AS sender ON sender.pid = slot.active_pid
LEFT JOIN pg_stat_replication_slots AS stats ON stats.slot_name = slot.slot_name
LEFT JOIN wal_files ON wal_files.slot_name = slot.slot_name
LEFT JOIN spill_files ON spill_files.slot_name = slot.slot_name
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
-- The arguments of diagnose(), by name, with the sizes in bytes.
SELECT $1::interval AS watch,
       pg_size_bytes($2::text) AS max_lag,
       $3::interval AS max_idle,
       $4::interval AS max_transaction_time,
       $5::bigint AS max_xmin_age,
       pg_size_bytes($6::text) AS max_spill,
       $7::double precision AS max_retention_share
), watched AS MATERIALIZED (
-- What each logical slot did during `limits.watch`. A walsender that fails at once holds
-- its slot for about a millisecond, so that is the pace of the samples.
--
-- These functions read shared memory afresh at each call, if called from a select list.
-- In FROM, as in the views over them, the first result would be replayed.
WITH start AS MATERIALIZED (
    SELECT clock_timestamp() + watch AS deadline,
           greatest(extract(epoch FROM watch) * 1000, 0)::bigint AS most_ticks,
           CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                ELSE pg_current_wal_flush_lsn() END AS end_of_wal
    FROM limits
),

ticks AS (
    SELECT tick
    FROM (SELECT deadline, generate_series(0, most_ticks) AS tick FROM start) AS planned
    WHERE CASE WHEN tick = 0 THEN true
               WHEN clock_timestamp() < deadline THEN pg_sleep(0.001) IS NOT NULL END
),

samples AS (
    SELECT tick,
           to_jsonb(pg_get_replication_slots()) AS slot,
           (SELECT jsonb_object_agg((sender).pid, (sender).sent_lsn)
            FROM (SELECT pg_stat_get_wal_senders() AS sender WHERE tick >= 0) AS senders
           ) AS sent_by_pid
    FROM ticks
    OFFSET 0
),

-- One row for each spell in which a slot had the same reader, or none.
spells AS (
    SELECT slot ->> 'slot_name' AS slot_name,
           slot ->> 'active_pid' AS pid,
           slot ->> 'inactive_since' AS inactive_since,
           bool_or(sent_by_pid ? (slot ->> 'active_pid')) AS is_walsender,
           min(tick) AS first_tick,
           max(tick) AS last_tick,
           min((slot ->> 'confirmed_flush_lsn')::pg_lsn) AS first_confirmed,
           max((slot ->> 'confirmed_flush_lsn')::pg_lsn) AS last_confirmed,
           min((sent_by_pid ->> (slot ->> 'active_pid'))::pg_lsn) AS first_sent,
           max((sent_by_pid ->> (slot ->> 'active_pid'))::pg_lsn) AS last_sent
    FROM samples
    GROUP BY 1, 2, 3
)

SELECT slot_name,
       bool_or(pid IS NOT NULL) AS was_held,
       min(first_confirmed) < (SELECT end_of_wal FROM start) AS was_behind,
       coalesce(max(last_confirmed) > min(first_confirmed), false) AS confirmed_more,
       coalesce(bool_or(last_sent > first_sent), false) AS sent_more,
       -- Those that both came and went.
       count(DISTINCT pid) FILTER (
           WHERE is_walsender AND first_tick > 0 AND last_tick < final_tick) AS brief_walsenders,
       -- From PostgreSQL 17 even a reader that came and went between samples leaves a mark.
       count(DISTINCT inactive_since) FILTER (WHERE first_tick > 0) AS releases
FROM (SELECT *, max(last_tick) OVER () AS final_tick FROM spells) AS spells
GROUP BY slot_name
-- A slot made meanwhile has no past to judge.
HAVING min(first_tick) = 0
), slot_health AS (
    SELECT * FROM walfeed.slot_health
)
SELECT * FROM (
-- The findings, worst first. It reads `limits`, `slot_health` and `watched`, which
-- diagnose() and `walfeed doctor` each define from the queries beside this one.
WITH slots AS MATERIALIZED (
    SELECT slot_health.*, limits.*, was_held, confirmed_more, sent_more, brief_walsenders,
           releases,
           invalidation_reason IS NULL AS is_valid,
           -- A single release may be a reader that stopped, or one look through SQL.
           was_behind AND NOT confirmed_more AND NOT synced
               AND (brief_walsenders > 0 OR releases > 1) AS is_looping,
           -- A slot with no confirmed position is being created, and waits for transactions.
           confirmed_flush_lsn IS NULL
               OR confirmed_flush_lsn - restart_lsn > max_lag AS is_held_back,
           CASE WHEN confirmed_flush_lsn IS NULL THEN 'keeps the slot''s creation waiting'
                ELSE format('holds restart_lsn %s behind what the consumer has confirmed',
                            pg_size_pretty(confirmed_flush_lsn - restart_lsn))
           END AS holding,
           format('The slot keeps %s of WAL, and more with every write.',
                  pg_size_pretty(retained_bytes)) AS cost,
           format('SELECT pg_drop_replication_slot(%L)', slot_name) AS drop_statement
    FROM limits, slot_health JOIN watched USING (slot_name)
),

retention AS (
    SELECT pg_size_bytes(current_setting('max_slot_wal_keep_size')) AS limit_bytes
),

-- In any database: decoding restarts from the first record of the oldest open transaction.
-- The text of its query is left out, as it may hold secrets.
oldest_open AS (
    SELECT pid, backend_xid, usename, datname, application_name, state,
           date_trunc('second', clock_timestamp() - xact_start) AS open_for
    FROM pg_stat_activity, limits
    WHERE backend_xid IS NOT NULL AND clock_timestamp() - xact_start > max_transaction_time
    ORDER BY age(backend_xid) DESC LIMIT 1
),

oldest_prepared AS (
    SELECT gid, transaction, owner, database,
           date_trunc('second', clock_timestamp() - prepared) AS open_for
    FROM pg_prepared_xacts, limits
    WHERE clock_timestamp() - prepared > max_transaction_time
    ORDER BY age(transaction) DESC LIMIT 1
),

allowed_plugins AS (
    SELECT coalesce(replace(item[1], '""', '"'), item[2]) AS plugin, place
    FROM pg_settings,
         regexp_matches(setting, '"((?:[^"]|"")*)"|([^,[:space:]]+)', 'g')
             WITH ORDINALITY AS items (item, place)
    WHERE name = 'output_plugin_libraries'
),

findings (slot_name, severity, code, finding, remedy) AS (
    SELECT slot_name, 'critical', 'wal_missing',
           format('WAL files that the slot needs are gone from pg_wal (%s, the first being %s), '
                  'though the server did not remove them. Every reader fails at the gap. %s',
                  missing_wal_files, first_missing_wal_file, cost),
           format('Copy the files back into pg_wal from a WAL archive or a standby; that loses '
                  'nothing. If there is no copy, run %s, create the slot again and reload the '
                  'consumer. That LOSES the changes not yet confirmed.', drop_statement)
    FROM slots WHERE is_valid AND missing_wal_files > 0

    UNION ALL
    SELECT slot_name, 'critical', 'invalidated',
           format('The server has invalidated the slot: %s. It can never be read again, and the '
                  'changes after %s are lost to its consumer.',
                  CASE invalidation_reason
                      WHEN 'wal_removed' THEN 'it needed more WAL than max_slot_wal_keep_size'
                      WHEN 'idle_timeout' THEN 'it was idle past idle_replication_slot_timeout'
                      WHEN 'rows_removed' THEN 'the primary removed catalog rows that it needed'
                      WHEN 'wal_level_insufficient' THEN 'the primary''s wal_level is not logical'
                      WHEN 'recovery_conflict' THEN 'it conflicted with recovery'
                      ELSE invalidation_reason
                  END, confirmed_flush_lsn),
           format('Run %s, create the slot again and reload the consumer; the stream LOSES the '
                  'changes in between. To prevent it, %s.', drop_statement,
                  CASE invalidation_reason
                      WHEN 'wal_removed' THEN 'keep the consumer running or raise the limit'
                      WHEN 'idle_timeout' THEN 'keep the consumer running or raise the timeout'
                      ELSE 'keep wal_level = logical on the primary, and give the standby '
                           'hot_standby_feedback = on and a physical slot'
                  END)
    FROM slots WHERE NOT is_valid

    UNION ALL
    SELECT slot_name, CASE WHEN brief_walsenders > 1 THEN 'critical' ELSE 'warning' END,
           'reconnect_loop',
           format('Readers take the slot and leave without moving it from %s (%s seen in %s). '
                  'The slot looks active at times, but makes no progress. %s',
                  confirmed_flush_lsn, greatest(brief_walsenders, releases), watch, cost),
           'Look in the logs of the server and the consumer for the error that ends each attempt, '
           'and mend its cause; that loses nothing. pg_replication_slot_advance() can skip a '
           'change that always fails, but LOSES every change that it skips.'
    FROM slots WHERE is_valid AND is_looping

    UNION ALL
    SELECT slot_name, 'critical', 'plugin_not_allowed',
           format('The slot''s plugin %s is not in output_plugin_libraries, a list that minor '
                  'upgrades introduced. No reader can start, and a running one cannot '
                  'reconnect. %s', plugin, cost),
           format('Run ALTER SYSTEM SET output_plugin_libraries = %s; SELECT pg_reload_conf(); '
                  'here and on each standby. That loses nothing.',
                  concat_ws(', ', (SELECT string_agg(quote_literal(plugin), ', ' ORDER BY place)
                                   FROM allowed_plugins WHERE plugin <> ''),
                            quote_literal(plugin)))
    FROM slots WHERE is_valid AND NOT plugin_allowed

    UNION ALL
    SELECT slot_name, 'warning', 'inactive',
           format('No reader is connected%s, and the slot is %s behind. %s',
                  ' since ' || date_trunc('second', inactive_since),
                  pg_size_pretty(lag_bytes), cost),
           format('Start the consumer; that loses nothing. If it is gone for good, run %s, which '
                  'LOSES the changes not yet confirmed.', drop_statement)
    FROM slots
    WHERE is_valid AND NOT (active OR synced OR confirmed_more OR is_looping)
      AND (lag_bytes > max_lag OR clock_timestamp() - inactive_since > max_idle)

    UNION ALL
    SELECT slot_name, 'warning', 'not_confirming',
           format('The consumer (process %s, application %L) is connected and has been sent WAL '
                  'up to %s, but %s. %s %s', active_pid, application_name, sent_lsn,
                  CASE WHEN flush_lsn IS NULL THEN 'has confirmed nothing since it connected'
                       ELSE format('has confirmed nothing after %s', confirmed_flush_lsn) END,
                  coalesce('It last replied at ' || date_trunc('second', reply_time) || '.',
                           'It has never replied.'), cost),
           'Check that the consumer is not stuck on its destination. It must report as flushed '
           'the end of each transaction it has stored and, when nothing is pending, the position '
           'in the server''s keepalives. Confirming any more than that LOSES changes in a crash.'
    FROM slots
    WHERE is_valid AND NOT confirmed_more AND sent_lsn > confirmed_flush_lsn
      AND (flush_lsn IS NULL AND clock_timestamp() - connected_since > max_idle
           -- A consumer that is merely slow goes on reading, and confirms close behind.
           OR (sent_lsn - confirmed_flush_lsn > max_lag OR lag_bytes > max_lag AND NOT sent_more)
              AND clock_timestamp() - coalesce(behind_since, connected_since) > max_idle)

    UNION ALL
    SELECT slot_name, 'warning', 'long_transaction',
           format('Transaction %s (process %s, user %I, database %I, application %L, %s) has been '
                  'open for %s and %s. %s', backend_xid, pid, coalesce(usename, '?'),
                  coalesce(datname, '?'), oldest_open.application_name, oldest_open.state,
                  open_for, holding, cost),
           format('Have it commit or roll back. SELECT pg_terminate_backend(%s) ends it, and '
                  'LOSES its uncommitted work. idle_in_transaction_session_timeout guards '
                  'against forgotten transactions.', pid)
    FROM slots, oldest_open WHERE is_valid AND is_held_back

    UNION ALL
    SELECT slot_name, 'warning', 'prepared_transaction',
           format('Prepared transaction %L (xid %s, owner %I, database %I) has waited for %s and '
                  '%s. A restart does not end it. %s', gid, transaction, coalesce(owner, '?'),
                  oldest_prepared.database, open_for, holding, cost),
           format('Ask its transaction manager for the outcome. Then, in database %I, run '
                  'COMMIT PREPARED %2$L, or ROLLBACK PREPARED %2$L, which LOSES its work.',
                  oldest_prepared.database, gid)
    FROM slots, oldest_prepared WHERE is_valid AND is_held_back

    UNION ALL
    -- Writes stop at about two billion.
    SELECT slot_name, CASE WHEN xmin_age > 1000000000 THEN 'critical' ELSE 'warning' END,
           'xmin_age',
           format('The slot keeps vacuum from removing catalog rows of the last %s transactions. '
                  'The catalogs bloat, and near 2 billion the server refuses writes.', xmin_age),
           format('Let the consumer catch up and confirm, and end old transactions. As a last '
                  'resort run %s, which LOSES the changes not yet confirmed.', drop_statement)
    FROM slots WHERE is_valid AND xmin_age > max_xmin_age

    UNION ALL
    SELECT NULL, 'warning', 'unbounded_retention',
           format('max_slot_wal_keep_size is -1, so one stalled slot can fill the disk and stop '
                  'the server. The most that a logical slot keeps now is %s.',
                  pg_size_pretty(max(retained_bytes))),
           'Set a limit that the disk can hold: ALTER SYSTEM SET max_slot_wal_keep_size = '
           '''50GB''; SELECT pg_reload_conf(); A slot that passes the limit is invalidated, and '
           'LOSES the changes not yet confirmed.'
    FROM slots, retention WHERE limit_bytes < 0 HAVING count(retained_bytes) > 0

    UNION ALL
    SELECT slot_name, CASE WHEN safe_wal_size <= 0 THEN 'critical' ELSE 'warning' END,
           'near_retention_limit',
           format('The slot keeps %s of WAL, and max_slot_wal_keep_size is %s. %s checkpoint '
                  'invalidates the slot, and its unconfirmed changes are lost.',
                  pg_size_pretty(retained_bytes), pg_size_pretty(limit_bytes),
                  CASE WHEN safe_wal_size <= 0 THEN 'The limit is passed: the next'
                       ELSE format('After %s more, a', pg_size_pretty(safe_wal_size)) END),
           'If the disk has room, raise max_slot_wal_keep_size and run SELECT pg_reload_conf(). '
           'Then let the consumer catch up. That loses nothing.'
    FROM slots, retention
    WHERE is_valid AND safe_wal_size <= limit_bytes * (1 - max_retention_share)

    UNION ALL
    SELECT slot_name, 'warning', 'spilling',
           format('Transactions outgrow logical_decoding_work_mem and spill to disk: %s%s since '
                  'the slot''s statistics were reset. That costs disk space and delays delivery, '
                  'and each reconnection repeats it.',
                  pg_size_pretty(spill_file_bytes) || ' is there now, of ',
                  pg_size_pretty(spill_bytes)),
           format('Raise logical_decoding_work_mem for the consumer''s role, have the consumer '
                  'ask for streaming, or write smaller transactions. Then run '
                  'SELECT pg_stat_reset_replication_slot(%L). That loses no changes.', slot_name)
    FROM slots
    WHERE is_valid
      AND (active AND spill_file_bytes > max_spill
           -- The counters only grow: one bulk load long ago is no finding.
           OR spill_bytes > max_spill AND spill_bytes > total_bytes / 2)

    UNION ALL
    SELECT slot_name, 'warning', 'orphan_spill_files',
           format('A reader that is gone left %s of spill files (%s) in pg_replslot/%s. They take '
                  'disk space and will never be read.',
                  pg_size_pretty(spill_file_bytes), spill_files, slot_name),
           CASE WHEN is_valid THEN format(
                    'Start the consumer, restart the server, or in database %I run '
                    'SELECT pg_replication_slot_advance(%L, %L). Each removes the files and '
                    'loses nothing.', database, slot_name, confirmed_flush_lsn)
                ELSE format('Run %s; the slot is invalid already.', drop_statement) END
    FROM slots WHERE spill_files > 0 AND NOT (active OR was_held)
)

SELECT slot_name, severity, code, finding, remedy
FROM findings
ORDER BY severity <> 'critical', slot_name, code
) AS findings
$diagnose$;

COMMENT ON VIEW walfeed.slot_health IS 'positions, lag, retained WAL and spills of logical slots';
COMMENT ON FUNCTION walfeed.diagnose IS 'what is wrong with the logical slots, and what to do';

REVOKE ALL ON FUNCTION walfeed.diagnose FROM PUBLIC;
GRANT EXECUTE ON FUNCTION walfeed.diagnose TO pg_monitor;
GRANT SELECT ON walfeed.slot_health TO pg_monitor;

-- sql/snapshot.sql

-- Both run with the caller's privileges.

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

-- sql/feeds.sql

-- As a user catalog table it keeps the versions that a reader far behind still needs.
CREATE TABLE walfeed.feeds (
    name text PRIMARY KEY,
    tables text NOT NULL
) WITH (user_catalog_table = true);

-- Values stay in the row, compressed if need be. An edit's old rules tell what it changed.
ALTER TABLE walfeed.feeds
    ALTER name SET STORAGE MAIN,
    ALTER tables SET STORAGE MAIN,
    REPLICA IDENTITY FULL;

COMMENT ON TABLE walfeed.feeds IS 'stored selections, for the plugin''s option "feed"';

SELECT pg_catalog.pg_extension_config_dump('walfeed.feeds', '');

CREATE FUNCTION walfeed.guard_feeds() RETURNS trigger
LANGUAGE C
AS 'MODULE_PATHNAME', 'walfeed_guard_feeds';

REVOKE ALL ON FUNCTION walfeed.guard_feeds FROM PUBLIC;

-- Deferrable, so that a feed can be edited before the DDL that it follows.
CREATE CONSTRAINT TRIGGER valid_feed AFTER INSERT OR UPDATE ON walfeed.feeds
DEFERRABLE FOR EACH ROW EXECUTE FUNCTION walfeed.guard_feeds();

CREATE TRIGGER no_truncate BEFORE TRUNCATE ON walfeed.feeds
EXECUTE FUNCTION walfeed.guard_feeds();

ALTER TABLE walfeed.feeds ENABLE ALWAYS TRIGGER valid_feed, ENABLE ALWAYS TRIGGER no_truncate;

-- sql/ddl.sql

CREATE FUNCTION walfeed.record_ddl() RETURNS event_trigger
LANGUAGE C
AS 'MODULE_PATHNAME', 'walfeed_record_ddl';

REVOKE ALL ON FUNCTION walfeed.record_ddl FROM PUBLIC;

-- ALWAYS, so that DDL applied by a replication tool is passed on too.
CREATE FUNCTION walfeed.capture_ddl(enabled boolean) RETURNS void
LANGUAGE plpgsql STRICT
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    trigger_name text;
BEGIN
    FOREACH trigger_name IN ARRAY '{walfeed_ddl_start,walfeed_ddl_rewrite,walfeed_ddl_end}'::text[] LOOP
        EXECUTE format('ALTER EVENT TRIGGER %I %s', trigger_name,
                       CASE WHEN enabled THEN 'ENABLE ALWAYS' ELSE 'DISABLE' END);
    END LOOP;
END
$$;

COMMENT ON FUNCTION walfeed.capture_ddl IS 'switches DDL capture on or off for this database';

REVOKE ALL ON FUNCTION walfeed.capture_ddl FROM PUBLIC;

CREATE EVENT TRIGGER walfeed_ddl_start ON ddl_command_start EXECUTE FUNCTION walfeed.record_ddl();
CREATE EVENT TRIGGER walfeed_ddl_rewrite ON table_rewrite EXECUTE FUNCTION walfeed.record_ddl();
CREATE EVENT TRIGGER walfeed_ddl_end ON ddl_command_end EXECUTE FUNCTION walfeed.record_ddl();

SELECT walfeed.capture_ddl(false);
