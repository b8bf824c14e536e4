-- The tests run in name order and share this slot.
SELECT slot_name FROM pg_create_logical_replication_slot('regress', 'walfeed');

-- Consumes the slot, with placeholders for what differs from run to run.
CREATE FUNCTION events(VARIADIC options text[] DEFAULT '{}') RETURNS SETOF text
LANGUAGE sql AS $$
    SELECT regexp_replace(data, '"(xid|commit_lsn|end_lsn|time|table_id)":[^,}]+', '"\1":_', 'g')
    FROM pg_logical_slot_get_changes('regress', NULL, NULL, VARIADIC options)
$$;

-- Creating a function is a transaction with nothing to send.
SELECT count(*) FROM events();
