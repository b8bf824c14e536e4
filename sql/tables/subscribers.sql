-- A publication FOR ALL TABLES includes every logged table, and so ours. A subscriber that lacks
-- them would stop. Warn of that now, and whenever a feed is written or a slot is granted.
DO $warning$
\ir warning.sql
$warning$;

CREATE FUNCTION walfeed.warn_of_subscribers() RETURNS trigger
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $warning$
BEGIN
\ir warning.sql
RETURN NULL;
END
$warning$;

REVOKE ALL ON FUNCTION walfeed.warn_of_subscribers FROM PUBLIC;

CREATE TRIGGER warn_of_subscribers AFTER INSERT OR UPDATE OR DELETE ON walfeed.feeds
EXECUTE FUNCTION walfeed.warn_of_subscribers();

CREATE TRIGGER warn_of_subscribers AFTER INSERT OR DELETE ON walfeed.grants
EXECUTE FUNCTION walfeed.warn_of_subscribers();
