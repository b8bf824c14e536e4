-- One row if a publication FOR ALL TABLES includes our tables. A publisher cannot see whether its
-- subscribers have them, so the user says so by setting walfeed.warn_of_subscribers off.
SELECT format('A publication FOR ALL TABLES (%s) includes walfeed.feeds and walfeed.grants. A '
              'subscriber that lacks them cannot refresh its subscription, and stops at the first '
              'feed or grant that is written.',
              string_agg(quote_ident(pubname), ', ' ORDER BY pubname)) AS problem,
       format('On each subscriber, as the subscription''s owner, run CREATE SCHEMA IF NOT EXISTS '
              'walfeed; CREATE TABLE IF NOT EXISTS walfeed.grants (slot name PRIMARY KEY, '
              'role_name name, options text[], lc_monetary text, role_id oid, token text); CREATE '
              'TABLE IF NOT EXISTS walfeed.feeds (name text PRIMARY KEY, tables text NOT NULL); a '
              'stopped subscription then goes on, and loses nothing. Its next refresh copies the '
              'rows, for which the role that it connects as needs SELECT on both here. Once all '
              'have the tables, run ALTER DATABASE %I SET walfeed.warn_of_subscribers = off; here.',
              current_database()) AS remedy
FROM pg_publication
WHERE puballtables
  AND lower(coalesce(current_setting('walfeed.warn_of_subscribers', true), ''))
          NOT IN ('off', 'false', 'no', '0')
  -- The table is looked up in the catalogs, which takes no privilege on its schema.
  AND EXISTS (SELECT FROM pg_extension JOIN pg_class ON pg_class.oid = ANY (extconfig)
              WHERE extname = 'walfeed' AND relname = 'feeds')
HAVING count(*) > 0
