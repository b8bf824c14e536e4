-- What is wrong with each physical slot, and which failover slots wait for one.

-- The slots named in synchronized_standby_slots (from PostgreSQL 17), which a standby ignores.
-- The server splits the list as SplitIdentifierString() does: unquoted names go to lower case.
WITH awaited AS MATERIALIZED (
    SELECT coalesce(replace(item[1], '""', '"'), lower(item[2] COLLATE "C")) AS name, ordinal
    FROM regexp_matches(current_setting('synchronized_standby_slots', true),
                        '"((?:[^"]|"")*)"|([^,[:space:]]+)', 'g')
             WITH ORDINALITY AS items (item, ordinal)
    WHERE NOT pg_is_in_recovery()
),

slots AS MATERIALIZED (
    SELECT physical_slots.*, limits.*,
           invalidation_reason IS NULL AS is_valid,
           NOT (active OR released_wal) AS is_unused,
           active AND NOT released_wal AND retained_bytes > max_lag
               AND clock_timestamp() - behind_since > max_idle AS is_stuck,
           format('The slot keeps %s of WAL, and more with every write.',
                  pg_size_pretty(retained_bytes)) AS cost,
           format('%srun SELECT pg_drop_replication_slot(%L)',
                  CASE WHEN slot_name::text IN (SELECT name FROM awaited)
                       THEN 'take it out of synchronized_standby_slots and ' END,
                  slot_name) AS dropping
    FROM limits, physical_slots JOIN watched USING (slot_name)
),

obstacles AS (
    SELECT name, ordinal,
           CASE WHEN listed.slot_name IS NULL THEN 'does not exist'
                WHEN listed.slot_type <> 'physical' THEN 'is not a physical slot'
                WHEN NOT is_valid THEN 'is invalidated'
                WHEN is_unused THEN 'has no standby connected'
                WHEN is_stuck THEN 'has a standby that does not confirm'
           END AS obstacle
    FROM awaited
    LEFT JOIN pg_replication_slots AS listed ON listed.slot_name::text = name
    LEFT JOIN slots ON slots.slot_name::text = name
),

waiting AS (
    SELECT string_agg(quote_ident(name) || ' ' || obstacle, '; ' ORDER BY ordinal) AS causes,
           string_agg(quote_ident(name), ', ' ORDER BY ordinal) FILTER (WHERE obstacle IS NULL)
               AS working_slots
    FROM obstacles
),

retention AS (
    SELECT pg_size_bytes(current_setting('max_slot_wal_keep_size')) AS limit_bytes
)

SELECT slot_name, 'critical', 'waiting_for_standby',
       format('A failover slot sends only what each slot in synchronized_standby_slots has '
              'confirmed, and %s. Its reader gets no new change, and it keeps WAL meanwhile.',
              causes),
       format('Start the standby, on a valid physical slot of that name; that loses nothing. To '
              'go on without it, run ALTER SYSTEM SET synchronized_standby_slots = %L; SELECT '
              'pg_reload_conf(); A failover to that standby then LOSES changes that the consumer '
              'already has.', coalesce(working_slots, ''))
FROM waiting, pg_replication_slots AS slot
WHERE causes IS NOT NULL AND to_jsonb(slot) @> '{"failover": true, "invalidation_reason": null}'

UNION ALL
SELECT slot_name, 'warning', 'physical_inactive',
       format('No standby is connected to this physical slot%s. %s',
              ' since ' || date_trunc('second', inactive_since), cost),
       format('Start the standby; that loses nothing. If it is gone for good, %s, which LOSES the '
              'WAL that it would need to catch up.', dropping)
FROM slots
WHERE is_valid AND is_unused AND restart_lsn IS NOT NULL
  AND (retained_bytes > max_lag OR clock_timestamp() - inactive_since > max_idle)

UNION ALL
SELECT slot_name, 'warning', 'physical_not_confirming',
       format('The standby (process %s, application %L) is connected, but has flushed nothing '
              'after %s. %s', active_pid, application_name, restart_lsn, cost),
       format('Check the standby''s disk and its network; it catches up by itself, and loses '
              'nothing. To give it up, stop it and %s, which LOSES the WAL that it would need.',
              dropping)
FROM slots WHERE is_valid AND is_stuck

UNION ALL
-- At an age of about two billion, the server refuses writes to prevent wraparound.
SELECT slot_name, CASE WHEN xmin_age > 1000000000 THEN 'critical' ELSE 'warning' END,
       'physical_xmin_age',
       format('Its standby''s feedback keeps vacuum from removing %s of the last %s transactions, '
              'in every database. They bloat, and near 2 billion the server refuses writes.',
              CASE WHEN age(xmin) > max_xmin_age THEN 'rows' ELSE 'catalog rows' END, xmin_age),
       format('Start the standby if it is stopped, end its old transactions, and let its logical '
              'slots catch up. If it is gone for good, %s, which LOSES the WAL that it would need.',
              dropping)
FROM slots WHERE is_valid AND xmin_age > max_xmin_age

UNION ALL
SELECT slot_name, CASE WHEN safe_wal_size <= 0 THEN 'critical' ELSE 'warning' END,
       'physical_near_retention_limit',
       format('The physical slot keeps %s of WAL, and max_slot_wal_keep_size is %s. Past that, a '
              'checkpoint invalidates the slot, and its standby cannot catch up by streaming.',
              pg_size_pretty(retained_bytes), pg_size_pretty(limit_bytes)),
       'If the disk has room, raise max_slot_wal_keep_size and run SELECT pg_reload_conf(). '
       'Then let the standby catch up. That loses nothing.'
FROM slots, retention
WHERE is_valid AND safe_wal_size <= limit_bytes * (1 - max_retention_share)

UNION ALL
SELECT slot_name, 'warning', 'physical_invalidated',
       format('The server has invalidated this physical slot (%s), and keeps no WAL for its '
              'standby.', invalidation_reason),
       format('To remove it, %s. If the standby is still wanted, create the slot again, and give '
              'it the missing WAL from an archive or make it anew from a base backup.', dropping)
FROM slots WHERE NOT is_valid
