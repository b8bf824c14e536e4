-- One row per logical slot. This is a bare query: the view walfeed.slot_health wraps it, and
-- `walfeed doctor` sends it as it is, apart from the calls that list_files.sql describes, and from
-- the view of granted readers where the role cannot read that.
WITH server AS MATERIALIZED (
    SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                ELSE pg_current_wal_flush_lsn() END AS current_lsn,
           pg_size_bytes(current_setting('wal_segment_size')) AS segment_bytes,
           can_list_wal,
           can_list_any_directory OR can_list_slot_directories AS can_list_spill_files
    FROM (
\ir listings/privileges.sql
    ) AS privileges
),

-- Columns that later versions added are read through JSON, so that they are null on earlier ones.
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

-- The WAL segments in pg_wal, by their names without the timeline. The subquery makes the server
-- read current_lsn before it lists them. Otherwise a segment begun in between would seem missing.
present_wal AS MATERIALIZED (
    SELECT right(name, 16) AS suffix, max(modification) AS modified
    FROM walfeed.list_files('wal') AS file
    WHERE (SELECT can_list_wal FROM server) AND name ~ '^[0-9A-F]{24}$'
    GROUP BY suffix
),

-- The segments from each slot's restart_lsn to current_lsn, named as XLogFileName() names them.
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

-- wal_status reflects only the files that the server itself removed, so look for each one.
wal_files AS (
    SELECT slot_name,
           count(*) FILTER (WHERE modified IS NULL) AS missing,
           min(suffix COLLATE "C") FILTER (WHERE modified IS NULL) AS first_missing,
           max(modified) FILTER (WHERE holds_confirmed) AS confirmed_written
    FROM needed_wal LEFT JOIN present_wal USING (suffix)
    GROUP BY slot_name
),

spill_files AS MATERIALIZED (
    SELECT slot_name, count(size) AS files, sum(size)::bigint AS bytes
    FROM walfeed.list_files('slots') AS file
    WHERE starts_with(name, 'xid-')
    GROUP BY slot_name
),

-- The values of output_plugin_libraries: the server's, and any set for a role or a database.
-- There are no rows if the server lacks the setting, or hides it from the caller.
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
       -- The slot is read a moment after current_lsn, and may have passed it by then.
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
            -- PostgreSQL 16 sets `conflicting` for every invalidated slot. One that lost its WAL
            -- is told apart by its null restart_lsn.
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
       CASE WHEN server.can_list_spill_files
            THEN coalesce(spill_files.files, 0) END AS spill_files,
       CASE WHEN server.can_list_spill_files
            THEN coalesce(spill_files.bytes, 0) END AS spill_file_bytes,
       (SELECT bool_or(coalesce(replace(item[1], '""', '"'), item[2], '') = slot.plugin)
        FROM allow_lists
        LEFT JOIN regexp_matches(setting, '"((?:[^"]|"")*)"|([^,[:space:]]+)', 'g') AS item ON true
        WHERE allow_lists.datoid IN (0, slot.datoid)) AS plugin_allowed,
       (SELECT rolname FROM walfeed.readers AS reader JOIN pg_roles ON pg_roles.oid = reader.role
        WHERE reader.slot = slot.slot_name AND NOT is_void) AS granted_to
FROM server
CROSS JOIN slots AS slot
LEFT JOIN pg_stat_replication AS sender ON sender.pid = slot.active_pid
LEFT JOIN pg_stat_replication_slots AS stats ON stats.slot_name = slot.slot_name
LEFT JOIN wal_files ON wal_files.slot_name = slot.slot_name
LEFT JOIN spill_files ON spill_files.slot_name = slot.slot_name
