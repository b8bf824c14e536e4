-- Only for this database, whose catalogs hold its publications. Without a slot of pgoutput's it
-- has no subscriber.
SELECT NULL::name, 'warning', 'feeds_published', problem, remedy
FROM published_feeds
WHERE EXISTS (SELECT FROM pg_replication_slots
              WHERE plugin = 'pgoutput' AND database = current_database())
