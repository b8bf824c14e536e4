\echo Use "CREATE EXTENSION walfeed" to load this file. \quit

-- Any role may look into the schema. Each object in it has privileges of its own.
GRANT USAGE ON SCHEMA walfeed TO PUBLIC;

-- The default search path starts with "$user". For a role named walfeed, that is now this schema.
SET LOCAL search_path = pg_catalog, pg_temp;
DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_roles JOIN pg_namespace ON nspname = rolname
               WHERE rolname = 'walfeed' AND nspowner <> pg_roles.oid) THEN
        RAISE WARNING 'schema "walfeed" comes first in the default search path of role "walfeed"'
            USING DETAIL = 'Where it names no schema, that role creates its tables there or fails '
                           'to, and "feeds" means walfeed.feeds.',
                  HINT = 'Unless it sets a path of its own, run ALTER ROLE walfeed SET '
                         'search_path = public;';
    END IF;
END
$$;
SET LOCAL search_path = walfeed, pg_temp;
