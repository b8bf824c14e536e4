-- Granted readers.

-- A view resolves its names when it is created. Another role may have created the schema walfeed,
-- and put functions or operators in it.
SET LOCAL search_path = pg_catalog, pg_temp;

\ir grants.sql

\ir granting.sql

\ir reading.sql

SET LOCAL search_path = walfeed, pg_temp;
