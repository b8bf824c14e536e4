-- One row per slot: what it did during `limits.watch`. A walsender that fails at once holds its
-- slot for about a millisecond, so the slots are sampled every millisecond.
--
-- pg_get_replication_slots() and pg_stat_get_wal_senders() are called from select lists, where each
-- call reads shared memory afresh. In FROM, as in the views over them, a rescan would return the
-- first call's rows again. `WHERE tick >= 0` makes the subquery run once for each tick.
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

-- One row for each period in which a slot had the same reader, or none.
periods AS (
    SELECT slot ->> 'slot_name' AS slot_name,
           slot ->> 'active_pid' AS pid,
           slot ->> 'inactive_since' AS inactive_since,
           bool_or(sent_by_pid ? (slot ->> 'active_pid')) AS is_walsender,
           min(tick) AS first_tick,
           max(tick) AS last_tick,
           min((slot ->> 'confirmed_flush_lsn')::pg_lsn) AS first_confirmed,
           max((slot ->> 'confirmed_flush_lsn')::pg_lsn) AS last_confirmed,
           min((slot ->> 'restart_lsn')::pg_lsn) AS first_restart,
           max((slot ->> 'restart_lsn')::pg_lsn) AS last_restart,
           min((sent_by_pid ->> (slot ->> 'active_pid'))::pg_lsn) AS first_sent,
           max((sent_by_pid ->> (slot ->> 'active_pid'))::pg_lsn) AS last_sent
    FROM samples
    GROUP BY 1, 2, 3
)

SELECT slot_name,
       bool_or(pid IS NOT NULL) AS was_held,
       min(first_confirmed) < (SELECT end_of_wal FROM start) AS was_behind,
       coalesce(max(last_confirmed) > min(first_confirmed), false) AS confirmed_more,
       coalesce(max(last_restart) > min(first_restart), false) AS released_wal,
       coalesce(bool_or(last_sent > first_sent), false) AS sent_more,
       -- Walsenders that both acquired and released the slot during the watch.
       count(DISTINCT pid) FILTER (
           WHERE is_walsender AND first_tick > 0 AND last_tick < final_tick) AS brief_walsenders,
       -- From PostgreSQL 17 each release sets inactive_since, even one between two samples.
       count(DISTINCT inactive_since) FILTER (WHERE first_tick > 0) AS releases
FROM (SELECT *, max(last_tick) OVER () AS final_tick FROM periods) AS periods
GROUP BY slot_name
-- Leave out a slot that was created during the watch.
HAVING min(first_tick) = 0
