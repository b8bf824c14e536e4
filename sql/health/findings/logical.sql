-- What is wrong with each logical slot and its consumer.
WITH slots AS MATERIALIZED (
    SELECT slot_health.*, limits.*, was_held, confirmed_more, sent_more, brief_walsenders,
           releases,
           invalidation_reason IS NULL AS is_valid,
           -- A slot still says that it is synced after its standby has been promoted.
           synced AND pg_is_in_recovery() AS is_copy,
           -- One release alone is no loop: a reader may have stopped, or peeked once through SQL.
           was_behind AND NOT confirmed_more AND NOT (synced AND pg_is_in_recovery())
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

-- The oldest open transaction in any database, since restart_lsn cannot pass its first record.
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
    SELECT coalesce(replace(item[1], '""', '"'), item[2]) AS plugin, ordinal
    FROM pg_settings,
         regexp_matches(setting, '"((?:[^"]|"")*)"|([^,[:space:]]+)', 'g')
             WITH ORDINALITY AS items (item, ordinal)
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
                  concat_ws(', ', (SELECT string_agg(quote_literal(plugin), ', ' ORDER BY ordinal)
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
    WHERE is_valid AND NOT (active OR is_copy OR confirmed_more OR is_looping)
      AND (lag_bytes > max_lag OR clock_timestamp() - inactive_since > max_idle)

    UNION ALL
    SELECT slot_name, 'warning', 'not_syncing',
           format('This copy of a failover slot on the primary is %s behind, and does not move. %s',
                  pg_size_pretty(lag_bytes), cost),
           'If the slot is as far behind on the primary, see to its consumer there. Otherwise '
           'set sync_replication_slots = on here, or run SELECT pg_sync_replication_slots(); '
           'this server''s log says why a sync fails. That loses nothing.'
    FROM slots
    WHERE is_valid AND is_copy AND NOT confirmed_more AND lag_bytes > max_lag
      AND clock_timestamp() - behind_since > max_idle

    UNION ALL
    -- On a standby, lag is measured to the replayed position. While replay is paused a slot
    -- therefore shows no lag, and no other finding would report it.
    SELECT slot_name, 'warning', 'replay_paused',
           'Replay is paused on this standby, so the slot''s reader gets no new change.',
           'Run SELECT pg_wal_replay_resume(); that loses nothing, but ends a recovery that is '
           'paused at its target.'
    FROM slots
    WHERE is_valid AND NOT is_copy
      AND CASE WHEN pg_is_in_recovery() THEN pg_is_wal_replay_paused() END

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
    -- At an age of about two billion, the server refuses writes to prevent wraparound.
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
           format('Transactions outgrow logical_decoding_work_mem and spill to disk: %sthe '
                  'slot''s statistics, which can lag, count %s since '
                  'their last reset. That costs disk space and delays delivery, '
                  'and each reconnection repeats it.',
                  pg_size_pretty(spill_file_bytes) || ' is there now, and ',
                  pg_size_pretty(spill_bytes)),
           format('Raise logical_decoding_work_mem for the consumer''s role, have the consumer '
                  'ask for streaming, or write smaller transactions. %s Then run '
                  'SELECT pg_stat_reset_replication_slot(%L). That loses no changes.',
                  CASE WHEN plugin IN ('walfeed', 'walfeed_wal2json')
                       THEN 'A table that the reader does not select hardly spills, unless '
                            'early-drop is off, so leave out the bulk tables that it does not '
                            'need; a row filter does not help.'
                       ELSE 'With this plugin, the tables that it filters out spill too.' END,
                  slot_name)
    FROM slots
    WHERE is_valid
      AND (active AND spill_file_bytes > max_spill
           -- The counters are cumulative, so one bulk load long ago must not be enough.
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

SELECT * FROM findings
