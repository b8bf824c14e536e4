CREATE FUNCTION walfeed.check_grant(options text[]) RETURNS void
LANGUAGE C STRICT
AS 'MODULE_PATHNAME', 'walfeed_check_grant';

COMMENT ON FUNCTION walfeed.check_grant IS 'internal: refuses options that cannot be granted';

CREATE FUNCTION walfeed.grant_reader(slot name, role regrole, VARIADIC options text[] DEFAULT '{}')
RETURNS void
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
#variable_conflict use_variable
DECLARE
    role_name CONSTANT name := rolname FROM pg_roles WHERE oid = role;
    existing pg_replication_slots;
    problem text;
BEGIN
    IF NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
        RAISE insufficient_privilege USING MESSAGE = 'only a superuser can grant a slot';
    ELSIF slot IS NULL OR role_name IS NULL OR options IS NULL THEN
        RAISE invalid_parameter_value
            USING MESSAGE = 'a grant needs a slot, a role that exists, and options that are not null';
    END IF;

    -- No rollback removes a slot, so whatever can fail comes before it is created.
    PERFORM walfeed.check_grant(options);
    FOR problem IN SELECT checked.problem FROM walfeed.check_options(VARIADIC options) AS checked
                   WHERE checked.problem IS NOT NULL LOOP
        RAISE WARNING '%', problem;
    END LOOP;
    IF EXISTS (SELECT FROM pg_roles
               WHERE (rolreplication OR rolsuper) AND pg_has_role(role, oid, 'MEMBER')) THEN
        RAISE WARNING 'role % can read any slot with options of its own', role
            USING HINT = 'A grant holds only a role that has no way to REPLICATION or SUPERUSER.';
    END IF;

    SELECT * INTO existing FROM pg_replication_slots WHERE slot_name = slot;
    IF NOT FOUND THEN
        PERFORM pg_create_logical_replication_slot(slot, 'walfeed');
    ELSIF (existing.plugin, existing.database, existing.temporary, existing.two_phase)
          IS DISTINCT FROM ('walfeed'::name, current_database(), false, false) THEN
        RAISE object_not_in_prerequisite_state
            USING MESSAGE = format('slot "%s" cannot be granted', slot),
                  DETAIL = 'It must be of this database and of the plugin walfeed, and neither '
                           'temporary nor two-phase.',
                  HINT = 'Choose a name that no slot has.';
    END IF;

    -- The row's lock keeps two grants from each giving the slot a token.
    INSERT INTO walfeed.grants VALUES (slot, role_name, options, current_setting('lc_monetary'))
    ON CONFLICT ON CONSTRAINT grants_pkey DO UPDATE
    SET role_name = excluded.role_name, options = excluded.options,
        lc_monetary = excluded.lc_monetary;
    UPDATE walfeed.grants
    SET role_id = role, token = walfeed.slot_token(slot, gen_random_uuid()::text)
    WHERE grants.slot = slot;
END
$$;

COMMENT ON FUNCTION walfeed.grant_reader IS 'lets a role read one slot, under these options alone';

CREATE FUNCTION walfeed.revoke_reader(slot name) RETURNS void
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
#variable_conflict use_variable
BEGIN
    DELETE FROM walfeed.grants WHERE grants.slot = slot;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('slot "%s" is not granted', slot),
            HINT = 'The view walfeed.readers lists the grants of this database.';
    ELSIF EXISTS (SELECT FROM pg_replication_slots
                  WHERE slot_name = slot AND database = current_database()) THEN
        RAISE NOTICE 'slot "%" stays, and keeps WAL', slot
            USING HINT = format('To drop it, run SELECT pg_drop_replication_slot(%L);', slot);
    END IF;
END
$$;

COMMENT ON FUNCTION walfeed.revoke_reader IS 'ends the grant of a slot, which stays';

REVOKE ALL ON FUNCTION walfeed.check_grant, walfeed.grant_reader, walfeed.revoke_reader FROM PUBLIC;
