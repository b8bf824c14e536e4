\echo Use "ALTER EXTENSION walfeed UPDATE" to load this file. \quit

-- The schema may have been made by someone else, and hold functions and operators of theirs.
SET LOCAL search_path = pg_catalog, pg_temp;

CREATE OR REPLACE FUNCTION
\ir ../health/diagnose.sql

\ir ../feeds/privileges.sql

\ir ../feeds/subscribers.sql
