\pset format unaligned
\pset tuples_only on
CREATE TYPE size AS ENUM ('small', 'large');
CREATE TYPE line_item AS (sku bigint, size size);
CREATE TABLE numbers (i bigint, n numeric, f float8, m money);
CREATE TABLE times (d date, t time, z timestamptz, i interval, r tstzrange);
CREATE TABLE others (s text, b bytea, j jsonb, grid int[], shifted int[], item line_item);

CREATE PROCEDURE insert_samples() LANGUAGE sql AS $$
    INSERT INTO numbers VALUES (9007199254740993, 1.10, 0.1::float8 + 0.2::float8, 1234.5),
                               (NULL, 'NaN', '-Infinity', NULL);
    INSERT INTO times VALUES ('2031-02-03', '04:05:06.5', '2031-02-03 04:05:06+02',
                              '1 day -3 hours', '[2031-01-01 00:00+00,)');
    INSERT INTO others VALUES (E'a "b"\n100%', '\x00ff', '{"k": [1.10, null]}',
                               '{{1,2},{3,NULL}}', '[0:1]={7,8}', (7, 'small'));
$$;

-- None of these may show in the output.
SET DateStyle = 'SQL, DMY';
SET TimeZone = 'Asia/Kolkata';
SET IntervalStyle = sql_standard;
SET extra_float_digits = -2;
SET bytea_output = escape;

CALL insert_samples();
SELECT events('transactions', 'off');
CALL insert_samples();
SELECT events('transactions', 'off', 'values', 'safe');
CALL insert_samples();
SELECT events('transactions', 'off', 'values', 'text');

DROP TABLE numbers, times, others;
