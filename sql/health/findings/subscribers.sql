-- Whether a publication sends walfeed.feeds to subscribers. Only the current database is checked,
-- since publications are in its own catalogs. Without a pgoutput slot it has no subscriber.
SELECT NULL::name, 'warning', 'feeds_published', problem, remedy
FROM published_feeds
WHERE EXISTS (SELECT FROM pg_replication_slots
              WHERE plugin = 'pgoutput' AND database = current_database())
