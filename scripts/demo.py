"""Makes some changes on a scratch server and shows the events they become."""

from scripts.scratch import Server

STEPS = [
    """\
CREATE TABLE orders (order_id int PRIMARY KEY, region text, amount numeric(8,2), tags text[]);
INSERT INTO orders VALUES (1, 'east', 9.50, '{gift}'), (2, 'west', 120, NULL);""",
    """\
BEGIN;
UPDATE orders SET amount = 12.25 WHERE order_id = 1;
DELETE FROM orders WHERE order_id = 2;
SELECT pg_logical_emit_message(true, 'outbox', 'order 1 paid');
COMMIT;""",
]


def read_slot(server: Server) -> str:
    end = server.psql("SELECT pg_current_wal_flush_lsn()")
    events = server.run(
        "pg_recvlogical", "-d", "shop", "-S", "demo", "--start", "-f", "-", f"--endpos={end}"
    )
    return events.rstrip("\n")


def main() -> None:
    with Server() as server:
        print(f"Started a scratch PostgreSQL {server.major} in {server.folder}.\n")
        server.psql("CREATE DATABASE shop")
        print("$ pg_recvlogical -d shop -S demo --create-slot -P walfeed")
        server.run("pg_recvlogical", "-d", "shop", "-S", "demo", "--create-slot", "-P", "walfeed")
        for step in STEPS:
            print(f"\n{step}")
            server.psql(step, "shop")
        print("\n$ pg_recvlogical -d shop -S demo --start -f -")
        print(read_slot(server))
    print("\nThe scratch server is gone. `make && sudo make install` adds walfeed to a real one.")


if __name__ == "__main__":
    main()
