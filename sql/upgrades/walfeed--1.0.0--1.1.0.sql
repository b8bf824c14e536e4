\echo Use "ALTER EXTENSION walfeed UPDATE" to load this file. \quit

-- Another role may have created the schema walfeed, and put functions or operators in it.
SET LOCAL search_path = pg_catalog, pg_temp;

\ir ../health/list_files.sql

CREATE OR REPLACE VIEW walfeed.slot_health AS
\ir ../health/slot_health.sql
;

CREATE OR REPLACE FUNCTION
\ir ../health/diagnose.sql

\ir ../feeds/privileges.sql

\ir ../feeds/subscribers.sql
