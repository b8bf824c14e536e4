-- A grant holds while its token is its slot's. The role's name is for dumps, in which an oid means
-- nothing.
CREATE TABLE walfeed.grants (
    slot name PRIMARY KEY,
    role_name name NOT NULL,
    options text[] NOT NULL,
    lc_monetary text NOT NULL,
    role_id oid,
    token text
);

COMMENT ON TABLE walfeed.grants IS 'internal: see the view walfeed.readers';

-- A restore would give a grant to whichever role has since taken its role's name.
SELECT pg_extension_config_dump('walfeed.grants', $$WHERE NOT EXISTS (
    SELECT FROM pg_catalog.pg_roles WHERE rolname = role_name AND oid IS DISTINCT FROM role_id)$$);

-- Whatever is inserted is void, so a restore revives nothing, and the right to restore grants
-- nothing. walfeed.grant_reader follows its insert with an update.
CREATE FUNCTION walfeed.void_grant() RETURNS trigger
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    NEW.token := NULL;
    NEW.role_id := (SELECT oid FROM pg_roles WHERE rolname = NEW.role_name);
    RETURN NEW;
END
$$;

REVOKE ALL ON FUNCTION walfeed.void_grant FROM PUBLIC;

CREATE TRIGGER void_grant BEFORE INSERT ON walfeed.grants
FOR EACH ROW EXECUTE FUNCTION walfeed.void_grant();

ALTER TABLE walfeed.grants ENABLE ALWAYS TRIGGER void_grant;

-- Null for a slot that was never granted, or is not a walfeed slot of this database. Only a
-- superuser can give one a token. To know a token is of no use.
CREATE FUNCTION walfeed.slot_token(slot name, new_token text DEFAULT NULL) RETURNS text
LANGUAGE C
AS 'MODULE_PATHNAME', 'walfeed_slot_token';

COMMENT ON FUNCTION walfeed.slot_token IS 'internal: tells a slot from a later one of its name';

CREATE VIEW walfeed.readers AS
SELECT slot, pg_roles.oid::regrole AS role, options,
       pg_roles.oid IS NULL OR (token = walfeed.slot_token(slot)) IS NOT TRUE AS is_void
FROM walfeed.grants LEFT JOIN pg_roles ON pg_roles.oid = role_id;

COMMENT ON VIEW walfeed.readers IS 'which role may read which slot, and under which options';

GRANT SELECT ON walfeed.readers TO pg_monitor;
