-- DDL capture. The event triggers write each change of a table's definition into the WAL, as a
-- logical message. They are disabled until capture_ddl(true) is called.

CREATE FUNCTION walfeed.record_ddl() RETURNS event_trigger
LANGUAGE C
AS 'MODULE_PATHNAME', 'walfeed_record_ddl';

REVOKE ALL ON FUNCTION walfeed.record_ddl FROM PUBLIC;

-- ENABLE ALWAYS also captures DDL that a replication tool runs under session_replication_role =
-- replica.
CREATE FUNCTION walfeed.capture_ddl(enabled boolean) RETURNS void
LANGUAGE plpgsql STRICT
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    trigger_name text;
BEGIN
    FOREACH trigger_name IN ARRAY '{walfeed_ddl_start,walfeed_ddl_rewrite,walfeed_ddl_end}'::text[] LOOP
        EXECUTE format('ALTER EVENT TRIGGER %I %s', trigger_name,
                       CASE WHEN enabled THEN 'ENABLE ALWAYS' ELSE 'DISABLE' END);
    END LOOP;
END
$$;

COMMENT ON FUNCTION walfeed.capture_ddl IS 'switches DDL capture on or off for this database';

REVOKE ALL ON FUNCTION walfeed.capture_ddl FROM PUBLIC;

CREATE EVENT TRIGGER walfeed_ddl_start ON ddl_command_start EXECUTE FUNCTION walfeed.record_ddl();
CREATE EVENT TRIGGER walfeed_ddl_rewrite ON table_rewrite EXECUTE FUNCTION walfeed.record_ddl();
CREATE EVENT TRIGGER walfeed_ddl_end ON ddl_command_end EXECUTE FUNCTION walfeed.record_ddl();

SELECT walfeed.capture_ddl(false);
