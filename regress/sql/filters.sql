\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never
CREATE TABLE sales (id int PRIMARY KEY, region text, card text, note text) PARTITION BY RANGE (id);
CREATE TABLE sales_1 PARTITION OF sales DEFAULT;
INSERT INTO sales VALUES (1, 'east', '4000-1234', 'private'), (2, 'west', '4000-5678', 'private');
UPDATE sales SET region = 'west' WHERE id = 1;

-- Each refusal says where and why, and leaves the slot where it was.
SELECT events('tables', 'sales MASK (card md5)');
SELECT events('tables', 'sales WHERE (id = 1), sales WHERE (id = 2)');
SELECT events('tables', 'sales EXCEPT (ntoe)');
SELECT events('tables', '*, slaes EXCEPT (note)');
SELECT events('tables', 'sales EXCEPT (id)');
SELECT events('tables', 'sales MASK (card hash)');
SELECT events('tables', 'sales WHERE (random() < 0.5)');
SELECT events('tables', 'sales WHERE (id IN (SELECT 1))');
SELECT events('tables', 'sales WHERE (1 / (id - 1) > 0)');
SELECT events('tables', 'sales WHERE (region = $$east$$)');
SELECT events('publications', 'absent');

-- A row that does not match after an update is deleted by key.
SELECT events('tables', 'sales EXCEPT (note) MASK (card last4) WHERE (region = $$east$$), absent',
              'filter-mode', 'upsert', 'transactions', 'off');

-- With the old row in the log, one that enters the filter is an insert.
ALTER TABLE sales_1 REPLICA IDENTITY FULL;
UPDATE sales SET region = 'east' WHERE id = 2;
TRUNCATE sales_1;
SELECT events('tables', 'sales (id) WHERE (region = $$east$$)', 'transactions', 'off');

DROP TABLE sales;
