-- For every version, but by default only for a superuser. It passes over a slot that is dropped
-- meanwhile, and a file that is removed meanwhile has a null size.
SELECT slot_name, name, size, modification
FROM pg_replication_slots,
     concat('pg_replslot/', slot_name) AS directory,
     pg_ls_dir(directory, true, false) AS name,
     pg_stat_file(concat(directory, '/', name), true)
