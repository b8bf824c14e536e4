-- One row if a publication FOR ALL TABLES includes walfeed.feeds. A publisher cannot see whether
-- its subscribers have the table, so the user says so by setting walfeed.warn_of_subscribers off.
SELECT format('A publication FOR ALL TABLES (%s) includes walfeed.feeds. A subscriber that lacks '
              'the table cannot refresh its subscription, and stops at the first feed that is '
              'written.', string_agg(quote_ident(pubname), ', ' ORDER BY pubname)) AS problem,
       format('On each subscriber, as the subscription''s owner, run CREATE SCHEMA IF NOT EXISTS '
              'walfeed; CREATE TABLE IF NOT EXISTS walfeed.feeds (name text PRIMARY KEY, tables '
              'text NOT NULL); a stopped subscription then goes on, and loses nothing. Its next '
              'refresh copies the feeds, for which the role that it connects as needs SELECT on '
              'walfeed.feeds here. Once all have the table, run ALTER DATABASE %I SET '
              'walfeed.warn_of_subscribers = off; here.', current_database()) AS remedy
FROM pg_publication
WHERE puballtables
  AND lower(coalesce(current_setting('walfeed.warn_of_subscribers', true), ''))
          NOT IN ('off', 'false', 'no', '0')
  -- The table is looked up in the catalogs, which takes no privilege on its schema.
  AND EXISTS (SELECT FROM pg_extension JOIN pg_class ON pg_class.oid = ANY (extconfig)
              WHERE extname = 'walfeed' AND relname = 'feeds')
HAVING count(*) > 0
