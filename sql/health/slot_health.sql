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
