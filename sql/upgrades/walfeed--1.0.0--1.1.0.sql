\echo Use "ALTER EXTENSION walfeed UPDATE" to load this file. \quit
