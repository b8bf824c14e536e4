-- One row per physical slot, with the columns of slot_health that apply to one. As there, columns
-- that later versions added are read through JSON, so that they are null on earlier ones.
WITH server AS MATERIALIZED (
    SELECT CASE WHEN pg_is_in_recovery()
                THEN greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())
                ELSE pg_current_wal_flush_lsn() END AS current_lsn,
           pg_size_bytes(current_setting('wal_segment_size')) AS segment_bytes
),

-- The WAL segments in pg_wal, by number. This is XLogFromFileName().
wal_files AS MATERIALIZED (
    SELECT ('x' || substr(name, 9, 8))::bit(32)::bigint * (4294967296 / segment_bytes)
               + ('x' || substr(name, 17, 8))::bit(32)::bigint AS segment,
           modification
    FROM server, walfeed.list_files('wal') AS file
    WHERE name ~ '^[0-9A-F]{24}$'
)

SELECT slot.slot_name,
       slot.temporary,
       slot.active,
       slot.active_pid,
       newer.inactive_since,
       sender.application_name,
       sender.client_addr,
       sender.reply_time,
       server.current_lsn,
       slot.restart_lsn,
       CASE WHEN slot.restart_lsn < server.current_lsn THEN (
           SELECT max(modification) FROM wal_files
           WHERE segment = div(slot.restart_lsn - '0/0', server.segment_bytes)
       ) END AS behind_since,
       CASE WHEN slot.restart_lsn IS NOT NULL AND slot.wal_status <> 'lost'
            THEN greatest(server.current_lsn - slot.restart_lsn, 0)::bigint
       END AS retained_bytes,
       slot.wal_status,
       slot.safe_wal_size,
       coalesce(newer.invalidation_reason,
                CASE WHEN slot.wal_status = 'lost' THEN 'wal_removed' END) AS invalidation_reason,
       slot.xmin,
       slot.catalog_xmin,
       greatest(age(slot.xmin), age(slot.catalog_xmin)) AS xmin_age
FROM server
CROSS JOIN pg_replication_slots AS slot
CROSS JOIN jsonb_to_record(to_jsonb(slot))
    AS newer (inactive_since timestamptz, invalidation_reason text)
LEFT JOIN pg_stat_replication AS sender ON sender.pid = slot.active_pid
WHERE slot.slot_type = 'physical'
