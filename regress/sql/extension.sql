\pset format unaligned
\pset tuples_only on
CREATE EXTENSION walfeed;
CREATE TABLE shipments (id int PRIMARY KEY, region text, phone text);
INSERT INTO shipments VALUES (1, 'east', '555-0101'), (2, 'west', '555-0102');

-- A feed is checked when it is written.
INSERT INTO walfeed.feeds VALUES ('east', 'shipments (id, regoin)');
INSERT INTO walfeed.feeds VALUES ('east', 'shipments MASK (phone last4) WHERE (region = $$east$$)');
SELECT * FROM walfeed.check_options('feed', 'east');
ALTER TABLE shipments REPLICA IDENTITY FULL;
SELECT * FROM walfeed.check_options('feed', 'east');

-- The existing rows, and then the changes.
SELECT walfeed.snapshot('feed', 'east');
SELECT count(*) > 0 FROM events();
INSERT INTO shipments VALUES (3, 'east', '555-0103'), (4, 'west', '555-0104');
UPDATE walfeed.feeds SET tables = 'shipments (id)';
INSERT INTO shipments VALUES (5, 'west', '555-0105');
SELECT events('feed', 'east', 'transactions', 'off');

-- Schema changes.
SELECT FROM walfeed.capture_ddl(true);
CREATE TABLE parcels ();
ALTER TABLE parcels ADD weight int DEFAULT 1;
ALTER TABLE parcels ALTER weight TYPE numeric USING weight / 1000.0;
ALTER TABLE parcels RENAME TO boxes;
DROP TABLE boxes;
SELECT events('ddl', 'on', 'transactions', 'off');

DROP EXTENSION walfeed;
DROP SCHEMA walfeed;
DROP TABLE shipments;
