\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never
CREATE TABLE waiting (id bigint);
INSERT INTO waiting VALUES (1);

-- Each mistake is named, with the way out where there is one.
SELECT events('relatoins', 'on');
SELECT events('include-xids', '1');
SELECT events('values', 'txet');
SELECT events('relations', 'maybe');
SELECT events('max-value-bytes', 'lots');
SELECT events('format', '2');
SELECT events('values', 'text', 'VALUES', 'json');

-- None of them moved the slot, and spelling is forgiving.
SELECT events('Values', 'SAFE', 'max_value_bytes', '1MB', 'include', ' Seq , ');

DROP TABLE waiting;
