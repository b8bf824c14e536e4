-- Stored selections. The plugin reads this table with a historic snapshot while it decodes, and
-- user_catalog_table keeps vacuum from removing the row versions that a slot still needs.
CREATE TABLE walfeed.feeds (
    name text PRIMARY KEY,
    tables text NOT NULL
) WITH (user_catalog_table = true);

-- STORAGE MAIN keeps values out of the TOAST table, compressed if need be. REPLICA IDENTITY FULL
-- logs a feed's old rules with each edit, from which the plugin finds the tables that it affects.
ALTER TABLE walfeed.feeds
    ALTER name SET STORAGE MAIN,
    ALTER tables SET STORAGE MAIN,
    REPLICA IDENTITY FULL;

COMMENT ON TABLE walfeed.feeds IS 'stored selections, for the plugin''s option "feed"';

SELECT pg_catalog.pg_extension_config_dump('walfeed.feeds', '');

CREATE FUNCTION walfeed.guard_feeds() RETURNS trigger
LANGUAGE C
AS 'MODULE_PATHNAME', 'walfeed_guard_feeds';

REVOKE ALL ON FUNCTION walfeed.guard_feeds FROM PUBLIC;

-- Deferrable, so that one transaction can edit a feed and then run the DDL that makes it valid.
CREATE CONSTRAINT TRIGGER valid_feed AFTER INSERT OR UPDATE ON walfeed.feeds
DEFERRABLE FOR EACH ROW EXECUTE FUNCTION walfeed.guard_feeds();

CREATE TRIGGER no_truncate BEFORE TRUNCATE ON walfeed.feeds
EXECUTE FUNCTION walfeed.guard_feeds();

ALTER TABLE walfeed.feeds ENABLE ALWAYS TRIGGER valid_feed, ENABLE ALWAYS TRIGGER no_truncate;
