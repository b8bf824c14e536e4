-- One row: which of the listings in this folder the current role may run. The view slot_health
-- runs this under the caller's search path, so the names in strings are qualified.
SELECT has_function_privilege('pg_catalog.pg_ls_waldir()', 'EXECUTE') AS can_list_wal,
       has_function_privilege('pg_catalog.pg_ls_archive_statusdir()', 'EXECUTE')
           AS can_list_archive_status,
       has_function_privilege('pg_catalog.pg_ls_dir(text, bool, bool)', 'EXECUTE')
           AND has_function_privilege('pg_catalog.pg_stat_file(text, bool)', 'EXECUTE')
           AS can_list_any_directory,
       -- PostgreSQL 14 lacks this function.
       has_function_privilege(to_regprocedure('pg_catalog.pg_ls_replslotdir(text)'), 'EXECUTE')
           IS TRUE AS can_list_slot_directories
