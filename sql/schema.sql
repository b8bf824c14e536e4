\echo Use "CREATE EXTENSION walfeed" to load this file. \quit

-- Each object has privileges of its own.
GRANT USAGE ON SCHEMA walfeed TO PUBLIC;
