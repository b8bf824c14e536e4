\ir table.sql

-- The schema may have been made by someone else, and hold functions and operators of theirs.
SET LOCAL search_path = pg_catalog, pg_temp;

\ir privileges.sql

\ir subscribers.sql

SET LOCAL search_path = walfeed, pg_temp;
