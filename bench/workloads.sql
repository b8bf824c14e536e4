-- Benchmark workloads. Each block starts with "-- workload: NAME", has a schema part, then "-- load".
-- Create the slots between the two parts. Data is deterministic apart from commit times.
-- The load's first "FOR t IN 0..N" counts its transactions: --scale shortens that loop. With "rows per transaction"
-- it gives the number of rows that every contender must deliver.

-- workload: orders
-- rows per transaction: 1000
-- 500,000 ten-column rows in 500 transactions: the typical application table.
CREATE TABLE orders (
  order_id bigint PRIMARY KEY, tenant_id int, customer uuid, region text, status text,
  amount numeric(12,2), weight float8, paid bool, created_at timestamptz, note text);
-- load
DO $$ BEGIN FOR t IN 0..499 LOOP
  INSERT INTO orders SELECT g, 100 + g % 200, md5(g::text)::uuid,
    (ARRAY['east','west','north','south'])[1 + g % 4], (ARRAY['new','paid','shipped'])[1 + g % 3],
    (g * 7919::bigint % 1000000) / 100.0, g / 7.0::float8, g % 2 = 0,
    timestamptz '2026-01-01 00:00+00' + g * interval '1.234567 s',
    'leave parcel ' || g || ' at the side door, ring twice'
  FROM generate_series(t * 1000 + 1, t * 1000 + 1000) g;
  COMMIT;
END LOOP; END $$;

-- workload: oltp
-- rows per transaction: 4
-- 100,000 transactions of three updates and one insert, shaped like TPC-B.
CREATE TABLE accounts (aid int PRIMARY KEY, bid int, abalance int, filler char(84));
CREATE TABLE tellers (tid int PRIMARY KEY, bid int, tbalance int);
CREATE TABLE branches (bid int PRIMARY KEY, bbalance int);
CREATE TABLE history (tid int, bid int, aid int, delta int, mtime timestamp);
INSERT INTO accounts SELECT g, g % 1000, 0, '' FROM generate_series(0, 99999) g;
INSERT INTO tellers SELECT g, g % 1000, 0 FROM generate_series(0, 9999) g;
INSERT INTO branches SELECT g, 0 FROM generate_series(0, 999) g;
-- load
DO $$ BEGIN FOR t IN 0..99999 LOOP
  UPDATE accounts SET abalance = abalance + t % 5000 WHERE aid = t * 7919 % 100000;
  UPDATE tellers SET tbalance = tbalance + t % 5000 WHERE tid = t % 10000;
  UPDATE branches SET bbalance = bbalance + t % 5000 WHERE bid = t % 1000;
  INSERT INTO history VALUES (t % 10000, t % 1000, t, t % 5000, timestamp '2026-01-01' + t * interval '0.0137 s');
  COMMIT;
END LOOP; END $$;

-- workload: wide
-- rows per transaction: 500
-- 50,000 rows of 100 columns: the cost per value dominates.
DO $$ BEGIN EXECUTE (SELECT 'CREATE TABLE wide (id int PRIMARY KEY, ' || string_agg(format('col_%s %s', c,
  (ARRAY['int','bigint','text','numeric(14,4)','timestamptz'])[1 + c % 5]), ', ' ORDER BY c) || ')'
  FROM generate_series(1, 99) c); END $$;
-- load
DO $$ DECLARE cols text := (SELECT string_agg((ARRAY['g + %s','g * 1000003::bigint + %s','''value '' || g + %s',
  '(g + %s) / 7.0','timestamptz ''2026-01-01 00:00+00'' + (g + %s) * interval ''1.234567 s'''])[1 + c % 5], ', ' ORDER BY c)
  FROM generate_series(1, 99) c);
BEGIN FOR t IN 0..99 LOOP
  EXECUTE format('INSERT INTO wide SELECT g, %s FROM generate_series(%s, %s) g',
    replace(cols, '%s', t::text), t * 500 + 1, t * 500 + 500);
  COMMIT;
END LOOP; END $$;

-- workload: documents
-- rows per transaction: 500
-- 100,000 rows with a jsonb document, an array and about 1 kB of prose that needs some escaping.
CREATE TABLE documents (id bigint PRIMARY KEY, tags text[], meta jsonb, body text);
-- load
DO $$ BEGIN FOR t IN 0..199 LOOP
  INSERT INTO documents SELECT g, ARRAY['tag' || g % 10, 'team ' || g % 7, 'public'],
    jsonb_build_object('author', jsonb_build_object('id', g % 997, 'name', 'Author ' || g % 997), 'score', g / 8.0,
      'draft', g % 2 = 0, 'sections', jsonb_build_array('intro', 'method', 'result'), 'hash', md5(g::text)),
    repeat('The ferry left at dawn, and the café by the quay was "closed" for repairs until further notice. ' || g || E'\n', 10)
  FROM generate_series(t * 500 + 1, t * 500 + 500) g;
  COMMIT;
END LOOP; END $$;

-- workload: updates
-- rows per transaction: 100
-- 150,000 updates under REPLICA IDENTITY FULL: every change carries the old row and the new.
CREATE TABLE stock (
  item_id int PRIMARY KEY, sku text, warehouse smallint, quantity int, price numeric(10,2),
  supplier uuid, restock_on date, updated_at timestamptz, description text);
ALTER TABLE stock REPLICA IDENTITY FULL;
INSERT INTO stock SELECT g, 'SKU-' || g, g % 12, 1000, (g * 7919 % 100000) / 100.0, md5((g % 300)::text)::uuid,
  date '2026-01-01' + g % 365, timestamptz '2026-01-01 00:00+00', 'galvanised bracket, pattern ' || g
FROM generate_series(0, 19999) g;
-- load
DO $$ BEGIN FOR t IN 0..1499 LOOP
  UPDATE stock SET quantity = quantity - 1 - t % 7, updated_at = updated_at + t * interval '1.234567 s'
  WHERE item_id BETWEEN t % 200 * 100 AND t % 200 * 100 + 99;
  COMMIT;
END LOOP; END $$;

-- workload: toast
-- rows per transaction: 100
-- 5,000 rows with two TOASTed values, one of 8 kB that does not compress and one of about 30 kB that does.
-- Each row is then updated without touching either, so both are absent from the log.
CREATE TABLE attachments (id int PRIMARY KEY, downloads int, digests text, transcript text);
-- load
DO $$ BEGIN FOR t IN 0..99 LOOP
  INSERT INTO attachments SELECT g, 0,
    (SELECT string_agg(md5(g || '/' || part), '') FROM generate_series(1, 250) part),
    (SELECT string_agg('Speaker ' || line % 5 || ': "item ' || g + line || ' is carried over to the next meeting"', E'\n')
     FROM generate_series(1, 500) line)
  FROM generate_series(t * 50 + 1, t * 50 + 50) g;
  UPDATE attachments SET downloads = 1 WHERE id > t * 50;
  COMMIT;
END LOOP; END $$;
