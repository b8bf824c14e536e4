-- The files in one of the server's directories, or no rows if the caller may not list it.
--
-- The server checks EXECUTE on every function that a statement names, even in a branch that is not
-- taken. So the health queries cannot call pg_ls_waldir() and its like themselves: they would fail
-- for a role that may see everything else. PL/pgSQL prepares a statement only when it reaches it.
--
-- `walfeed doctor` needs no extension. It makes the same choice in queries.rs, and puts the chosen
-- listing in the place of each call.
CREATE FUNCTION walfeed.list_files(kind text)
RETURNS TABLE (slot_name name, name text, size bigint, modification timestamptz)
LANGUAGE plpgsql STRICT ROWS 20
SET search_path = pg_catalog, pg_temp
AS $list_files$
#variable_conflict use_column
DECLARE
    caller record;
BEGIN
    SELECT * INTO caller FROM (
\ir listings/privileges.sql
    ) AS privileges;

    IF kind = 'wal' AND caller.can_list_wal THEN
        RETURN QUERY
\ir listings/wal.sql
        ;
    ELSIF kind = 'archive_status' AND caller.can_list_archive_status THEN
        RETURN QUERY
\ir listings/archive_status.sql
        ;
    ELSIF kind = 'slots' AND caller.can_list_any_directory THEN
        RETURN QUERY
\ir listings/slots_by_path.sql
        ;
    ELSIF kind = 'slots' AND caller.can_list_slot_directories THEN
        RETURN QUERY
\ir listings/slots.sql
        ;
    END IF;
END
$list_files$;

COMMENT ON FUNCTION walfeed.list_files(text) IS 'internal: used by slot_health and diagnose()';

-- Whoever is granted the view must be able to call it. It runs with the caller's privileges.
GRANT EXECUTE ON FUNCTION walfeed.list_files(text) TO PUBLIC;
