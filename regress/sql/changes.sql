\pset format unaligned
\pset tuples_only on
CREATE TABLE orders (order_id int PRIMARY KEY, region text, amount numeric(8,2), note text);
ALTER TABLE orders ALTER note SET STORAGE EXTERNAL;

-- One transaction with each kind of row change.
BEGIN;
INSERT INTO orders VALUES (1, 'east', 9.5), (2, 'west', 120);
UPDATE orders SET order_id = 3 WHERE order_id = 2;
DELETE FROM orders WHERE order_id = 3;
COMMIT;
SELECT events();

-- A large value can be left out; one that an update does not touch is not in the log.
UPDATE orders SET note = repeat('z', 9000);
UPDATE orders SET amount = 10;
SELECT events('transactions', 'off', 'max-value-bytes', '1kB');

-- The old row comes with REPLICA IDENTITY FULL.
UPDATE orders SET note = NULL;
ALTER TABLE orders REPLICA IDENTITY FULL;
UPDATE orders SET region = 'north';
SELECT events('transactions', 'off');

-- Without an identity the event still comes.
ALTER TABLE orders REPLICA IDENTITY NOTHING;
DELETE FROM orders;
TRUNCATE orders RESTART IDENTITY;
SELECT events('transactions', 'off');

-- Events that stand on their own, after a description of the table.
ALTER TABLE orders REPLICA IDENTITY DEFAULT, DROP region, DROP note;
INSERT INTO orders VALUES (4, 1), (5, 2);
SELECT events('transactions', 'off', 'relations', 'on', 'include', 'commit_lsn, seq, key');

DROP TABLE orders;
