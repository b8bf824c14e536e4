-- From PostgreSQL 15, where pg_monitor may run it. It fails if a slot is dropped meanwhile.
SELECT slot_name, name, size, modification
FROM pg_replication_slots, pg_ls_replslotdir(slot_name)
