\pset format unaligned
\pset tuples_only on
BEGIN;
SELECT FROM pg_logical_emit_message(true, 'outbox', 'order 1 paid');
SELECT FROM pg_logical_emit_message(true, 'outbox.doc', '{ "total": 9.50 }');
SELECT FROM pg_logical_emit_message(true, 'outbox.doc', 'not JSON');
SELECT FROM pg_logical_emit_message(true, 'outbox.blob', '\x4100ff'::bytea);
SELECT FROM pg_logical_emit_message(true, 'chatter', 'not selected');
-- This one does not wait for the commit.
SELECT FROM pg_logical_emit_message(false, 'outbox', 'at once');
COMMIT;
SELECT events('messages', 'outbox*', 'json-messages', '*.doc');
