-- As a user catalog table it keeps the versions that a reader far behind still needs.
CREATE TABLE walfeed.feeds (
    name text PRIMARY KEY,
    tables text NOT NULL
) WITH (user_catalog_table = true);

-- Values stay in the row, compressed if need be. An edit's old rules tell what it changed.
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

-- Deferrable, so that a feed can be edited before the DDL that it follows.
CREATE CONSTRAINT TRIGGER valid_feed AFTER INSERT OR UPDATE ON walfeed.feeds
DEFERRABLE FOR EACH ROW EXECUTE FUNCTION walfeed.guard_feeds();

CREATE TRIGGER no_truncate BEFORE TRUNCATE ON walfeed.feeds
EXECUTE FUNCTION walfeed.guard_feeds();

ALTER TABLE walfeed.feeds ENABLE ALWAYS TRIGGER valid_feed, ENABLE ALWAYS TRIGGER no_truncate;
